"""The commands that compare a store's clips: `search` and `duplicates`."""

import logging
import os

import click

import featurize
from featurize.cli.console import (
    PATH,
    device_option,
    echo,
    echo_json,
    echo_table,
    json_option,
    options,
    overwrite_option,
    pairs,
)
from featurize.cli.sources import ClipSource, subset_options, where_option
from featurize.errors import counted
from featurize.redaction import without_secrets

log = logging.getLogger(__name__)
feature_options = options(
    click.option("--feature", "features", multiple=True, metavar="NAME", help="Use this feature. May be repeated."),
    click.option(
        "--text-model",
        "text_models",
        multiple=True,
        metavar="FEATURE=NAME",
        help="The SigLIP, CLIP or X-CLIP model behind an imported feature, on the Hugging Face Hub or in a folder.",
    ),
)


@click.command()
@click.argument("store", type=PATH)
@click.argument("words", nargs=-1, metavar="[TEXT]")
@click.option("--like", metavar="FILE", help="Search by a picture, a video, or the id of a clip in the store.")
@click.option("--queries", type=PATH, metavar="FILE", help="Search for each line of this file.")
@feature_options
@click.option("--top", type=click.IntRange(1), default=10, metavar="N", help="How many moments to give.")
@click.option("--per-video", type=click.IntRange(1), default=1, metavar="N", help="How many of them one clip may have.")
@where_option
@click.option(
    "--per", type=click.Choice(["clip", "shot"]), help="What --where is about.  [default: shot, if the store has shots]"
)
@click.option("--out", type=PATH, metavar="MANIFEST", help="Also write the moments as a manifest, for cut or describe.")
@click.option("--html", type=PATH, metavar="FILE", help="Also write a page, with frames of each moment.")
@overwrite_option
@device_option
@json_option
def search(
    store: str,
    words: tuple[str, ...],
    like: str | None,
    queries: str | None,
    features: tuple[str, ...],
    text_models: tuple[str, ...],
    top: int,
    per_video: int,
    where: str | None,
    per: str | None,
    out: str | None,
    html: str | None,
    overwrite: bool,
    device: str,
    as_json: bool,
) -> None:
    """Find moments by a sentence or an example.

    A sentence finds what is seen and what is said. A moment is a whole shot, if the store has shots.

    \b
    Examples:
      featurize search videos.zarr "a dog on a skateboard" --html dogs.html
      featurize search videos.zarr "power cut" --per-video 3 --where "duration > 2" --out hits.jsonl
      featurize search videos.zarr --like still.jpg --top 3
    """
    from featurize.diagnostics.pages import page_output
    from featurize.retrieval.hits import manifest_lines
    from featurize.retrieval.searcher import hits_output, read_queries

    if [bool(words), like is not None, queries is not None].count(True) != 1:
        raise click.UsageError("Give one of TEXT, --like FILE and --queries FILE.")
    if len(words) == 1 and os.path.isfile(words[0]):  # noqa: PTH113 (pathlib raises for a query that is too long)
        log.warning("%s is searched for as words. To search by that file, put --like or --queries before it.", words[0])
    models = pairs(text_models, "--text-model")
    searcher = featurize.Searcher(store, features=",".join(features) or None, text_models=models, device=device)
    inputs = [like, queries, *models.values()]
    if html:
        page_output(searcher.snapshot.store, html, overwrite).protect([*inputs, out])
    if out:
        manifest = hits_output(searcher.snapshot.store, out, overwrite)
        manifest.protect(inputs)
    if like is not None:
        titles = [f"Like {without_secrets(like)}"]
        results = [searcher.like(like, top, per_video=per_video, where=where, per=per)]
    else:
        titles = [" ".join(words)] if queries is None else read_queries(queries)
        results = searcher.search_each(titles, top, per_video=per_video, where=where, per=per)
    if html:
        featurize.write_search_page(store, dict(zip(titles, results)), html, overwrite=overwrite)
    if out:
        manifest.write_clips(*manifest_lines(dict(zip(titles, results))))

    if as_json:
        lists = [[hit.as_json() for hit in hits] for hits in results]
        echo_json(lists[0] if queries is None else lists)
    elif queries is None:
        _print_hits(results[0])
    else:
        for title, hits in zip(titles, results):
            echo(title)
            _print_hits(hits)
            echo("")


def _print_hits(hits: "list[featurize.Hit]") -> None:
    """A column that would say the same of every hit is left out."""
    from featurize.diagnostics.search_page import clock_time, start_and_end

    if not hits:
        echo("No clip matches.")
        return
    header = ["Clip", "Score", "Start", "End"]
    rows = [[hit.id, f"{hit.score:.2f}", *start_and_end(hit)] for hit in hits]
    columns = {}
    if any(hit.video_start not in (None, hit.start) for hit in hits):
        columns["In the video"] = ["-" if hit.video_start is None else clock_time(hit.video_start) for hit in hits]
    if any(hit.text for hit in hits):
        columns["Why"] = [", ".join(reason.kind for reason in hit.why) for hit in hits]
        columns["Text"] = [" ".join((hit.text or "").split()) for hit in hits]
    echo_table([[*row, *more] for row, *more in zip(rows, *columns.values())], [*header, *columns])


@click.command()
@click.argument("store", type=PATH)
@click.option("--feature", metavar="NAME", help="Propose pairs by this picture feature.")
@subset_options
@click.option(
    "--out", type=PATH, metavar="MANIFEST", help="Write a manifest of all clips, with the best of each group."
)
@overwrite_option
@json_option
def duplicates(
    store: str, source: ClipSource, feature: str | None, out: str | None, overwrite: bool, as_json: bool
) -> None:
    """Group the clips that show the same footage.

    A copy may have been re-encoded, resized, trimmed, cropped, or given bars or a logo.

    \b
    Example:
      featurize duplicates videos.zarr --out unique.jsonl
    """
    groups = featurize.find_duplicates(store, feature=feature, out=out, overwrite=overwrite, **source.subset())
    if as_json:
        echo_json([group.ids for group in groups])
    elif groups:
        rows = [[", ".join(group.ids), ", ".join(group.splits) or "-", group.keep] for group in groups]
        echo_table(rows, ["Clips", "Splits", "Keep"])
        copies = sum(len(group.ids) - 1 for group in groups)
        echo(f"{counted(len(groups), 'group')}, with {counted(copies, 'redundant clip')}.")
    else:
        echo("There are no duplicates.")
