"""BLEU, ROUGE-L and CIDEr from raw text, against pycocoevalcap. Usage: scoring.py REFERENCES

Each clip's first caption is scored against its others.
"""

import sys
import time

from measure import machine
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

import featurize
from caption import evaluate

captions = {
    clip: [" ".join(text.split()) for text in texts] for clip, texts in featurize.read_references(sys.argv[1]).items()
}
start = time.perf_counter()
ours = evaluate(
    {clip: texts[0] for clip, texts in captions.items()},
    {clip: texts[1:] for clip, texts in captions.items()},
    meteor=False,
)
middle = time.perf_counter()
tokens = PTBTokenizer().tokenize({clip: [{"caption": text} for text in texts] for clip, texts in captions.items()})
pair = {clip: texts[1:] for clip, texts in tokens.items()}, {clip: texts[:1] for clip, texts in tokens.items()}
theirs = {
    "BLEU-4": Bleu().compute_score(*pair, verbose=0)[0][3],
    "ROUGE-L": Rouge().compute_score(*pair)[0],
    "CIDEr": Cider().compute_score(*pair)[0],
}
end = time.perf_counter()
print(machine())
print(
    f"{len(captions)} clips: {middle - start:.2f} s against {end - middle:.2f} s,"
    f" {(end - middle) / (middle - start):.1f}x"
)
print(f"largest difference in a score: {max(abs(ours[metric] - score) for metric, score in theirs.items()):.1e}")
