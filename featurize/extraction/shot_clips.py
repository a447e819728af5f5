"""Split videos into a clip for each shot, by way of the `shots` feature."""

from collections.abc import Callable, Iterator
from typing import Any

from featurize.clip import Clip, part_of
from featurize.errors import ClipError, InputError, some
from featurize.extraction.extract import extract
from featurize.extraction.featurizer import Featurizer
from featurize.extractors.video.shots import MIN_SECONDS, Shots
from featurize.features import Features
from featurize.files.documents import PathLike
from featurize.inputs.collect import ClipsLike, as_clips
from featurize.media.container import decoding_on_all_cores
from featurize.pipeline import Pipeline, load_pipeline
from featurize.store.store import Store, open_store
from featurize.traits import traits_of

FEATURE = "shots"


def find_shots(
    videos: ClipsLike,
    *,
    min_seconds: float | None = None,
    store: PathLike | None = None,
    on_error: Callable[[Clip, ClipError], object] | None = None,
    **options: Any,
) -> list[Clip]:
    """A clip for each shot of these videos, in order, ready for `extract` or `write_manifest`.

    `videos` is a video, a folder, a manifest, or a list of paths or of `Clip`s. A shot's `start` and `end` are seconds
    of its file, and its id is its video's with these added. It keeps its video's split, and has no captions. The shots
    of a video lie end to end, and none is shorter than `min_seconds` unless the whole video is. By default that is
    0.2, or what the shots in `store` were found with.

    With `store`, the shots are read from its feature `shots`, and those that it lacks are extracted into it first.
    `options` are those of `extract` for that, such as `workers` or `scheduler`.

    Raises InputError for a wrong argument. Raises ClipError for a video that cannot be read or has no picture, unless
    `on_error` is given: that is then called with the video's clip and the error, and the other videos go on.
    """
    if options and not store:
        raise InputError(f"find_shots takes {some(options)} only with a store.")
    if store:
        min_seconds = _stored_min_seconds(Store(store), min_seconds)
    if min_seconds is None:
        min_seconds = MIN_SECONDS
    pipeline = load_pipeline({FEATURE: {"extractor": Shots.name, "min_seconds": min_seconds}})
    clips = as_clips(videos, store)
    results = _by_way_of_store(clips, pipeline, store, options) if store else _in_this_process(clips, pipeline)
    shots: list[Clip] = []
    for clip, result in results:
        if not isinstance(result, ClipError) and len(result[FEATURE]) == 0:
            result = ClipError(f"{clip.without_secrets().video}: it has no picture, and so no shots")
        if not isinstance(result, ClipError):
            shots += [part_of(clip, start, end) for start, end in result[FEATURE].times.tolist()]
        elif on_error:
            on_error(clip, result)
        else:
            raise result
    return shots


def _in_this_process(clips: list[Clip], pipeline: Pipeline) -> list[tuple[Clip, dict[str, Features] | ClipError]]:
    with decoding_on_all_cores():
        return list(Featurizer(pipeline, device="cpu").each(clips))


def _stored_min_seconds(store: Store, wanted: float | None) -> float | None:
    """That of the store's shots, or `wanted` if it has none. Raises InputError if its shots are not those wanted."""
    if not store.exists() or FEATURE not in store.features:
        return wanted
    recipe = store.recipe(FEATURE)
    if traits_of(recipe).role != "shots":
        raise InputError(f"The feature {FEATURE} of {store.location} holds no shots. Name another store.")
    stored = float(recipe.settings["min_seconds"])
    if wanted not in (None, stored):
        raise InputError(
            f"The shots in {store.location} were found with `min_seconds={stored:g}`."
            " Leave out `min_seconds=` to use them, or name another store."
        )
    return stored


def _by_way_of_store(
    clips: list[Clip], pipeline: Pipeline, store: PathLike, options: dict[str, Any]
) -> Iterator[tuple[Clip, dict[str, Features] | ClipError]]:
    """Like `Featurizer.each`, but only what the store lacks is computed."""
    options = {**options, "device": "cpu"}
    with decoding_on_all_cores():  # which applies only where the work is done in this process
        summary = extract(clips, store, pipeline, **options)
    causes = dict.fromkeys(summary.missing_ids, "there is no such file") | summary.failures
    opened = open_store(store)
    for clip in clips:
        if clip.id in causes:
            yield clip, ClipError(f"{clip.without_secrets().video}: {causes[clip.id]}")
        else:
            yield clip, {FEATURE: opened.read(FEATURE, clip.id)}
