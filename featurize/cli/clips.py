"""The options that name clips, and the commands `manifest`, `import` and `export`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import click

import featurize
from featurize.cli.console import PATH, echo, json_option, options, overwrite_option
from featurize.cli.summary import print_summary
from featurize.clip import MAX_FPS
from featurize.errors import counted
from featurize.files.listing import suffix
from featurize.files.locations import absolute, is_folder
from featurize.files.outputs import Output
from featurize.inputs.annotations.lines import JSON_LINES

# The arguments of `find_clips` that the options below give.
SOURCE_KEYS = (
    "dataset",
    "root",
    "annotations",
    "videos",
    "audio",
    "manifest",
    "split",
    "limit",
    "split_seed",
    "columns",
    "language",
    "frame_rate",
)


def _parse_columns(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, list[str]]:
    columns = defaultdict(list)
    for value in values:
        role, sign, name = value.partition("=")
        if not (role and sign):
            raise click.BadParameter(f"{value!r} is not of the form ROLE=NAME, such as caption=desc.")
        columns[role].append(name)
    return dict(columns)


column_option = click.option(
    "--column",
    "columns",
    multiple=True,
    metavar="ROLE=NAME",
    callback=_parse_columns,
    help="Which column or key holds the video, id, caption, split, start or end, such as caption=desc.",
)
language_option = click.option("--language", metavar="en|zh", help="Which of VATEX's captions to read.  [default: en]")
listing_options = options(
    click.option("--dataset", metavar="NAME", help="msrvtt, msvd, vatex or activitynet."),
    click.option("--root", type=PATH, help="The dataset's folder.  [default: data/NAME, or the current folder]"),
    click.option("--videos", type=PATH, multiple=True, help="The dataset's videos, if they are not under the root."),
    language_option,
    click.option(
        "--annotations",
        "--captions",
        type=PATH,
        multiple=True,
        help="The dataset's annotations, or your videos' captions or spans as CSV, TSV, JSON, JSONL, SRT or WebVTT.",
    ),
    click.option("--manifest", type=PATH, help="A JSONL file with one clip on each line."),
    column_option,
    click.option("--split", metavar="NAME", help="Only train, val or test."),
    click.option("--limit", type=click.IntRange(1), metavar="N", help="Only the first N clips."),
    click.option("--split-seed", default=0, help="Seeds the 80/10/10 split of clips that come without one."),
)
source_options = options(
    click.argument("paths", nargs=-1, type=PATH, metavar="[VIDEO|FOLDER]..."),
    listing_options,
    click.option("--audio", type=PATH, help="A folder to take the dataset's sound from."),
    click.option(
        "--frame-rate",
        type=click.FloatRange(0, MAX_FPS, min_open=True),
        metavar="RATE",
        help="Read each folder of numbered pictures as a video with this many frames a second.",
    ),
)


def take_source(named: dict[str, Any]) -> dict[str, Any]:
    """Remove the options that name clips from a command's, and give them as arguments for `find_clips`."""
    return {key: named.pop(key) for key in SOURCE_KEYS if key in named}


def manifest_output(out: str, overwrite: bool, paths: Sequence[str], source: dict[str, Any]) -> Output:
    """Where the manifest of these clips goes. It replaces no file that `find_clips` reads for them."""
    from featurize.inputs.folders import annotation_files, list_files

    named_files = [path for path in paths if not is_folder(absolute(path))]
    inputs = [*named_files, *source.get("annotations", ()), source.get("manifest")]
    output = Output(out, "manifest", inputs=inputs, overwrite=overwrite)
    if not output.path.is_file() or output.is_ours():
        return output
    if paths and source.get("frame_rate"):
        output.protect(paths)
    elif paths:
        output.protect([*list_files(paths), *annotation_files(paths)])
    elif source.get("dataset") and suffix(out) not in JSON_LINES:  # no dataset has files of that kind
        output.protect([source["root"] or ".", *source["videos"], source["audio"]])
    return output


@click.command()
@source_options
@click.option("--out", type=PATH, required=True, help="The JSONL file to write.")
@overwrite_option
def manifest(paths: tuple[str, ...], out: str, overwrite: bool, **source: Any) -> None:
    """List clips, with their splits and captions, as a manifest.

    \b
    Example:
      featurize manifest videos/ --out clips.jsonl
    """
    from featurize.inputs.manifest import dump_manifest

    output = manifest_output(out, overwrite, paths, source)
    clips = featurize.find_clips(*paths, **source)
    output.protect(clips)
    output.write(dump_manifest(clips))
    echo(f"{counted(len(clips), 'clip')}: {out}", err=True)


@click.command("import")
@click.argument("source", type=PATH)
@click.option("--feature", required=True, metavar="NAME", help="The name to store it under.")
@click.option("--out", type=PATH, required=True, help="The store.")
@listing_options
@click.option(
    "--fps",
    type=click.FloatRange(0, 1e6, min_open=True),
    metavar="RATE",
    help="Rows for each second. It gives them times, and lets spans be cut from whole videos.",
)
@click.option("--key", metavar="NAME", help="Which array to take, where each clip's file or group has several.")
@click.option("--recompute", is_flag=True, help="Delete the feature, for all clips, first.")
@json_option
def import_(source: str, feature: str, out: str, as_json: bool, **named: Any) -> None:
    """Store features that were made elsewhere.

    SOURCE is a folder or pattern of .npy, .npz, .pt, .mat, .h5 or .safetensors files, or one file of many clips.

    \b
    Examples:
      featurize import i3d/ --feature i3d --out vatex.zarr --dataset vatex --root data/vatex
      featurize import 'i3d/*_rgb.npy' --feature rgb --out videos.zarr
    """
    listing = take_source(named)
    names_clips = any(value for key, value in listing.items() if key != "split_seed")
    clips = featurize.find_clips(store=out, need_videos=False, **listing) if names_clips else None
    print_summary(featurize.import_features(source, feature, out, clips, **named), as_json)


@click.command()
@click.argument("store", type=PATH)
@click.option("--out", type=PATH, required=True, help="The folder to write.")
@click.option("--feature", "features", multiple=True, metavar="NAME", help="Only this feature.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["npy", "hdf5", "srt", "vtt"]),
    default="npy",
    help="The kind of file to write.",
)
@overwrite_option
def export(store: str, out: str, features: tuple[str, ...], form: str, overwrite: bool) -> None:
    """Write features as .npy or HDF5 files, or text as subtitles. Safe to kill, and to run again.

    \b
    Examples:
      featurize export videos.zarr --out exported --format hdf5
      featurize export talks.zarr --out subtitles --format srt
    """
    for name, count in featurize.export(store, out, features=features, format=form, overwrite=overwrite).items():
        echo(f"{name}: {counted(count, 'clip')}")
