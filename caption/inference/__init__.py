"""Write captions with trained runs: the search, raw video, and the output formats."""
