"""`caption explain`."""

import itertools
from typing import TYPE_CHECKING, Any

import click

import caption
from caption.cli.options import PATH, given, split_option, weights_option
from featurize.cli.console import device_option, echo, echo_json, echo_table, json_option, overwrite_option

if TYPE_CHECKING:
    from caption.explanation.results import ClipAttention, StepAttention, WordAttention, WordWeight


def _word_row(entry: "WordAttention") -> list[str]:
    row = [entry["word"]]
    row += [f"{name} {weight:.2f}" for name, weight in entry.get("modality", {}).items()]
    peak_seconds = entry.get("peak_seconds", {})
    for name, weights in entry.get("time", {}).items():
        if name in peak_seconds:
            row.append(f"{name} at {peak_seconds[name]:.1f} s")
        elif weights:
            row.append(f"{name} at row {weights.index(max(weights)) + 1} of {len(weights)}")
    return row


def _step_rows(fta: "StepAttention") -> list[list[str]]:
    if fta["times"] is None:
        places = [f"step {number}" for number in range(1, len(fta["weights"]) + 1)]
    else:
        places = [f"{start:.1f} to {end:.1f} s" for start, end in fta["times"]]
    return [["FTA", place, f"{weight:.3f}"] for place, weight in zip(places, fta["weights"])]


def _print_clip(clip: "ClipAttention") -> None:
    echo(f"{clip['id']}: {clip['caption']}")
    if clip["retrieved_from"]:
        echo(f"Retrieved: this is a caption of the training clip {clip['retrieved_from']}.\n")
        return
    rows = _step_rows(clip["fta"]) if clip["fta"] else [_word_row(entry) for entry in clip["words"]]
    echo_table([row for row in rows if len(row) > 1])
    echo("")


def _print_words(words_by_modality: "dict[str, list[WordWeight]]") -> None:
    columns = []
    for entries in words_by_modality.values():
        columns.append([f"{entry['word']} {entry['weight']:.3f}" for entry in entries])
    if len(columns) == 1:
        echo(f"The model's only modality is {next(iter(words_by_modality))}, so every word draws on it alone.")
    elif columns:
        echo("Words with the highest mean weight on each modality:")
        echo_table(itertools.zip_longest(*columns, fillvalue=""), list(words_by_modality))


@click.command()
@click.argument("run", type=PATH)
@click.option("--store", type=PATH, required=True, help="The store that holds the clips' features.")
@split_option
@click.option("--clip", "ids", multiple=True, metavar="ID", help="Only this clip.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Only the first N clips.")
@click.option("--min-count", default=3, help="A word must be written this often to enter the table of words.")
@click.option("--top", type=click.IntRange(1), default=30, help="Words for each modality in that table.")
@click.option("--html", type=PATH, help="Write a web page with the frames, captions and attention.")
@overwrite_option
@weights_option
@device_option
@json_option
def explain(ids: tuple[str, ...], html: str | None, overwrite: bool, as_json: bool, **named: Any) -> None:
    """Show which moments and modalities each word draws on.

    \b
    Example:
      caption explain runs/first --store videos.zarr --html report.html
    """
    if html:
        from caption.explanation.report import report_output  # `caption --help` need not wait for its imports

        report_output(html, named["run"], named["store"], overwrite)
    explanation = caption.explain(ids=ids or None, **given(**named))
    if html:
        caption.write_report(explanation, html, overwrite=overwrite)
        echo(f"Wrote {click.format_filename(html)}", err=True)
    if as_json:
        echo_json(explanation)
        return
    if not html:
        for clip in explanation["clips"]:
            _print_clip(clip)
    _print_words(explanation["words_by_modality"])
