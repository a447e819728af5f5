"""`caption decode`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from caption.cli import writing
from caption.cli.options import PATH, given, manifest_options, parse_changes, set_option, split_option
from caption.cli.writing import FORMATS, Destination
from caption.inference.cues import list_videos
from caption.inference.loading import load_runs
from caption.inference.sources import locate
from caption.runs.clips import means_all
from featurize import InputError, find_clips, open_store
from featurize.cli.console import device_option, overwrite_option, pairs
from featurize.exchange.subtitles import SUBTITLE_FORMATS
from featurize.inputs.folders import list_files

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


@click.command()
@click.argument("arguments", nargs=-1, required=True, type=PATH, metavar="RUN...")
@click.option("--store", type=PATH, help="Caption a split of this store.")
@split_option
@click.option("--video", "videos", type=PATH, multiple=True, metavar="FILE|FOLDER...", help="Or caption raw video.")
@manifest_options
@click.option("--every", type=float, metavar="SECONDS", help="Timed captions, as subtitles.")
@click.option("--out", type=PATH, help="A file, or a folder for several videos' subtitles.  [default: standard output]")
@overwrite_option
@click.option(
    "--format", "output_format", type=click.Choice(FORMATS), help="[default: by --out; else json, or srt with --every]"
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
@click.option("--weights", multiple=True, metavar="FEATURE=PATH", help="Where a feature's weights are now.")
@set_option
@device_option
def decode(
    arguments: tuple[str, ...],
    store: str | None,
    split: str | None,
    videos: Sequence[str],
    manifest: str | None,
    columns: dict[str, list[str]],
    every: float | None,
    out: str | None,
    overwrite: bool,
    output_format: str | None,
    n_best: int | None,
    weights: tuple[str, ...],
    changes: tuple[str, ...],
    device: str,
    **search_options: Any,
) -> None:
    """Write captions with a trained run, or an ensemble of runs.

    A run is a folder that `caption train` wrote, or OWNER/NAME on the Hugging Face Hub.

    \b
    Examples:
      caption decode runs/first --store videos.zarr --split test --out predictions.json
      caption decode runs/first --video *.mp4 --out predictions.csv
      caption decode runs/first --video holiday.mp4 --every 5 --out holiday.srt
    """
    timed = every is not None
    output_format = output_format or writing.default_format(out, timed)
    as_subtitles = output_format in SUBTITLE_FORMATS
    if sum(map(bool, (store, videos, manifest))) != 1:
        raise click.UsageError(
            "Say what to caption: either --store STORE or --video FILE|FOLDER, or else --manifest FILE."
        )
    if (timed and store) or (as_subtitles and not timed):
        raise click.UsageError("Subtitles need --video and --every SECONDS.")
    runs, videos = _sort_arguments(arguments, videos)
    clips = list_videos(videos) if videos else []
    if manifest:
        clips = find_clips(manifest=manifest, columns=columns, split=None if means_all(split) else split)
    moved_weights = pairs(weights, "--weights")
    other_inputs: list[Any] = [*runs, store, manifest, *moved_weights.values()]
    other_inputs += [path for path in videos if not Path(path).is_dir()]
    if store and out:
        other_inputs += open_store(store).clips()
    several = writing.are_several(videos, clips)
    destination = Destination(
        out, output_format, clips, several=several, other_inputs=other_inputs, overwrite=overwrite
    )
    search = {key.removeprefix("search."): value for key, value in parse_changes(changes, NOT_SETTINGS).items()}
    search |= given(**search_options)

    describer = load_runs(map(locate, runs), device, moved_weights, search)
    if n_best and n_best > describer.search.beam and not describer.search.consensus:
        describer.search = describer.search.model_copy(update={"beam": n_best})
    captions = describer.decode(store, **given(split=split)) if store else describer.videos(clips, every=every)

    destination.write(captions, n_best or 0)
    writing.exit_if_any_failed(captions)
