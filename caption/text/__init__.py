"""Sentences: their tokens, the vocabulary, and the metrics that compare them."""
