"""The command `shots`."""

import click

import featurize
from featurize.cli.clips import manifest_output
from featurize.cli.console import PATH, echo, echo_json, echo_table, json_option, overwrite_option
from featurize.errors import counted
from featurize.files.listing import suffix
from featurize.inputs.annotations.lines import JSON_LINES


@click.command()
@click.argument("paths", nargs=-1, required=True, type=PATH, metavar="VIDEO|FOLDER...")
@click.option("--out", type=PATH, metavar="MANIFEST", help="Write the shots as a JSONL manifest, for extract.")
@click.option(
    "--min-seconds",
    type=click.FloatRange(0),
    metavar="SECONDS",
    help="Join a shorter shot to its neighbour.  [default: 0.2, or as in the store]",
)
@click.option(
    "--store", type=PATH, help="Take the shots from this store, and extract those that it lacks on all cores."
)
@overwrite_option
@json_option
def shots(
    paths: tuple[str, ...],
    out: str | None,
    min_seconds: float | None,
    store: str | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Split videos into shots, at their cuts, fades and dissolves.

    \b
    Examples:
      featurize shots film.mp4
      featurize shots videos/ --out shots.jsonl
    """
    from featurize.inputs.manifest import dump_manifest

    if out and suffix(out) not in JSON_LINES:  # no command would read it as a manifest
        raise click.BadParameter(f"{out} is not the name of a manifest. Name a .jsonl file.", param_hint="--out")
    output = manifest_output(out, overwrite, paths, {}) if out else None
    if output:
        output.protect([store])
    failed = []

    def report(clip: featurize.Clip, error: featurize.ClipError) -> None:
        failed.append(clip)
        echo(f"Failed {error}", err=True)

    found = featurize.find_shots(paths, min_seconds=min_seconds, store=store, on_error=report)
    if output and found:
        output.write(dump_manifest(found))
        echo(f"{counted(len(found), 'shot')}: {out}", err=True)
    if as_json:
        shown = [shot.without_secrets() for shot in found]
        echo_json([{"id": shot.id, "start": shot.start, "end": shot.end, "video": shot.video} for shot in shown])
    elif found and not out:
        echo_table([(shot.id, f"{shot.start:.3f}", f"{shot.end:.3f}") for shot in found], ("Shot", "Start", "End"))
    if failed:
        raise SystemExit(1)
