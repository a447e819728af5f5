"""The commands that change what a store holds: `remove` and `copy`."""

import dataclasses
import sys
from typing import Any

import click

import featurize
from featurize.cli.console import PATH, echo, echo_json, json_option, pairs, printable
from featurize.cli.sources import ClipSource, per_option, subset_options
from featurize.cli.summary import print_summary
from featurize.errors import counted, some

MANY_CLIPS = 10  # to remove more than this, a user at a terminal is asked first


@click.command()
@click.argument("store", type=PATH)
@click.option("--clip", "clips", multiple=True, metavar="ID", help="Remove this clip, with its captions and features.")
@click.option(
    "--feature",
    "features",
    multiple=True,
    metavar="NAME",
    help="Remove this feature: of every clip, or of those that are named.",
)
@click.option("--not-in", type=PATH, metavar="MANIFEST", help="Remove each clip that this manifest does not list.")
@click.option("--where", metavar="SQL", help="Remove each clip that meets this condition.")
@click.option("--dry-run", is_flag=True, help="Say what would be removed.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask before removing a whole feature, or many clips.")
@json_option
def remove(
    store: str,
    clips: tuple[str, ...],
    features: tuple[str, ...],
    not_in: str | None,
    where: str | None,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Delete clips or features from a store. No video is touched. Safe to kill, and to run again.

    \b
    Examples:
      featurize remove videos.zarr --clip holiday
      featurize remove videos.zarr --not-in clips.jsonl --dry-run
    """
    names = ",".join(features) if features else None
    removal = featurize.remove(store, clips=clips or None, features=names, not_in=not_in, where=where, dry_run=True)
    if not dry_run and (removal.clips or removal.features):
        is_large = len(removal.clips) > MANY_CLIPS or not removal.clips
        if is_large and not yes and _is_terminal():
            click.confirm(printable(f"Remove {_describe(removal)} from {removal.store}?"), abort=True, err=True)
        # By id, so that what is removed is what the user agreed to.
        removal = featurize.remove(store, clips=removal.clips or None, features=names)
    if as_json:
        echo_json(dataclasses.asdict(removal) | {"dry_run": dry_run})
    elif removal.clips or removal.features:
        echo(f"{'Would remove' if dry_run else 'Removed'} {_describe(removal)}")
    else:
        echo("There is nothing to remove.")


def _is_terminal() -> bool:
    return sys.stdin.isatty()


def _describe(removal: "featurize.Removal") -> str:
    features = ", ".join(removal.features)
    if not removal.clips:
        return f"{features}, for all clips ({counted(removal.arrays, 'array')})"
    clips = f"{counted(len(removal.clips), 'clip')} ({some(removal.clips, 20)})"
    return f"{features} of {clips}" if features else clips


@click.command()
@click.argument("stores", nargs=-1, required=True, type=PATH, metavar="STORE...")
@click.option("--out", type=PATH, required=True, help="The store to copy into. It may exist.")
@click.option("--features", multiple=True, metavar="A,B", help="Only these features.")
@subset_options
@per_option
@click.option("--rename", multiple=True, metavar="OLD=NEW", help="Give a feature another name in the copy.")
@json_option
def copy(
    stores: tuple[str, ...],
    out: str,
    features: tuple[str, ...],
    source: ClipSource,
    rename: tuple[str, ...],
    as_json: bool,
    **chosen: Any,
) -> None:
    """Copy a store or a part of it, or merge several. Safe to kill, and to run again.

    \b
    Examples:
      featurize copy videos.zarr --out test.zarr --split test --rename resnet18=picture
      featurize copy monday.zarr tuesday.zarr --out week.zarr
      featurize copy films.zarr --per shot --where "duration > 2" --out shots.zarr
    """
    names = ",".join(features) if features else None
    summary = featurize.copy(stores, out, features=names, rename=pairs(rename, "--rename"), **source.subset(), **chosen)
    print_summary(summary, as_json)
