"""Checks of the machine, and pages that show what a store holds."""
