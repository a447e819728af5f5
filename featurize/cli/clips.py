"""The commands `manifest`, `import` and `export`."""

import dataclasses
from typing import TYPE_CHECKING, Any

import click

import featurize
from featurize.cli.console import PATH, echo, json_option, overwrite_option
from featurize.cli.sources import ClipSource, clip_options, listing_options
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
@click.option("--key", metavar="NAME", help="Which array to take, where each clip's file or group has several.")
@click.option("--recompute", is_flag=True, help="Delete the feature, for all clips, first.")
@json_option
def import_(arrays: str, source: ClipSource, feature: str, out: str, as_json: bool, **named: Any) -> None:
    """Store features that were made elsewhere.

    SOURCE is a folder or pattern of .npy, .npz, .pt, .mat, .h5 or .safetensors files, or one file of many clips.

    \b
    Examples:
      featurize import i3d/ --feature i3d --out vatex.zarr --dataset vatex --root data/vatex
      featurize import 'i3d/*_rgb.npy' --feature rgb --out videos.zarr
    """
    if source.where or source.per:  # of the store that is imported into
        source = dataclasses.replace(source, paths=[out])
    clips = source.clips(store=out, need_videos=False) if source else None
    print_summary(featurize.import_features(arrays, feature, out, clips, **named), as_json)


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
