"""The commands `manifest`, `import` and `export`."""

import dataclasses
from typing import TYPE_CHECKING, Any

import click

import featurize
from featurize.cli.console import PATH, echo, json_option, overwrite_option
from featurize.cli.sources import ClipSource, clip_options, listing_options, per_option, subset_options
from featurize.cli.summary import print_summary
from featurize.errors import counted

if TYPE_CHECKING:
    from featurize.inputs.manifest_output import ManifestOutput


def manifest_output(out: str, overwrite: bool, source: ClipSource) -> "ManifestOutput":
    """Where the manifest of these clips goes. It replaces no file that `find_clips` reads for them."""
    from featurize.files.listing import suffix
    from featurize.inputs.annotations.lines import JSON_LINES
    from featurize.inputs.collect import lists_clips
    from featurize.inputs.folders import annotation_files, list_files
    from featurize.inputs.manifest_output import ManifestOutput

    output = ManifestOutput(out, inputs=source.inputs(), overwrite=overwrite)
    if not output.path.is_file() or output.is_ours():
        return output
    if source.paths and source.frame_rate:
        output.protect(source.paths)
    elif source.paths and not lists_clips(source.paths[0]):
        output.protect([*list_files(source.paths), *annotation_files(source.paths)])
    elif source.dataset and suffix(out) not in JSON_LINES:  # no dataset has files of that kind
        output.protect([source.root or ".", *source.videos, source.audio])
    return output


@click.command()
@clip_options
@click.option("--out", type=PATH, required=True, help="The .jsonl, .csv or .parquet file to write.")
@overwrite_option
def manifest(source: ClipSource, out: str, overwrite: bool) -> None:
    """List clips, with their splits and captions, as a manifest.

    \b
    Example:
      featurize manifest videos/ --out clips.jsonl
    """
    output = manifest_output(out, overwrite, source)
    clips = source.clips(need_videos=not source.store)
    output.write_clips(clips, keep_secrets=True)
    echo(f"{counted(len(clips), 'clip')}: {out}", err=True)


@click.command("import")
@click.argument("arrays", type=PATH, metavar="SOURCE")
@click.option("--feature", required=True, metavar="NAME", help="The name to store it under.")
@click.option("--out", type=PATH, required=True, help="The store.")
@listing_options
@click.option(
    "--fps",
    type=click.FloatRange(0, 1e6, min_open=True),
    metavar="RATE",
    help="Rows for each second. It gives them times, and lets spans be cut from whole videos.",
)
@click.option("--key", metavar="NAME", help="Which of a clip's several arrays to take, or which column of a table.")
@click.option("--recompute", is_flag=True, help="Delete the feature, for all clips, first.")
@json_option
def import_(arrays: str, source: ClipSource, feature: str, out: str, as_json: bool, **named: Any) -> None:
    """Store features that were made elsewhere.

    SOURCE is a folder or pattern of .npy, .npz, .pt, .mat, .h5 or .safetensors files, or one file of many clips.
    It may also be a Parquet table, or a folder or pattern of its shards.

    \b
    Examples:
      featurize import i3d/ --feature i3d --out vatex.zarr --dataset vatex --root data/vatex
      featurize import 'i3d/*_rgb.npy' --feature rgb --out videos.zarr
    """
    from featurize.store.store import Store

    if source.where or source.per:  # of the store that is imported into
        source = dataclasses.replace(source, paths=[out])
    clips = source.clip_list(Store(out), need_videos=False) if source else None
    print_summary(featurize.import_features(arrays, feature, out, clips, **named), as_json)


@click.command()
@click.argument("store", type=PATH)
@click.option("--out", type=PATH, required=True, help="The folder to write.")
@click.option("--features", "--feature", multiple=True, metavar="A,B", help="Only these features.")
@click.option(
    "--format",
    type=click.Choice(["npy", "npz", "hdf5", "parquet", "srt", "vtt"]),
    default="npy",
    help="The kind of file to write.",
)
@click.option(
    "--join", multiple=True, metavar="A,B", help="Write these features as one array, side by side, with a mask."
)
@click.option("--align", metavar="FEATURE", help="Pool rows onto this feature's times.  [default: the first of --join]")
@click.option("--every", type=float, metavar="SECONDS", help="Or pool them into one row for so many seconds.")
@click.option("--segments", type=int, metavar="N", help="Or pool them into N rows for each clip.")
@click.option("--normalize", is_flag=True, help="Scale each feature's vectors to length 1 (L2).")
@subset_options
@per_option
@overwrite_option
def export(store: str, out: str, source: ClipSource, join: tuple[str, ...], **named: Any) -> None:
    """Write features as arrays or tables, or text as subtitles. Safe to kill, and to run again.

    \b
    Examples:
      featurize export videos.zarr --out tables --format parquet
      featurize export videos.zarr --out arrays --join resnet18,mfcc --align resnet18
      featurize export talks.zarr --out subtitles --format srt
    """
    for name, count in featurize.export(store, out, join=join or None, **source.subset(), **named).items():
        echo(f"{name}: {counted(count, 'clip')}")
