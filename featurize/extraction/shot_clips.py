"""Split videos into a clip for each shot, by way of the `shots` feature."""

import logging
import tempfile
from collections.abc import Callable
from typing import Any

from featurize.clip import Clip, part_of
from featurize.errors import ClipError, InputError
from featurize.extraction.extract import extract
from featurize.extractors.video.shots import MIN_SECONDS
from featurize.files.documents import PathLike
from featurize.inputs.collect import ClipsLike, as_clips
from featurize.media.container import decoding_on_all_cores
from featurize.store.store import Store, open_store
from featurize.traits import traits_of

log = logging.getLogger(__name__)
FEATURE = "shots"
OnError = Callable[[Clip, ClipError], object]


def find_shots(
    videos: ClipsLike,
    *,
    min_seconds: float | None = None,
    store: PathLike | None = None,
    on_error: OnError | None = None,
    **options: Any,
) -> list[Clip]:
    """A clip for each shot of these videos, in order, ready for `extract` or `write_manifest`.

    `videos` is a video, a folder, a manifest, or a list of paths or of `Clip`s. A shot's `start` and `end` are seconds
    of its file, and its id is its video's with these added. It keeps its video's split, and has no captions. The shots
    of a video lie end to end, and none is shorter than `min_seconds` unless the whole video is. By default that is
    0.2, or what the shots in `store` were found with.

    With `store`, the shots are read from its feature `shots`, and those that it lacks are extracted into it first.
    `options` are those of `extract`, such as `workers`. Without either, the work is done in this process.

    Raises InputError for a wrong argument. Raises ClipError for a video that cannot be read or has no picture, unless
    `on_error` is given: that is then called with the video's clip and the error, and the other videos go on.
    """
    if store is not None:
        return _shots_by_way_of(store, as_clips(videos, store), min_seconds, on_error, options)
    if options.get("scheduler") or options.get("cluster"):
        raise InputError("Workers on other machines need `store=`, where they leave the shots.")
    with tempfile.TemporaryDirectory() as folder:
        return _shots_by_way_of(folder, as_clips(videos), min_seconds, on_error, {"workers": 0, **options})


def _shots_by_way_of(
    store: PathLike, clips: list[Clip], min_seconds: float | None, on_error: OnError | None, options: dict[str, Any]
) -> list[Clip]:
    settings = {"extractor": "shots", "min_seconds": _min_seconds(Store(store), min_seconds)}
    with decoding_on_all_cores():  # which applies only where the work is done in this process
        summary = extract(clips, store, {FEATURE: settings}, **{**options, "device": "cpu"})
    causes = dict.fromkeys(summary.missing_ids, "there is no such file") | summary.failures
    opened = open_store(store)
    shots = []
    for clip in clips:
        video = clip.without_secrets().video
        if clip.id in summary.damage:
            log.warning("%s: %s", video, summary.damage[clip.id])
        times = [] if clip.id in causes else opened.read(FEATURE, clip.id).times.tolist()
        shots += [part_of(clip, start, end) for start, end in times]
        if not times:
            error = ClipError(f"{video}: {causes.get(clip.id, 'it has no picture, and so no shots')}")
            if on_error is None:
                raise error
            on_error(clip, error)
    return shots


def _min_seconds(store: Store, wanted: float | None) -> float:
    """That of the store's shots, or `wanted` if it has none. Raises InputError if its shots are not those wanted."""
    if not store.exists() or FEATURE not in store.features:
        return MIN_SECONDS if wanted is None else wanted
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
