"""The commands that look at a store: `inspect`, `verify` and `pack`."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

import click

import featurize
from featurize.cli.console import PATH, echo, echo_json, echo_table, format_size, json_option, overwrite_option
from featurize.cli.flags import with_flags
from featurize.errors import counted

if TYPE_CHECKING:
    from featurize.store.inspection import ClipFacts, StoreFacts
    from featurize.store.verification import Damage


@click.command()
@click.argument("store", type=PATH)
@click.option("--clips", "all_clips", is_flag=True, help="Also list every clip.")
@click.option(
    "--clip",
    "clips",
    multiple=True,
    metavar="ID",
    help="Show this clip alone. With --html, it gets frames and heat maps.",
)
@click.option("--html", type=PATH, help="Also write a web page, on which to find clips and see their features.")
@overwrite_option
@json_option
def inspect(
    store: str, all_clips: bool, clips: tuple[str, ...], html: str | None, overwrite: bool, as_json: bool
) -> None:
    """Say what a store holds.

    \b
    Examples:
      featurize inspect videos.zarr --clips
      featurize inspect videos.zarr --html store.html
    """
    if html:
        featurize.write_report(store, html, clips, overwrite=overwrite)
    if clips and not (as_json or all_clips):
        from featurize.store.inspection import inspect_clips

        for clip in inspect_clips(store, clips):
            _print_clip(clip)
        return
    facts = featurize.inspect(store, clips=clips, all_clips=all_clips)
    if as_json:
        echo_json(facts)
        return
    _print_store(facts)
    if all_clips:
        _print_clip_table(facts["listed"], list(facts["features"]))
    for clip in facts.get("listed", []):
        if clip["id"] in clips:
            echo("")
            _print_clip(clip)


def _print_store(facts: "StoreFacts") -> None:
    from featurize.store.inspection import describe_rows

    splits = ", ".join(f"{count:,} {split}" for split, count in facts["splits"].items())
    echo(f"{facts['store']}: {counted(facts['clips'], 'clip')} ({splits}), {counted(facts['captions'], 'caption')}\n")
    header = ["feature", "extractor", "a row", "clips", *facts["splits"], "empty", "rows", "size"]
    rows = []
    damage: dict[str, str] = {}
    for name, feature in facts["features"].items():
        counts = [feature["clips"], *feature["splits"].values(), feature["empty"], feature["rows"]]
        described = [name, feature["recipe"]["extractor"], describe_rows(feature)]
        rows.append([*described, *(f"{count:,}" for count in counts), format_size(feature["bytes"])])
        damage |= feature["damage"]
    echo_table(rows, header)
    for clip_id, cause in sorted(damage.items()):
        echo(f"Stored as partial {clip_id}: {with_flags(cause)}")
    for clip_id, cause in facts["failures"].items():
        echo(f"Failed {clip_id}: {with_flags(cause)}")


def _place_of(clip: "ClipFacts") -> str:
    if clip["start"] is None and clip["end"] is None:
        return clip["video"] or "no video"
    end = "its end" if clip["end"] is None else f"{clip['end']:g} s"
    return f"{clip['video'] or 'no video'}, from {clip['start'] or 0:g} s to {end}"


def _print_clip_table(clips: "list[ClipFacts]", features: list[str]) -> None:
    rows = []
    for clip in clips:
        row_counts = [clip["rows"].get(feature, "absent") for feature in features]
        rows.append([clip["id"], clip["split"] or "none", len(clip["captions"]), *row_counts, _place_of(clip)])
    echo("")
    echo_table(rows, ["clip", "split", "captions", *(f"{feature} rows" for feature in features), "video"])


def _print_clip(clip: "ClipFacts") -> None:
    echo(f"{clip['id']} ({clip['split'] or 'no split'}): {_place_of(clip)}")
    for feature, rows in clip["rows"].items():
        echo(f"  {feature}: {counted(rows, 'row')}")
    for caption in clip["captions"]:
        echo(f"  caption: {caption}")


@click.command()
@click.argument("store", type=PATH)
@click.option("--repair", is_flag=True, help="Remove what is damaged, so that a rerun computes it again.")
@json_option
def verify(store: str, repair: bool, as_json: bool) -> None:
    """Check every stored byte, and that no part has been deleted. Exits with 1 where damage remains.

    \b
    Example:
      featurize verify videos.zarr --repair
    """
    found = featurize.verify(store, repair=repair)
    remaining = [damage for damage in found if not (repair and damage.repairable)]
    if as_json:
        echo_json({"damaged": list(map(dataclasses.asdict, found)), "repaired": repair})
    else:
        for damage in found:
            echo(f"{_subject_of(damage)}: {with_flags(damage.cause)}")
        echo(_verdict(len(found), len(remaining), repair))
    if remaining:
        raise SystemExit(1)


def _subject_of(damage: "Damage") -> str:
    return f"{damage.feature} of clip {damage.clip}" if damage.clip else damage.key


def _verdict(found: int, remaining: int, repair: bool) -> str:
    if not found:
        return "The store is whole."
    faults = counted(found, "fault")
    if not repair:
        return f"{faults}. Run this again with --repair, and then extract or import again."
    if remaining:
        return f"{faults}, of which {remaining:,} cannot be repaired."
    return f"{faults} cleared. Extract or import again to compute what is now lacking."


@click.command()
@click.argument("store", type=PATH)
@click.option("--out", type=PATH, help="The file to write.  [default: STORE.zip]")
@click.option("--in-place", is_flag=True, help="Join the store's many small files into a few large ones, where it is.")
@overwrite_option
def pack(store: str, out: str | None, in_place: bool, overwrite: bool) -> None:
    """Copy a store into one read-only zip file, or join its files in place.

    Every command that reads a store takes the zip file as it is. A store that is packed in place keeps its path and
    takes new clips. That is safe to kill, and safe beside other commands.

    \b
    Examples:
      featurize pack videos.zarr --out videos.zip
      featurize pack videos.zarr --in-place
    """
    if out is None and not in_place:
        beside = Path(store).name if "://" in store else Path(store).absolute()
        out = f"{beside}.zip"
    summary = featurize.pack(store, out, overwrite=overwrite, in_place=in_place)
    if summary is None:
        echo(str(out))
    else:
        echo(f"Packed {counted(summary.packed, 'array')}. {summary.store} has {counted(summary.packs, 'pack')}.")
