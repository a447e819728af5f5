"""The route to a run's captions: its features as they were in its training store, and then the run itself."""

from collections.abc import Mapping, Sequence
from typing import Any

from caption.inference.describer import shared_recipes
from caption.inference.pretrained import FEATURE
from caption.inference.route import Extraction, Route
from caption.inference.run_captions import RunCaptions
from caption.inference.video import group_by_precision, remade
from caption.runs.run import read_run
from featurize import Store
from featurize.errors import unknown
from featurize.files.documents import PathLike

DIGEST_DIGITS = 8


def route_of_runs(
    writer: RunCaptions, store: PathLike | None, feature: str | None, options: Mapping[str, Any]
) -> Route:
    """By default the captions' name holds a digest, so that one store serves any number of runs and searches.

    Raises InputError if a feature cannot be computed from video, or the store's is not the one that the run knows.
    """
    runs = [read_run(folder) for folder in writer.runs]
    if store is not None and Store(store).exists():
        for run in runs:
            run.check_store(Store(store), only_stored=True)
    writer = writer.model_copy(update={"with_alternatives": store is None})  # a user's store gets plain text
    name = feature or f"{FEATURE}-{writer.recipe().id[:DIGEST_DIGITS]}"

    recipes = shared_recipes(runs)
    # A call of `extract` has one precision and one stored type. Most runs need one call.
    groups: dict[tuple[str, str], list[str]] = {}
    for precision, group in group_by_precision(recipes).items():
        for own, recipe in group.items():
            groups.setdefault((precision, recipe.notes.get("dtype", "float32")), []).append(own)
    pipelines = {key: remade(recipes, names, writer.moved_weights) for key, names in groups.items()}
    *_, last_pipeline = pipelines.values()
    last_pipeline[name] = writer

    recompute = _names_to_recompute(options.get("recompute") or (), [*recipes, name])
    extractions = []
    for (precision, dtype), pipeline in pipelines.items():
        own_recompute = [own for own in recompute if own in pipeline]
        extractions.append(Extraction(pipeline, {"precision": precision, "dtype": dtype, "recompute": own_recompute}))
    return Route(extractions, name, writer.with_alternatives, takes_corrections=feature in (None, FEATURE))


def _names_to_recompute(given: str | Sequence[str], known: list[str]) -> Sequence[str]:
    names = [given] if isinstance(given, str) else given
    for name in names:
        if name not in known:
            raise unknown("feature to recompute", name, known)
    return names
