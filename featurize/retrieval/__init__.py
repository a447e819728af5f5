"""Comparing clips with text."""
