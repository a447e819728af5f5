"""A run: its settings, the files of its folder, and how it reads the features of a clip."""
