"""Extractors that see a window of frames."""
