"""The options that name clips, and the commands `manifest`, `import` and `export`."""

from pathlib import Path
from typing import Any

import click

import featurize
from featurize.cli.console import (
    PATH,
    echo,
    json_option,
    options,
)
from featurize.cli.summary import print_summary

SOURCE_KEYS = ("dataset", "root", "annotations", "videos", "audio", "manifest", "split", "limit", "split_seed")


listing_options = options(
    click.option("--dataset", metavar="NAME", help="msrvtt, msvd, vatex or activitynet."),
    click.option("--root", type=PATH, help="The dataset's folder.  [default: data/NAME, or the current folder]"),
    click.option(
        "--annotations",
        "--captions",
        type=PATH,
        multiple=True,
        help="The dataset's annotations, or a CSV, TSV, JSONL or COCO file of your videos' captions.",
    ),
    click.option("--manifest", type=PATH, help="A JSONL file with one clip on each line."),
    click.option("--split", metavar="NAME", help="Only train, val or test."),
    click.option("--limit", type=click.IntRange(1), metavar="N", help="Only the first N clips."),
    click.option("--split-seed", default=0, help="Seeds the 80/10/10 split of clips that come without one."),
)
source_options = options(
    click.argument("paths", nargs=-1, type=PATH, metavar="[VIDEO|FOLDER]..."),
    listing_options,
    click.option("--videos", type=PATH, multiple=True, help="The dataset's videos, if they are not under the root."),
    click.option("--audio", type=PATH, help="A folder to take the dataset's sound from."),
)


def take_source(named: dict[str, Any]) -> dict[str, Any]:
    return {key: named.pop(key) for key in SOURCE_KEYS if key in named}


@click.command()
@source_options
@click.option("--out", type=PATH, required=True, help="The JSONL file to write.")
def manifest(paths: tuple[str, ...], out: str, **source: Any) -> None:
    """List clips, with their splits and captions, as a manifest.

    \b
    Example:
      featurize manifest videos/ --out clips.jsonl
    """
    inputs = [*paths, *source["annotations"], source["manifest"]]
    if any(path and Path(path).resolve() == Path(out).resolve() for path in inputs):
        raise click.BadParameter(f"{out} is one of the inputs. Name another file.", param_hint="--out")
    clips = featurize.find_clips(*paths, **source)
    featurize.write_manifest(clips, out)
    click.echo(f"{len(clips):,} clips: {out}", err=True)


@click.command("import")
@click.argument("source", type=PATH)
@click.option("--feature", required=True, metavar="NAME", help="The name to store it under.")
@click.option("--out", type=PATH, required=True, help="The store.")
@listing_options
@click.option(
    "--fps",
    type=click.FloatRange(0, 1e6, min_open=True),
    metavar="RATE",
    help="Rows for each second, to give them times.",
)
@click.option("--recompute", is_flag=True, help="Delete the feature, for all clips, first.")
@json_option
def import_(source: str, feature: str, out: str, as_json: bool, **named: Any) -> None:
    """Store features made elsewhere: a folder of .npy, an .npz, or HDF5, keyed by clip.

    \b
    Example:
      featurize import i3d/ --feature i3d --out vatex.zarr --dataset vatex --root data/vatex
    """
    listing = take_source(named)
    listed = any(value for key, value in listing.items() if key != "split_seed")
    clips = featurize.find_clips(store=out, need_videos=False, **listing) if listed else None
    print_summary(featurize.import_features(source, feature, out, clips, **named), as_json)


@click.command()
@click.argument("store", type=PATH)
@click.option("--out", type=PATH, required=True, help="The folder to write.")
@click.option("--feature", "features", multiple=True, metavar="NAME", help="Only this feature.")
@click.option("--format", "form", type=click.Choice(["npy", "hdf5"]), default="npy")
def export(store: str, out: str, features: tuple[str, ...], form: str) -> None:
    """Write a store's features as .npy or HDF5 files.

    \b
    Example:
      featurize export videos.zarr --out exported --format hdf5
    """
    for name, count in featurize.export(store, out, features=features, format=form).items():
        echo(f"{name}: {count:,} clips")
