"""Score predictions against references."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from caption.scoring.predictions import Ids, Predictions, choose_clips, read_predictions, read_truth, tokenized
from caption.text.metrics import meteor as meteor_jar
from caption.text.metrics.bleu import bleu
from caption.text.metrics.cider import cider
from caption.text.metrics.ngrams import Corpus
from caption.text.metrics.rouge import rouge_l
from caption.text.metrics.statistics import Candidates, References, Tally
from caption.text.tokens import tokenize
from featurize.errors import InputError
from featurize.files.documents import PathLike

log = logging.getLogger(__name__)


def use_meteor(wanted: bool | None) -> bool:
    """None means: where it is installed."""
    if wanted is False or meteor_jar.available():
        return wanted is not False
    if wanted:
        raise InputError(meteor_jar.ADVICE)
    log.info(meteor_jar.ADVICE)
    return False


def tallies(candidates: Candidates, references: References, meteor: bool = False) -> dict[str, Tally]:
    corpus = Corpus(candidates, references)
    with_meteor = {"METEOR": meteor_jar.meteor(candidates, references)} if meteor else {}
    return bleu(corpus) | with_meteor | {"ROUGE-L": rouge_l(candidates, references), "CIDEr": cider(corpus)}


def _rounds(rounds: list[dict[str, Tally]]) -> dict[str, list[float]]:
    return {metric: [found[metric].score() for found in rounds] for metric in rounds[0]}


def human_scores(references: References, meteor: bool) -> dict[str, float]:
    """In round k each clip's k-th reference is scored against its others. A clip with fewer starts again."""
    groups = [list(group) for group in references if len(group) > 1]
    if not groups:
        raise InputError("The human score needs clips with at least two references.")
    rounds = []
    for k in range(max(map(len, groups))):
        rest = [group[: k % len(group)] + group[k % len(group) + 1 :] for group in groups]
        rounds.append(tallies([group[k % len(group)] for group in groups], rest, meteor))
    return {metric: float(np.mean(scores)) for metric, scores in _rounds(rounds).items()}


def single_reference_rounds(candidates: Candidates, references: References, meteor: bool) -> list[dict[str, Tally]]:
    """In round k each clip has its k-th reference alone."""
    rounds = range(max(map(len, references)))
    return [tallies(candidates, [[group[k % len(group)]] for group in references], meteor) for k in rounds]


def interval(resampled: np.ndarray) -> list[float]:
    return np.percentile(resampled, [2.5, 97.5]).tolist()


def evaluate(
    predictions: Predictions,
    references: PathLike | Mapping[str, Sequence[str]] | None = None,
    *,
    store: PathLike | None = None,
    split: str | None = None,
    ids: Ids | None = None,
    overlap: bool = False,
    meteor: bool | None = None,
    per_clip: bool = False,
    human: bool = False,
    single_reference: bool = False,
    bootstrap: int = 0,
) -> dict[str, Any]:
    """`{"clips": n, "BLEU-4": x, ...}` on COCO's scale, and a key for each extra that is asked for.

    Predictions and references are files, or mappings from clip ids. `bootstrap` resamples give 95% "intervals".
    """
    predicted = read_predictions(predictions)
    truth = read_truth(references, store, split, predicted)
    clips = choose_clips(
        {"Predictions" if isinstance(predictions, Mapping) else str(predictions): predicted},
        truth,
        ids,
        overlap,
    )
    candidates = [tokenize(predicted[clip]) for clip in clips]
    tokens, meteor = tokenized(truth, clips), use_meteor(meteor)
    found = tallies(candidates, tokens, meteor)
    result: dict[str, Any] = {"clips": len(clips)} | {metric: tally.score() for metric, tally in found.items()}
    if bootstrap:
        result["intervals"] = {metric: interval(tally.resampled(bootstrap)) for metric, tally in found.items()}
    if human:
        result["human"] = human_scores(tokens, meteor)
    if single_reference:
        rounds = _rounds(single_reference_rounds(candidates, tokens, meteor))
        result["single_reference"] = {
            m: {"mean": float(np.mean(s)), "std": float(np.std(s))} for m, s in rounds.items()
        }
    if per_clip:
        columns = {metric: tally.by_clip().tolist() for metric, tally in found.items()}
        result["per_clip"] = {
            clip: {metric: columns[metric][row] for metric in found} for row, clip in enumerate(clips)
        }
    return result
