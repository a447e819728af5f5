"""The Zarr store: reading and writing it (`store.py`), and looking after it. `docs/store.md` gives its format."""
