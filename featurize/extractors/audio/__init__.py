"""Extractors that hear windows of sound."""
