"""Decode a clip once, and cut its pictures and sound into what each extractor needs."""
