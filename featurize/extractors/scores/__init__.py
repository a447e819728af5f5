"""Scores by which to choose clips: the quality of the picture, and the text on screen."""
