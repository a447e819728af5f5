"""Extractors that see one frame at a time."""
