"""`caption.describe`: choose the route for a pretrained model or a run, and take the videos along it."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from caption.inference.captions import Caption
from caption.inference.cues import Timing, flattened, list_videos
from caption.inference.pretrained import FEATURE, make_captioner, make_served_captioner
from caption.inference.route import Extraction, Route, write_captions
from caption.inference.sources import PretrainedSource, locate
from featurize import Clip, InputError
from featurize.errors import argument
from featurize.files.documents import PathLike

# The options of `extract` that say where and how the work is done.
EXTRACT_OPTIONS = (
    "workers",
    "device",
    "precision",
    "engine",
    "scheduler",
    "cluster",
    "timeout",
    "decoders",
    "shard",
    "recompute",
    "allow_partial",
)
NEED_A_STORE = ("scheduler", "cluster", "shard", "recompute")


def describe(
    videos: PathLike | Clip | Iterable[PathLike | Clip],
    model: PathLike | None = None,
    *,
    prompt: str | None = None,
    every: float | None = None,
    shots: bool = False,
    max_seconds: float | None = None,
    frames: int | None = None,
    size: int | None = None,
    max_tokens: int | None = None,
    transcript: bool | PathLike = False,
    store: PathLike | None = None,
    feature: str | None = None,
    weights: Mapping[str, PathLike] | None = None,
    server: str | None = None,
    requests: int | None = None,
    **options: Any,
) -> list[Caption]:
    """Return a caption for each video in these files and folders, for each `every` seconds of it, or for each shot.

    `videos` may also hold manifests, stores and `Clip`s. With `max_seconds`, a longer video or shot is cut into equal
    parts.

    `model` is a pretrained model or a run, as `load` takes it, and `weights` is that of `load` too. A pretrained model
    sees `frames` frames of `size` by `size` pixels, and writes one sentence, or else answers `prompt` in at most
    `max_tokens`. `transcript` is True, or a Whisper model, to put the clip's speech in the prompt.

    With `server`, the URL of an OpenAI-compatible API, the frames are sent there, with `requests` in flight (8 by
    default). `model` is then one of that server's, and may be left out if it has only one. The key is read from
    $OPENAI_API_KEY.

    With `store`, the captions are kept there as the text feature `feature`, and those that it has are not written
    again. That is "caption" by default. For a run it is "caption-" and a digest, and the store keeps the run's features
    too. Without `store`, what a stopped call has finished stays in the cache, and the same call goes on from there.
    `options` are those of `featurize.extract` for workers, devices and clusters.

    A video that fails gets a caption with an `error`, after the others. Raises InputError for a wrong argument, a path
    that does not exist, or a model that cannot be had.
    """
    timing = Timing(every, shots, max_seconds)
    clips = list_videos(flattened([videos]))
    settings = {"prompt": prompt, "frames": frames, "size": size, "max_tokens": max_tokens, "transcript": transcript}
    _check_options(options, store)
    if server is not None:
        if weights:
            raise InputError("`weights=` goes with a run, and `server=` with a model that the server has.")
        captioner = make_served_captioner(server, model, settings | {"requests": requests})
        if options.get("workers") is None and not (options.get("scheduler") or options.get("cluster")):
            options["workers"] = 0  # each worker would have `requests` in flight
    elif requests is not None:
        raise InputError("`requests=` goes with `server=`.")
    else:
        source = PretrainedSource() if model is None else locate(model)
        if isinstance(source, Path):
            _refuse_for_a_run(source, settings)
            return describe_with_runs([source], clips, timing, store, options, weights=weights, feature=feature)
        captioner = make_captioner(source, weights, settings)
    name = feature or FEATURE
    route = Route([Extraction({name: captioner})], name, takes_corrections=name == FEATURE)
    return write_captions(route, clips, timing, store, options)


def describe_with_runs(
    folders: list[Path],
    clips: list[Clip],
    timing: Timing,
    store: PathLike | None,
    options: Mapping[str, Any],
    *,
    weights: Mapping[str, PathLike] | None = None,
    search: Mapping[str, Any] | None = None,
    feature: str | None = None,
) -> list[Caption]:
    """`describe` for a run or an ensemble, with changes to the first run's `search`."""
    from caption.inference.run_captions import RunCaptions  # which loads PyTorch
    from caption.inference.run_route import route_of_runs

    _check_options(options, store)
    _refuse_for_a_run(folders[0], {"precision": options.get("precision") == "fast"})
    route = route_of_runs(RunCaptions.of(folders, weights or {}, search or {}), store, feature, options)
    return write_captions(route, clips, timing, store, options)


def _check_options(options: Mapping[str, Any], store: PathLike | None) -> None:
    for name, value in options.items():
        if name not in EXTRACT_OPTIONS:
            raise InputError(f"describe has no option {name!r}. Of extract's, it takes {', '.join(EXTRACT_OPTIONS)}.")
        if value and name in NEED_A_STORE and store is None:
            raise InputError(f"{argument(name)} needs `store=`, where the workers leave their captions.")


def _refuse_for_a_run(run: Path, settings: Mapping[str, Any]) -> None:
    """Raises InputError if any of these is set."""
    for name, value in settings.items():
        if value:
            raise InputError(
                f"{argument(name)} goes with a pretrained model. {run} is taken for a run, which sees and writes as it"
                " was trained to. Leave that out, or name another model."
            )
