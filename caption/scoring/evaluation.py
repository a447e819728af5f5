"""Score one system's predictions against references."""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict, cast

import numpy as np

from caption.scoring.originality import count_copies, count_distinct, training_captions
from caption.scoring.predictions import Predictions, is_run, name_of, predictions_of
from caption.scoring.references import Columns, Ids, ReferenceSource, choose_clips, read_ground_truth, with_ids_of
from caption.scoring.scorer import Metrics, Scorer, confidence_interval, scores_by_metric
from featurize.files.documents import PathLike


class Spread(TypedDict):
    mean: float
    std: float


# Each extra maps a metric's name to its result. `per_clip` does so for each clip id.
Scores = TypedDict(
    "Scores",
    {
        "clips": int,
        "BLEU-1": float,
        "BLEU-2": float,
        "BLEU-3": float,
        "BLEU-4": float,
        "METEOR": NotRequired[float],
        "ROUGE-L": float,
        "CIDEr": float,
        "distinct": int,
        "copies": NotRequired[int],
        "intervals": NotRequired[dict[str, list[float]]],
        "human": NotRequired[dict[str, float]],
        "single_reference": NotRequired[dict[str, Spread]],
        "per_clip": NotRequired[dict[str, dict[str, float]]],
    },
)


def _spreads(rounds: list[Metrics]) -> dict[str, Spread]:
    return {
        name: Spread(mean=float(np.mean(scores)), std=float(np.std(scores)))
        for name, scores in scores_by_metric(rounds).items()
    }


def _per_clip(metrics: Metrics, clips: list[str]) -> dict[str, dict[str, float]]:
    columns = [statistics.by_clip().tolist() for statistics in metrics.values()]
    return {clip: dict(zip(metrics, row)) for clip, row in zip(clips, zip(*columns))}


def evaluate(
    predictions: Predictions,
    references: ReferenceSource | None = None,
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
    segmented: bool = False,
    language: str | None = None,
    columns: Columns | None = None,
    weights: Mapping[str, PathLike] | None = None,
    device: str = "auto",
) -> Scores:
    """Return `{"clips": n, "BLEU-4": x, ...}` on COCO's scale, with a key for each extra that is asked for.

    `predictions` is a JSON or CSV file, a dict of captions by clip id, a list of Captions or of COCO results, or a
    run's folder. A run first captions the split of `store`, with the `weights` and `device` of `load`. The references
    are a file or a dict, or else the captions of `store`, whose `split` is "test" by default and may be "all".
    `language` and `columns` are those of `featurize.read_references`; the language is the predictions' by default.

    `ids`, a file or a list, narrows the clips. `meteor=None` includes METEOR where it is installed. `bootstrap`
    resamples give 95% "intervals". `segmented` keeps the captions' own words in scripts that have no spaces.

    "distinct" counts the different captions. "copies" counts those that are a training caption word for word, where
    a run or the training split of `store` says what those are.

    Raises InputError for a file that cannot be read, and if predictions and references are not of the same clips,
    unless `overlap` asks for the clips in both. Clips that lack features are left out with a warning.
    """
    predicted = predictions_of(predictions, store, split, device, weights)
    system = name_of(predictions)
    truth = read_ground_truth(
        references,
        store,
        split,
        {system: predicted},
        store_was_decoded=is_run(predictions),
        language=language,
        columns=columns,
    )
    predicted = with_ids_of(truth, predicted)
    clips = choose_clips({system: predicted}, truth, ids, overlap)
    scorer = Scorer(truth, clips, segmented, meteor)
    candidates = scorer.candidates(predicted)
    metrics = scorer.metrics(candidates)

    result: dict[str, Any] = {"clips": len(clips)}
    for name, statistics in metrics.items():
        result[name] = statistics.score()
    result["distinct"] = count_distinct(candidates)
    if training := training_captions(predictions, store):
        result["copies"] = count_copies(candidates, [scorer.tokens(text) for text in set(training)])
    if bootstrap:
        result["intervals"] = {name: confidence_interval(own.bootstrap(bootstrap)) for name, own in metrics.items()}
    if human:
        result["human"] = scorer.human_scores()
    if single_reference:
        result["single_reference"] = _spreads(scorer.single_reference_rounds(candidates))
    if per_clip:
        result["per_clip"] = _per_clip(metrics, clips)
    return cast(Scores, result)
