"""Set systems side by side, with intervals and a paired test against a baseline."""

import itertools
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from caption.scoring import permutation
from caption.scoring.predictions import Predictions, is_entry, is_run, name_of, predictions_of
from caption.scoring.references import Columns, Ids, ReferenceSource, choose_clips, read_ground_truth, with_ids_of
from caption.scoring.scorer import Metrics, Scorer, confidence_interval
from caption.scoring.tables import Cell, Comparison
from featurize import InputError
from featurize.errors import unknown
from featurize.files.documents import PathLike

METRICS = ("BLEU-4", "METEOR", "ROUGE-L", "CIDEr")
MIN_BASELINE_SCORE = 1e-4  # a gain relative to less says nothing


class _Estimate(NamedTuple):
    """One metric of one system: the mean over its runs and rounds."""

    score: float
    std: float
    resampled: np.ndarray
    runs: permutation.Runs


def _by_name(paths: Sequence[PathLike]) -> dict[str, PathLike]:
    """A name goes into the table, so a URL's has no secret."""
    named = {name_of(path): path for path in paths}
    if len(named) < len({os.fspath(path) for path in paths}):
        raise InputError(
            "Two of the URLs differ only in their query, which a table does not show. Download them first."
        )
    return named


def _one_for_each_seed(given: Any) -> list[Predictions]:
    if isinstance(given, str | os.PathLike | Mapping):
        return [given]
    items = list(given)
    return [items] if all(map(is_entry, items)) else items


def _labelled(predicted: dict[str, list[dict[str, str]]]) -> dict[str, dict[str, str]]:
    """Each run of each system under a name for messages."""
    labelled = {}
    for name, runs in predicted.items():
        for number, run in enumerate(runs, 1):
            labelled[name if number == 1 else f"{name} (run {number})"] = run
    return labelled


def _estimates(
    scorer: Scorer, runs: list[dict[str, str]], single_reference: bool, bootstrap: int
) -> dict[str, _Estimate]:
    rounds_by_run: list[list[Metrics]] = []
    for predicted in runs:
        candidates = scorer.candidates(predicted)
        if single_reference:
            rounds_by_run.append(scorer.single_reference_rounds(candidates))
        else:
            rounds_by_run.append([scorer.metrics(candidates)])
    rounds = list(itertools.chain(*rounds_by_run))
    estimates = {}
    for metric in METRICS:
        if metric in rounds[0]:
            scores = [metrics[metric].score() for metrics in rounds]
            resampled = np.mean([metrics[metric].bootstrap(bootstrap) for metrics in rounds], axis=0)
            by_run = [[metrics[metric] for metrics in own] for own in rounds_by_run]
            estimates[metric] = _Estimate(float(np.mean(scores)), float(np.std(scores)), resampled, by_run)
    return estimates


def _add_gains(cell: Cell, own: _Estimate, baseline: _Estimate, human_score: float | None) -> None:
    gain = own.score - baseline.score
    resampled_gains = own.resampled - baseline.resampled
    gap_to_human = 0 if human_score is None else human_score - baseline.score
    cell["gain_interval"] = confidence_interval(resampled_gains)
    cell["P"] = gain / baseline.score if baseline.score > MIN_BASELINE_SCORE else None
    cell["R"] = gain / gap_to_human if gap_to_human > 0 else None
    cell["p"] = permutation.p_value(own.runs, baseline.runs)


def compare(
    systems: Mapping[str, Predictions | Sequence[Predictions]] | Sequence[PathLike],
    references: ReferenceSource | None = None,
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
    segmented: bool = False,
    language: str | None = None,
    columns: Columns | None = None,
    weights: Mapping[str, PathLike] | None = None,
    device: str = "auto",
) -> Comparison:
    """Return a Comparison of several systems on the same clips, against `baseline`, which is the first by default.

    `systems` is a list of files and runs, or a dict from names to whatever `evaluate` takes as predictions. A system
    with a list of those, one for each seed, scores their mean. The p-values are those of a paired permutation
    test. The other arguments are those of `evaluate`.

    Raises InputError as `evaluate` does, and for a baseline that is none of the systems.
    """
    if not isinstance(systems, Mapping):
        systems = _by_name(systems)
    if not systems or bootstrap < 1:
        raise InputError("A comparison needs at least one system and one bootstrap resample.")
    baseline = baseline or next(iter(systems))
    if baseline not in systems:
        baseline = name_of(baseline)
    if baseline not in systems:
        raise unknown("baseline", baseline, systems)

    predicted = {}
    has_runs = False
    for name, given in systems.items():
        sources = _one_for_each_seed(given)
        predicted[name] = [predictions_of(source, store, split, device, weights) for source in sources]
        has_runs |= any(map(is_run, sources))
    predicted = {baseline: predicted[baseline]} | predicted  # the baseline first
    truth = read_ground_truth(
        references, store, split, _labelled(predicted), store_was_decoded=has_runs, language=language, columns=columns
    )
    for name, runs in predicted.items():
        predicted[name] = [with_ids_of(truth, run) for run in runs]
    clips = choose_clips(_labelled(predicted), truth, ids, overlap)
    scorer = Scorer(truth, clips, segmented, meteor)
    human_scores = scorer.human_scores() if human and not single_reference and scorer.has_human_score else None

    estimates = {name: _estimates(scorer, runs, single_reference, bootstrap) for name, runs in predicted.items()}
    cells: dict[str, dict[str, Cell]] = {name: {} for name in systems}
    for name, runs in predicted.items():
        for metric, estimate in estimates[name].items():
            cell = Cell(score=estimate.score, interval=confidence_interval(estimate.resampled), runs=len(runs))
            if single_reference:
                cell["std"] = estimate.std
            if name != baseline:
                _add_gains(cell, estimate, estimates[baseline][metric], (human_scores or {}).get(metric))
            cells[name][metric] = cell
    return Comparison(len(clips), baseline, cells, human_scores)
