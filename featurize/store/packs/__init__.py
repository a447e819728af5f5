"""Packs: Zarr groups that each hold the arrays of many clips. `log.py` says how they change without a lock."""
