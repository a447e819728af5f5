"""Features made elsewhere, and ours for other people's code."""
