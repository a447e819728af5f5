"""The commands that look after a store."""

import dataclasses
from pathlib import Path

import click

import featurize
from featurize.cli.console import (
    PATH,
    echo,
    echo_json,
    echo_table,
    format_size,
    json_option,
)
from featurize.errors import some


@click.command()
@click.argument("store", type=PATH)
@click.option("--html", type=PATH, help="Also write a page to look at.")
@click.option(
    "--clip", "clips", multiple=True, metavar="ID", help="A clip to show on the page.  [default: the first six]"
)
@json_option
def inspect(store: str, html: str | None, clips: tuple[str, ...], as_json: bool) -> None:
    """Say what a store holds.

    \b
    Example:
      featurize inspect videos.zarr --html store.html
    """
    found = featurize.inspect(store)
    if html:
        featurize.write_report(store, html, clips)
    if as_json:
        return echo_json(found)
    splits = ", ".join(f"{count:,} {split}" for split, count in found["splits"].items())
    echo(f"{found['store']}: {found['clips']:,} clips ({splits}), {found['captions']:,} captions\n")
    rows = [
        (
            name,
            f["recipe"]["extractor"],
            f["width"],
            f"{f['clips']:,}",
            *f["splits"].values(),
            f["empty"],
            f"{f['rows']:,}",
            format_size(f["bytes"]),
        )
        for name, f in found["features"].items()
    ]
    echo_table(rows, ["feature", "extractor", "width", "clips", *found["splits"], "zero rows", "rows", "size"])
    if partial := {clip for feature in found["features"].values() for clip in feature["partial"]}:
        echo(f"Stored as partial: {some(sorted(partial), 20)}")
    for clip_id, cause in found["failures"].items():
        echo(f"Failed {clip_id}: {cause}")
    return None


@click.command()
@click.argument("store", type=PATH)
@click.option("--repair", is_flag=True, help="Remove what is damaged, so that a rerun computes it again.")
@json_option
def verify(store: str, repair: bool, as_json: bool) -> None:
    """Check every stored byte. Exits with 1 where damage remains.

    \b
    Example:
      featurize verify videos.zarr --repair
    """
    found = featurize.verify(store, repair=repair)
    if as_json:
        echo_json({"damaged": list(map(dataclasses.asdict, found)), "repaired": repair})
    else:
        for damage in found:
            echo(f"{f'{damage.feature} of clip {damage.clip}' if damage.clip else damage.key}: {damage.cause}")
        next_step = (
            "Removed; run the extraction or import again."
            if repair
            else "Remove them with --repair, then extract again."
        )
        echo(f"{len(found)} damaged. {next_step}" if found else "The store is whole.")
    if any(not repair or (damage.feature and not damage.clip) for damage in found):
        raise SystemExit(1)


@click.command()
@click.argument("store", type=PATH)
@click.option("--out", type=PATH, help="The file to write.  [default: STORE.zip]")
def pack(store: str, out: str | None) -> None:
    """Copy a store into one read-only file, which training opens as it is.

    \b
    Example:
      featurize pack videos.zarr --out videos.zip
    """
    out = out or (Path(store).name if "://" in store else str(Path(store).absolute())) + ".zip"
    featurize.pack(store, out)
    echo(out)
