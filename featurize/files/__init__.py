"""Locations, the cache, downloads and settings files."""
