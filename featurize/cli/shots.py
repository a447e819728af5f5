"""The command `shots`."""

from typing import Any

import click

import featurize
from featurize.cli.clips import manifest_output
from featurize.cli.computing import changed_options, compute_options
from featurize.cli.console import PATH, echo, echo_json, echo_table, json_option, overwrite_option
from featurize.cli.sources import ClipSource, clip_options
from featurize.errors import counted


@click.command()
@clip_options
@click.option("--out", type=PATH, metavar="MANIFEST", help="Write the shots as a .jsonl, .csv or .parquet manifest.")
@click.option(
    "--min-seconds",
    type=click.FloatRange(0),
    metavar="SECONDS",
    help="Join a shorter shot to its neighbour.  [default: 0.2, or as in the store]",
)
@click.option(
    "--store", type=PATH, help="Take the shots from this store, and extract those that it lacks on all cores."
)
@compute_options
@overwrite_option
@json_option
def shots(
    source: ClipSource,
    out: str | None,
    min_seconds: float | None,
    store: str | None,
    overwrite: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Split videos into shots, at their cuts, fades and dissolves.

    \b
    Examples:
      featurize shots film.mp4
      featurize shots videos/ --out shots.jsonl
    """
    store = store or source.store
    output = manifest_output(out, overwrite, source) if out else None
    if output:
        output.protect([store])
    failed = []

    def report(clip: featurize.Clip, error: featurize.ClipError) -> None:
        failed.append(clip)
        echo(f"Failed {error}", err=True)

    videos = source.clips(store=store, splits=False)
    found = featurize.find_shots(
        videos, min_seconds=min_seconds, store=store, on_error=report, **changed_options(options)
    )
    if output and found:
        output.write_clips(found, keep_secrets=True)
        echo(f"{counted(len(found), 'shot')}: {out}", err=True)
    if as_json:
        shown = [shot.without_secrets() for shot in found]
        echo_json([{"id": shot.id, "start": shot.start, "end": shot.end, "video": shot.video} for shot in shown])
    elif found and not out:
        echo_table([(shot.id, f"{shot.start:.3f}", f"{shot.end:.3f}") for shot in found], ("Shot", "Start", "End"))
    if failed:
        raise SystemExit(1)
