"""BLEU, ROUGE-L and CIDEr from raw text, against pycocoevalcap. Usage: scoring.py REFERENCES

Each clip's first caption is scored against its others.
"""

import sys
import time
from collections.abc import Mapping
from typing import Any

from measure import machine
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

import featurize
from caption import evaluate

Captions = dict[str, list[str]]


def our_scores(captions: Captions) -> Mapping[str, Any]:
    predictions = {clip: texts[0] for clip, texts in captions.items()}
    references = {clip: texts[1:] for clip, texts in captions.items()}
    return evaluate(predictions, references, meteor=False)


def coco_scores(captions: Captions) -> dict[str, float]:
    tokens = PTBTokenizer().tokenize({clip: [{"caption": text} for text in texts] for clip, texts in captions.items()})
    predictions = {clip: texts[:1] for clip, texts in tokens.items()}
    references = {clip: texts[1:] for clip, texts in tokens.items()}
    bleu_by_order, _ = Bleu().compute_score(references, predictions, verbose=0)
    rouge, _ = Rouge().compute_score(references, predictions)
    cider, _ = Cider().compute_score(references, predictions)
    return {"BLEU-4": bleu_by_order[3], "ROUGE-L": rouge, "CIDEr": cider}


def main(path: str) -> None:
    captions = {}
    for clip, texts in featurize.read_references(path).items():
        captions[clip] = [" ".join(text.split()) for text in texts]  # pycocoevalcap misreads a line break

    start = time.perf_counter()
    ours = our_scores(captions)
    our_seconds = time.perf_counter() - start
    start = time.perf_counter()
    theirs = coco_scores(captions)
    their_seconds = time.perf_counter() - start

    difference = max(abs(ours[metric] - score) for metric, score in theirs.items())
    print(machine())
    print(
        f"{len(captions)} clips: {our_seconds:.2f} s against {their_seconds:.2f} s, {their_seconds / our_seconds:.1f}x"
    )
    print(f"largest difference in a score: {difference:.1e}")


if __name__ == "__main__":
    main(*sys.argv[1:])
