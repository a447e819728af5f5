"""The command `extract`."""

from typing import Any

import click

import featurize
from featurize.cli.computing import extract_options
from featurize.cli.console import PATH, json_option, options, pairs
from featurize.cli.pipelines import pipeline_options
from featurize.cli.sources import ClipSource, clip_options
from featurize.cli.summary import print_summary
from featurize.extraction.options import MODEL_ARGUMENTS

model_settings = options(
    click.option(
        "--fps", type=float, metavar="N", help="With --model: frames a second.  [default: 1 for an image model]"
    ),
    click.option("--count", type=int, metavar="N", help="With --model: so many frames or windows from each clip."),
    click.option("--layer", multiple=True, metavar="NAME", help="With --model: an inner layer. May be repeated."),
    click.option("--pool", type=click.Choice(["mean", "none"]), help="With --model: none keeps the map or the tokens."),
    click.option("--window", type=int, metavar="N", help="With a video --model: the frames that it sees at once."),
    click.option("--stride", type=int, metavar="N", help="With a video --model: take every N-th frame."),
    click.option("--hop", type=int, metavar="N", help="With a video --model: frames from one window to the next."),
    click.option("--crops", type=int, metavar="5|10", help="With --model: so many crops, as an axis of each row."),
    click.option(
        "--last-window",
        type=click.Choice(["pad", "drop"]),
        help="With a video --model: what to do with a last short window.  [default: pad]",
    ),
)


@click.command()
@clip_options
@pipeline_options
@model_settings
@click.option(
    "--out", type=PATH, help="The store: a folder or an s3:// URL.  [default: STORE, DATASET.zarr or features.zarr]"
)
@extract_options
@click.option(
    "--tone-map/--no-tone-map",
    default=None,
    help="Convert HDR video to ordinary colours.  [default: yes, or as the store's feature was begun]",
)
@click.option(
    "--deinterlace/--no-deinterlace",
    default=None,
    help="Deinterlace interlaced video.  [default: yes, or as the store's feature was begun]",
)
@json_option
def extract(
    source: ClipSource,
    pipeline: str | None,
    features: str | None,
    weights: tuple[str, ...],
    out: str | None,
    tone_map: bool | None,
    deinterlace: bool | None,
    as_json: bool,
    **named: Any,
) -> None:
    """Compute features of videos, and keep them in a store.

    It computes only what the store lacks. Safe to kill, and to run again.

    \b
    Examples:
      featurize extract --dataset msrvtt --root data/msrvtt
      featurize extract videos/ --captions captions.csv --pipeline light --out videos.zarr
      featurize extract videos/ --model facebook/dinov2-small --fps 2
      featurize extract videos.zarr --where "duration > 60" --pipeline transcript
    """
    from featurize.store.store import Store

    model = {name: named.pop(name) for name in MODEL_ARGUMENTS}
    extractors = featurize.load_pipeline(pipeline, pairs(weights, "--weights"), features=features, **model)
    video_filters = {"tone_map": tone_map, "deinterlace": deinterlace}
    chosen = {key: value for key, value in video_filters.items() if value is not None}
    extractors = {name: extractor.model_copy(update=chosen) for name, extractor in extractors.items()}
    out = out or _default_store(source)
    clips = source.clip_list(Store(out, saves_catalogue=not named["dry_run"]))
    print_summary(featurize.extract(clips, out, extractors, **named), as_json)


def _default_store(source: ClipSource) -> str:
    if source.store and source.per != "shot":
        return source.store
    return f"{(source.dataset or 'features').lower()}.zarr"
