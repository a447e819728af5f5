"""Print what an extraction or an import did."""

import dataclasses

from featurize.cli.console import echo, echo_json, format_size
from featurize.cli.flags import with_flags
from featurize.engines.interface import ENGINE_NAMES
from featurize.errors import counted, some
from featurize.extraction.summary import EngineFacts, Estimate, Summary

LISTED_IDS = 20


def print_summary(summary: Summary, as_json: bool) -> None:
    """Ends the command with status 1 where a clip failed."""
    if as_json:
        echo_json(dataclasses.asdict(summary))
    elif summary.estimate:
        _print_estimate(summary, summary.estimate)
    else:
        _print_result(summary)
    if summary.failed:
        raise SystemExit(1)


def _print_estimate(summary: Summary, estimate: Estimate) -> None:
    free = "unknown" if estimate["free_bytes"] is None else format_size(estimate["free_bytes"])
    to_do = counted(estimate["to_do"], "clip")
    echo(f"{to_do} to do, {summary.skipped:,} already in the store, {summary.missing:,} missing")
    echo(f"{_format_duration(estimate['hours'])} of video")
    growth = f"{format_size(estimate['bytes'])} in {counted(estimate['files'], 'file')}"
    echo(f"{summary.store} would grow by about {growth}; free space: {free}")


def _format_duration(hours: float) -> str:
    if hours >= 1:
        return f"{hours:,.1f} hours"
    minutes = 60 * hours
    return f"{minutes:.1f} minutes" if minutes >= 1 else f"{60 * minutes:.1f} seconds"


def _print_result(summary: Summary) -> None:
    echo(
        f"{summary.done:,} done, {summary.skipped:,} already in the store, {summary.missing:,} missing,"
        f" {summary.failed:,} failed: {summary.store}"
    )
    for name, uses in summary.engines.items():
        for use in uses:
            if use["engine"] in ENGINE_NAMES:
                echo(f"{name}: {_describe_engine(use)}")
    for name, count in summary.empty.items():
        echo(f"{name}: empty for {counted(count, 'clip')} without the picture or sound that it needs")
    for name, count in summary.untreated.items():
        echo(
            f"{name}: {counted(count, 'HDR or interlaced clip')} left untreated, like the rest of this feature."
            f" To treat them, add --recompute {name} --tone-map --deinterlace."
        )
    if summary.missing_ids:
        echo(f"Missing: {some(summary.missing_ids, LISTED_IDS)}")
    for clip_id, cause in summary.damage.items():
        echo(f"Stored as partial {clip_id}: {with_flags(cause)}")
    for clip_id, cause in summary.failures.items():
        echo(f"Failed {clip_id}: {with_flags(cause)}")


def _describe_engine(use: EngineFacts) -> str:
    text = f"ran on {ENGINE_NAMES[use['engine']]} ({use['device']}, {use['precision']})"
    return f"{text}: {with_flags(use['reason'])}" if use["reason"] else text
