"""Kernels that are compiled for this processor."""
