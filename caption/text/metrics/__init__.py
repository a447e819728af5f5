"""BLEU, ROUGE-L and CIDEr-D as pycocoevalcap 1.2 computes them, and METEOR through its official jar."""
