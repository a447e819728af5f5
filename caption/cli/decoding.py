"""`caption decode`."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from caption.cli import writing
from caption.cli.options import PATH, given, parse_changes, set_option, weights_option
from caption.cli.writing import FORMATS, Destination
from caption.inference.captions import Caption
from caption.inference.cues import Timing
from caption.inference.describing import describe_with_runs
from caption.inference.sources import locate, run_folders
from caption.runs.clips import ALL_SPLITS
from featurize import InputError, open_store
from featurize.cli.computing import changed_options, compute_options, options_of
from featurize.cli.console import overwrite_option
from featurize.cli.sources import ClipSource, listing_options
from featurize.errors import argument
from featurize.exchange.subtitles import SUBTITLE_FORMATS
from featurize.inputs.folders import list_files

if TYPE_CHECKING:
    from caption.inference.describer import Describer

SEARCH_OPTIONS = ("beam", "consensus", "length_penalty", "min_words", "max_words", "no_repeat")
NOT_SETTINGS = {"weights": "--weights FEATURE=PATH", "device": "--device NAME"}


def _holds_videos(path: str) -> bool:
    if Path(path, "run.json").exists():
        return False
    try:
        return bool(list_files([path]))
    except InputError:
        return False


def _sort_arguments(arguments: Sequence[str], videos: Sequence[str]) -> tuple[list[str], list[str]]:
    """The runs and the videos. Of `--video *.mp4`, the shell makes all files but the first arguments."""
    more_videos = [path for path in arguments if videos and _holds_videos(path)]
    runs = [path for path in arguments if path not in more_videos]
    if not runs:
        raise click.UsageError("Name a run too: the folder that `caption train --out` made.")
    return runs, [*videos, *more_videos]


def _search(folders: list[Path], changes: Mapping[str, Any], n_best: int | None) -> dict[str, Any]:
    """All settings of the search. A beam is widened to `n_best`."""
    from caption.inference.describer import search_settings  # `caption --help` loads no PyTorch
    from caption.runs.run import read_run

    search = search_settings(read_run(folders[0]), changes).model_dump()
    if n_best and not search["consensus"]:
        search["beam"] = max(search["beam"], n_best)
    return search


def _refuse_options_for_videos(source: ClipSource, options: dict[str, Any]) -> None:
    """Stored features are captioned in this process, and the store is only read."""
    others = dataclasses.replace(source, where=None, split=None, limit=None)
    names = [name for name, value in vars(others).items() if value]
    names += [name for name in changed_options(options) if name != "device" and options[name] != 0]
    if names:
        raise InputError(
            f"{argument(names[0])} goes with videos. To caption a store's clips on workers, and keep the captions:"
            " caption describe STORE --model RUN --store STORE"
        )


def _from_store(describer: "Describer", store: str, source: ClipSource) -> list[Caption]:
    """A condition chooses among all clips, and not among the test clips alone."""
    opened = open_store(store)
    split = source.split or (ALL_SPLITS if source.where else None)
    ids = [clip.id for clip in describer.clips(opened, split, None)]
    if source.where:
        matching = set(ClipSource(where=source.where).ids_in(opened) or ())
        ids = [clip_id for clip_id in ids if clip_id in matching]
    return describer.decode(store, ids=ids[: source.limit])


@click.command()
@click.argument("arguments", nargs=-1, required=True, type=PATH, metavar="RUN...")
@click.option(
    "--store",
    type=PATH,
    help="Caption this store's test split, or all its clips if it has no captions. Beside videos: keep the work there.",
)
@click.option("--video", "paths", type=PATH, multiple=True, metavar="FILE|FOLDER...", help="Caption raw video.")
@listing_options
@click.option("--shots", is_flag=True, help="Timed captions, one for each shot.")
@click.option("--every", type=float, metavar="SECONDS", help="Timed captions, as subtitles.")
@click.option("--out", type=PATH, help="A file, or a folder for several videos' subtitles.  [default: standard output]")
@overwrite_option
@click.option(
    "--format",
    "output_format",
    type=click.Choice(FORMATS),
    help="[default: by --out; else json, or srt for timed captions]",
)
@click.option("--beam", type=int, help="Beam search of this width; 1 is greedy.  [default: the run's own search]")
@click.option(
    "--consensus", type=int, metavar="SAMPLES", help="Choose the sentence that agrees best with this many samples."
)
@click.option("--n-best", type=click.IntRange(1, 4096), help="Also list this many sentences, with scores.")
@click.option(
    "--length-penalty", type=float, help="A beam's score is its log-probability over its length to this power."
)
@click.option("--min-words", type=int, metavar="N", help="The shortest caption.")
@click.option("--max-words", type=int, metavar="N", help="The longest caption.")
@click.option("--no-repeat", type=int, metavar="N", help="Let no run of N words appear twice.")
@weights_option
@set_option
@compute_options
@options_of("allow_partial")
def decode(
    arguments: tuple[str, ...],
    store: str | None,
    paths: Sequence[str],
    source: ClipSource,
    shots: bool,
    every: float | None,
    out: str | None,
    overwrite: bool,
    output_format: str | None,
    n_best: int | None,
    weights: dict[str, str],
    changes: tuple[str, ...],
    **options: Any,
) -> None:
    """Write captions with a trained run, or an ensemble of runs.

    A run is a folder that `caption train` wrote, or OWNER/NAME on the Hugging Face Hub.

    \b
    Examples:
      caption decode runs/first --store videos.zarr --split test --out predictions.json
      caption decode runs/first --video *.mp4 --out predictions.csv
      caption decode runs/first --video holiday.mp4 --every 5 --out holiday.srt
    """
    search = {key.removeprefix("search."): value for key, value in parse_changes(changes, NOT_SETTINGS).items()}
    search |= given(**{name: options.pop(name) for name in SEARCH_OPTIONS})
    timing = Timing(every, shots)
    output_format = output_format or writing.default_format(out, timing.cuts)
    runs, paths = _sort_arguments(arguments, paths)
    source = dataclasses.replace(source, paths=paths)
    has_videos = bool(paths or source.manifest or source.dataset)
    if not (store or has_videos):
        raise click.UsageError("Say what to caption: --store STORE, --video FILE|FOLDER, or --manifest FILE.")
    if (timing.cuts and not has_videos) or (output_format in SUBTITLE_FORMATS and not timing.cuts):
        raise click.UsageError("Subtitles need --video and --every SECONDS, or --shots.")
    if store and has_videos and n_best:
        raise click.UsageError("A store keeps one caption of each clip. For --n-best, leave out --store or the videos.")
    if not has_videos:
        _refuse_options_for_videos(source, options)
    clips = writing.clips_of(source, store) if has_videos else []
    other_inputs: list[Any] = [*runs, store, options["cluster"], *source.inputs(), *weights.values()]
    if store and out and not has_videos:
        other_inputs += open_store(store).clips()
    several = writing.are_several(paths, clips)
    destination = Destination(
        out, output_format, clips, several=several, other_inputs=other_inputs, overwrite=overwrite
    )

    folders = run_folders(map(locate, runs))
    search = _search(folders, search, n_best)
    if store and not has_videos:
        from caption.inference.describer import load

        captions = _from_store(load(folders, device=options["device"], weights=weights, **search), store, source)
    else:
        captions = describe_with_runs(folders, clips, timing, store, options, weights=weights, search=search)

    destination.write(captions, n_best or 0)
    writing.exit_if_any_failed(captions)
