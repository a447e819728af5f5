"""The command `extract`."""

import re
from typing import Any

import click

import featurize
from featurize.cli.clips import source_options, take_source
from featurize.cli.console import (
    PATH,
    device_option,
    json_option,
    pairs,
)
from featurize.cli.pipelines import pipeline_options
from featurize.cli.summary import print_summary


def _parse_shard(context: click.Context, option: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (numbers := re.fullmatch(r"(\d+)/(\d+)", text)):
        raise click.BadParameter("write it as I/N, such as 0/8.")
    return int(numbers[1]), int(numbers[2])


def _parse_allowance(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    if text is None or text == "100%":
        return None
    if not re.fullmatch(r"\d+|0?\.\d+|\d\d?(\.\d+)?%", text):
        raise click.BadParameter("write a count such as 20, or a share such as 15%.")
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)


@click.command()
@source_options
@pipeline_options
@click.option(
    "--out", type=PATH, help="The store: a folder or an s3:// URL.  [default: DATASET.zarr, or features.zarr]"
)
@click.option(
    "--workers",
    type=click.IntRange(0),
    metavar="N",
    help="0 works in this process.  [default: one for each core, or GPU]",
)
@device_option
@click.option(
    "--precision", type=click.Choice(["exact", "fast"]), default="exact", help="fast allows 16-bit arithmetic."
)
@click.option("--engine", type=click.Choice(["auto", "torch"]), default="auto", help="torch turns our CPU kernels off.")
@click.option("--dtype", type=click.Choice(["float32", "float16"]), default="float32", help="How values are stored.")
@click.option("--scheduler", metavar="ADDRESS", help="Join this Dask cluster.")
@click.option("--cluster", type=PATH, help="Start SLURM jobs from this YAML file.")
@click.option("--shard", metavar="I/N", callback=_parse_shard, help="Do part I of N, counted from 0.")
@click.option(
    "--recompute",
    multiple=True,
    metavar="FEATURE",
    help="Delete this feature, for all clips, and compute it again.",
)
@click.option(
    "--max-missing", metavar="N|P%", callback=_parse_allowance, help="Refuse to start with more videos absent."
)
@click.option("--allow-partial", is_flag=True, help="Store what can be read of a truncated video, marked as partial.")
@click.option(
    "--timeout",
    type=click.FloatRange(1, 1e6),
    metavar="SECONDS",
    default=300,
    help="A clip has hung after this long without progress.",
)
@click.option(
    "--decoders",
    type=click.IntRange(1),
    metavar="N",
    help="Decoding threads for each worker.  [default: 1; on a GPU, its share of the cores]",
)
@click.option("--dry-run", is_flag=True, help="Say what would be done, and how much room it needs.")
@json_option
def extract(
    paths: tuple[str, ...],
    pipeline: str,
    features: str | None,
    weights: tuple[str, ...],
    out: str | None,
    as_json: bool,
    **named: Any,
) -> None:
    """Compute the features that the store lacks. Safe to kill, and to run again.

    \b
    Examples:
      featurize extract --dataset msrvtt --root data/msrvtt
      featurize extract videos/ --captions captions.csv --pipeline light --out videos.zarr
    """
    source, extractors = (
        take_source(named),
        featurize.load_pipeline(pipeline, pairs(weights, "--weights"), features=features),
    )
    out = out or f"{(source['dataset'] or 'features').lower()}.zarr"
    print_summary(
        featurize.extract(featurize.find_clips(*paths, store=out, **source), out, extractors, **named),
        as_json,
    )
