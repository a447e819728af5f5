"""Print what an extraction or an import did."""

import dataclasses

import featurize
from featurize.cli.console import (
    echo,
    echo_json,
    format_size,
)
from featurize.errors import some


def print_summary(summary: "featurize.Summary", as_json: bool) -> None:
    if as_json:
        echo_json(dataclasses.asdict(summary))
    elif estimate := summary.estimate:
        free = "unknown" if estimate["free_bytes"] is None else format_size(estimate["free_bytes"])
        echo(f"{estimate['to_do']:,} clips to do, {summary.skipped:,} skipped, {summary.missing:,} missing")
        echo(f"{estimate['hours']:.2f} hours of video")
        echo(
            f"{summary.store} would grow by about {format_size(estimate['bytes'])} in {estimate['files']:,} files;"
            f" free space: {free}"
        )
    else:
        echo(
            f"{summary.done:,} done, {summary.skipped:,} skipped, {summary.missing:,} missing,"
            f" {summary.failed:,} failed: {summary.store}"
        )
        for label, ids in (("Missing", summary.missing_ids), ("Stored as partial", summary.partial_ids)):
            if ids:
                echo(f"{label}: {some(ids, 20)}")
        for name, count in summary.empty.items():
            echo(f"{name}: {count:,} clips have zero rows, for lack of a picture or of sound")
        for clip_id, cause in summary.failures.items():
            echo(f"Failed {clip_id}: {cause}")
    if summary.failed:
        raise SystemExit(1)
