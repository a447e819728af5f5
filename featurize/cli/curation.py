"""The commands `select` and `cut`."""

import dataclasses
from typing import Any

import click

import featurize
from featurize.cli.computing import options_of
from featurize.cli.console import PATH, device_option, echo, echo_json, echo_table, json_option, overwrite_option, pairs
from featurize.cli.flags import with_flags
from featurize.cli.sources import ClipSource, clip_options, per_option, where_option
from featurize.errors import counted

UNLISTED = ("video", "end", "split", "captions", "decision")  # in a table on the terminal
MAX_CELL_CHARACTERS = 24


@click.command()
@click.argument("store", type=PATH)
@per_option
@click.option("--min-seconds", type=click.FloatRange(0), metavar="SECONDS", help="Drop those that are shorter.")
@click.option("--max-seconds", type=click.FloatRange(0), metavar="SECONDS", help="Drop those that are longer.")
@click.option(
    "--drop",
    multiple=True,
    metavar="DEFECTS",
    help="Any of blank, still, blurry, text, bars and duplicate, with commas between them.",
)
@where_option
@click.option("--labels", metavar="A,B|FILE", help="Add the columns label, the one that fits best, and label_score.")
@click.option(
    "--text-model",
    "text_models",
    multiple=True,
    metavar="FEATURE=NAME",
    help="For --labels: the SigLIP, CLIP or X-CLIP model behind an imported feature.",
)
@device_option
@click.option("--all", "with_dropped", is_flag=True, help="List the dropped ones too, with their reasons.")
@click.option("--out", type=PATH, metavar="MANIFEST", help="Write the table as a .jsonl, .csv or .parquet manifest.")
@overwrite_option
@json_option
def select(
    store: str,
    per: Any,
    drop: tuple[str, ...],
    text_models: tuple[str, ...],
    with_dropped: bool,
    out: str | None,
    as_json: bool,
    **arguments: Any,
) -> None:
    """List clips or shots with their scores, and drop the spoiled.

    \b
    Examples:
      featurize select set.zarr --per shot --all
      featurize select set.zarr --per shot --min-seconds 2 --drop blank,still,blurry,text,duplicate --out kept.jsonl
      featurize select set.zarr --per shot --where "duration > 2 and motion > 0.5" --json
    """
    models = pairs(text_models, "--text-model")
    records = featurize.select(
        store, per=per or "clip", drop=",".join(drop), text_models=models, all=with_dropped, out=out, **arguments
    )
    if as_json:
        echo_json(records)
    elif out:
        echo(f"{counted(len(records), per or 'clip')}: {out}", err=True)
    elif records:
        names = [name for name in records[0] if name not in UNLISTED]
        echo_table([[_cell(name, record[name]) for name in names] for record in records], names)


def _cell(name: str, value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.2f}" if abs(value) >= 1 or name in ("start", "duration") else f"{value:.3f}"
    if isinstance(value, list):
        return ",".join(value)
    text = " ".join(str(value).split())
    is_whole = name in ("id", "duplicate_of") or len(text) <= MAX_CELL_CHARACTERS
    return text if is_whole else text[: MAX_CELL_CHARACTERS - 3] + "..."


@click.command()
@clip_options
@click.option("--out", type=PATH, required=True, metavar="FOLDER", help="The folder of the set.")
@click.option("--fps", type=float, metavar="RATE", help="Frames a second.  [default: as in the video]")
@click.option(
    "--size", metavar="WxH", help="Scale to fill this size, and cut off the rest.  [default: as in the video]"
)
@click.option("--frames", metavar="N|4n+1|8n+1", help="How many frames a clip has. One with too few is left out.")
@click.option("--crop-bars", is_flag=True, help="Take off black bars.")
@click.option(
    "--layout",
    type=click.Choice(["txt", "hub", "webdataset", "conversations"]),
    default="txt",
    help="ID.txt beside each clip, Hugging Face's VideoFolder, tar shards, or Qwen-VL's conversations.",
)
@click.option(
    "--store", type=PATH, help="For an older manifest: leave out what a person has since dropped in this store."
)
@options_of("workers", "scheduler", "cluster", "timeout")
@overwrite_option
@json_option
def cut(source: ClipSource, out: str, store: str | None, as_json: bool, **arguments: Any) -> None:
    """Write clips as MP4 files with their captions, for a trainer.

    \b
    Examples:
      featurize cut --manifest kept.jsonl --out set/
      featurize cut --manifest captioned.jsonl --out set/ --fps 16 --frames 4n+1 --size 832x480 --crop-bars
      featurize cut set.zarr --per shot --where "motion > 1" --out set/ --layout webdataset
    """
    summary = featurize.cut(source.clips(splits=False), out, store=store or source.store, **arguments)
    if as_json:
        echo_json(dataclasses.asdict(summary))
    else:
        echo(
            f"{summary.done:,} written, {summary.skipped:,} already in the folder,"
            f" {len(summary.too_short):,} too short, {len(summary.failures):,} failed: {summary.folder}"
        )
        if summary.removed:
            echo(f"Deleted {counted(summary.removed, 'file')} of an earlier run, which this set does not have")
        for clip_id in summary.too_short:
            echo(f"Too short for --frames {arguments['frames']}: {clip_id}")
        for clip_id, cause in summary.failures.items():
            echo(f"Failed {clip_id}: {with_flags(cause)}")
    if summary.failures:
        raise SystemExit(1)
