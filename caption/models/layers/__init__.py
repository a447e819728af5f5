"""The mechanisms that several models share."""
