"""The one place where `caption` calls the extraction code: for raw video, frames to show, and text embeddings."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

import featurize
from featurize import Clip, ClipError, Features, Recipe
from featurize.files.documents import PathLike

SHORTEST_CUE = 0.25  # as a share of --every; a shorter rest joins the cue before it


def featurizer(recipes: Mapping[str, Recipe], weights: Mapping[str, PathLike], device: str) -> "featurize.Featurizer":
    from featurize.pipeline import pipeline_of

    all_fast = all(recipe.notes.get("precision") == "fast" for recipe in recipes.values())
    return featurize.Featurizer(pipeline_of(recipes, weights), device=device, precision="fast" if all_fast else "exact")


def list_videos(paths: Sequence[PathLike]) -> list[Clip]:
    from featurize.inputs.folders import list_files

    return [Clip(clip_id, location) for location, clip_id in list_files(paths).items()]


def cues(clip: Clip, every: float) -> list[Clip]:
    """The video as consecutive spans."""
    from featurize.media.decode import duration

    try:
        seconds = duration(clip.span())
    except (ClipError, OSError) as error:
        raise ClipError(f"{clip.video}: {error}") from error
    edges = [every * index for index in range(max(1, math.ceil(seconds / every - SHORTEST_CUE)))] + [seconds]
    return [dataclasses.replace(clip, start=start, end=end) for start, end in itertools.pairwise(edges)]


def as_stored(
    results: Iterable[tuple[Clip, dict[str, Features] | ClipError]], recipes: Mapping[str, Recipe]
) -> Iterator[tuple[Clip, dict[str, Features] | ClipError]]:
    """Rounded as the training store's values were, so that a video and its stored features get one caption."""
    for clip, result in results:
        if isinstance(result, dict):
            dtypes = {name: recipes[name].notes.get("dtype", "float32") for name in result}
            result = {name: Features(found.values.astype(dtypes[name]), found.times) for name, found in result.items()}
        yield clip, result


def filmstrip(clip: Clip, frames: int) -> list[str]:
    from featurize.diagnostics.filmstrip import filmstrip

    return filmstrip(clip, frames)


def embed_captions(texts: Sequence[str], feature: str, recipe: Recipe, named: str | None, device: str) -> np.ndarray:
    """In the space of this feature. `named` gives the model of an imported one."""
    from featurize.retrieval.text_embedding import embed_texts

    if named:
        return embed_texts(named, None, texts, device)
    if recipe.extractor not in ("hf-image", "xclip"):
        raise featurize.InputError(
            f"Retrieval needs the model behind the feature {feature}. If it came from SigLIP, CLIP or X-CLIP, name"
            f" that, as in --set text_models.{feature}=google/siglip-base-patch16-224."
        )
    return embed_texts(
        recipe.notes.get("weights") or recipe.settings["model"], recipe.notes.get("revision"), texts, device
    )
