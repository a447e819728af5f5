"""The Zarr store. `docs/store.md` describes its format."""
