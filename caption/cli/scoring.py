"""`caption evaluate` and `caption compare`."""

from collections.abc import Mapping
from typing import Any

import click

import caption
from caption.cli.options import PATH, ids_option, meteor_option, segmented_option, table_options, weights_option
from featurize.cli.console import device_option, echo, echo_json, echo_table, json_option, options
from featurize.cli.sources import column_option
from featurize.errors import counted

MAX_RESAMPLES = 100_000
scoring_options = options(
    click.option("--store", type=PATH, help="Take the references from this store, and a run's features too."),
    click.option("--split", metavar="NAME", help="train, val, test or all.  [default: test, for a store]"),
    click.option("--references", type=PATH, help="A manifest, a COCO file, a CSV file or a dataset's own file."),
    column_option,
    click.option("--language", metavar="en|zh", help="Of VATEX's references.  [default: the predictions']"),
    ids_option,
    click.option("--overlap", is_flag=True, help="Score the clips that have both a prediction and a reference."),
    meteor_option,
    click.option(
        "--single-reference", is_flag=True, help="The mean and deviation over single references, as Kim et al."
    ),
    segmented_option,
    weights_option,
    device_option,
)


def print_comparison(comparison: "caption.Comparison", table_format: str, as_json: bool) -> None:
    if as_json:
        echo_json(vars(comparison))
    else:
        echo(comparison.table(table_format))


def _print_per_clip(per_clip: dict[str, dict[str, float]], metrics: list[str]) -> None:
    rows = []
    for clip_id, scores in per_clip.items():
        rows.append([clip_id, *(f"{scores[metric]:.4f}" for metric in metrics)])
    echo_table(rows, ["clip", *metrics])
    echo("")


def _metric_row(result: Mapping[str, Any], metric: str) -> dict[str, str]:
    """One metric's cells, by the heading of their columns."""
    row = {counted(result["clips"], "clip"): metric, "score": f"{result[metric]:.4f}"}
    if "intervals" in result:
        low, high = result["intervals"][metric]
        row["95% interval"] = f"{low:.4f} to {high:.4f}"
    if "human" in result:
        row["human"] = f"{result['human'][metric]:.4f}"
    if "single_reference" in result:
        spread = result["single_reference"][metric]
        row["single reference"] = f"{spread['mean']:.4f} +/- {spread['std']:.4f}"
    return row


def _originality(result: Mapping[str, Any]) -> str:
    line = f"Distinct captions: {result['distinct']:,} of {result['clips']:,}."
    if "copies" in result:
        line += f" Copies of a training caption: {result['copies']:,}."
    return line


@click.command()
@click.argument("predictions", type=PATH, metavar="PREDICTIONS|RUN")
@scoring_options
@click.option("--per-clip", is_flag=True, help="Also each clip's scores.")
@click.option("--human", is_flag=True, help="Also the references' own score, each left out in turn.")
@click.option(
    "--bootstrap",
    type=click.IntRange(0, MAX_RESAMPLES),
    default=0,
    is_flag=False,
    flag_value=1000,
    metavar="[N]",
    help="95% intervals from N resamples (1000 if N is left out).",
)
@json_option
def evaluate(predictions: str, as_json: bool, **named: Any) -> None:
    """Score predictions or a run, as the COCO scorer does.

    \b
    Examples:
      caption evaluate predictions.json --store videos.zarr --split test --bootstrap
      caption evaluate runs/first --store videos.zarr
    """
    result = caption.evaluate(predictions, **named)
    if as_json:
        echo_json(result)
        return
    metrics = [key for key, value in result.items() if isinstance(value, float)]
    if "per_clip" in result:
        _print_per_clip(result["per_clip"], metrics)
    rows = [_metric_row(result, metric) for metric in metrics]
    echo_table([list(row.values()) for row in rows], list(rows[0]))
    echo(_originality(result))


@click.command()
@click.argument("systems", nargs=-1, required=True, type=PATH, metavar="RUN|PREDICTIONS...")
@scoring_options
@click.option("--baseline", help="The one to compare the others with.  [default: the first]")
@click.option(
    "--human/--no-human",
    default=True,
    help="Also score the references against each other, and give the share of that gap that each closes.",
)
@click.option(
    "--bootstrap",
    type=click.IntRange(1, MAX_RESAMPLES),
    default=1000,
    metavar="N",
    help="How often to resample the clips, for the intervals.",
)
@table_options
def compare(systems: tuple[str, ...], table_format: str, as_json: bool, **named: Any) -> None:
    """Compare the scores of runs or files of predictions.

    It gives each one's gain over a baseline, and the p-value of a paired permutation test.

    \b
    Example:
      caption compare runs/first runs/second --store videos.zarr --format markdown
    """
    print_comparison(caption.compare(systems, **named), table_format, as_json)
