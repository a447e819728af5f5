"""Set systems side by side, with intervals and a paired test against a baseline."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from caption.scoring.evaluation import human_scores, interval, single_reference_rounds, tallies, use_meteor
from caption.scoring.predictions import Ids, Predictions, choose_clips, read_predictions, read_truth, tokenized
from caption.scoring.tables import render
from caption.text.tokens import tokenize
from featurize.errors import unknown
from featurize.files.documents import PathLike

METRICS = ("BLEU-4", "METEOR", "ROUGE-L", "CIDEr")


@dataclass(frozen=True)
class Comparison:
    """`systems[name][metric]` has "score" and "interval"; beside the baseline also "P", "R" and "p"."""

    clips: int
    baseline: str
    systems: dict[str, dict[str, dict[str, Any]]]
    human: dict[str, float] | None

    def table(self, format: str = "terminal") -> str:
        """As "terminal", "markdown", "latex" or "csv"."""
        return render(self, format)


def compare(
    systems: Mapping[str, Predictions | Sequence[Predictions]],
    references: PathLike | Mapping[str, Sequence[str]] | None = None,
    *,
    store: PathLike | None = None,
    split: str | None = None,
    baseline: str | None = None,
    ids: Ids | None = None,
    overlap: bool = False,
    meteor: bool | None = None,
    human: bool = True,
    single_reference: bool = False,
    bootstrap: int = 1000,
) -> Comparison:
    """A system with a list of predictions, one for each seed, scores their mean. The baseline is the first by default.

    P is (score - baseline) / baseline, and R is (score - baseline) / (human - baseline), as in Hori et al.
    """
    baseline = baseline or next(iter(systems))
    if baseline not in systems:
        raise unknown("baseline", baseline, systems)
    seeds = {
        name: list(map(read_predictions, [given] if isinstance(given, str | os.PathLike | Mapping) else given))
        for name, given in systems.items()
    }
    truth = read_truth(references, store, split, seeds[baseline][0])
    every = {
        f"{name} (run {n + 1})" if n else name: predicted for name in seeds for n, predicted in enumerate(seeds[name])
    }
    clips = choose_clips(every, truth, ids, overlap)
    tokens, meteor = tokenized(truth, clips), use_meteor(meteor)
    ceiling = None
    if human and not single_reference and any(len(group) > 1 for group in tokens):
        ceiling = human_scores(tokens, meteor)
    cells: dict[str, dict[str, dict[str, Any]]] = {name: {} for name in systems}
    draws = {}
    for name, runs in seeds.items():
        rounds = []
        for predicted in runs:
            candidates = [tokenize(predicted[clip]) for clip in clips]
            rounds += (
                single_reference_rounds(candidates, tokens, meteor)
                if single_reference
                else [tallies(candidates, tokens, meteor)]
            )
        for metric in (metric for metric in METRICS if metric in rounds[0]):
            scores = [found[metric].score() for found in rounds]
            draws[name, metric] = np.mean([found[metric].resampled(bootstrap) for found in rounds], axis=0)
            cells[name][metric] = {
                "score": float(np.mean(scores)),
                "interval": interval(draws[name, metric]),
                "runs": len(runs),
            }
            if single_reference:
                cells[name][metric]["std"] = float(np.std(scores))
    for (name, metric), resampled in draws.items():
        if name != baseline:
            cell, base = cells[name][metric], cells[baseline][metric]["score"]
            gain, gains = cell["score"] - base, resampled - draws[baseline, metric]
            cell["gain_interval"] = interval(gains)
            cell["P"] = gain / base if base > 1e-4 else None
            cell["R"] = gain / (ceiling[metric] - base) if ceiling and ceiling[metric] > base else None
            # Two-sided: how often a resampled gain lies as far from the real one as the real one lies from zero.
            cell["p"] = float((1 + (np.abs(gains - gain) >= abs(gain) - 1e-12).sum()) / (1 + bootstrap))
    return Comparison(len(clips), baseline, cells, ceiling)
