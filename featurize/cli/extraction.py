"""The command `extract`."""

import dataclasses
import math
import re
from typing import Any

import click

import featurize
from featurize.cli.clips import source_options, take_source
from featurize.cli.console import PATH, Decorator, json_option, options, pairs
from featurize.cli.pipelines import pipeline_options
from featurize.cli.summary import print_summary
from featurize.extraction.options import MODEL_ARGUMENTS, ExtractOptions


def _parse_shard(context: click.Context, option: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    numbers = re.fullmatch(r"(\d+)/(\d+)", text)
    if not numbers:
        raise click.BadParameter("write it as I/N, such as 0/8.")
    return int(numbers[1]), int(numbers[2])


def _parse_allowance(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    if text is None or text == "100%":
        return None
    if not re.fullmatch(r"\d+|0?\.\d+|\d\d?(\.\d+)?%", text):
        raise click.BadParameter("write a count such as 20, or a share such as 15%.")
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)


PARSERS = {"shard": _parse_shard, "max_missing": _parse_allowance}


def _flag_for(option: dataclasses.Field[Any]) -> Decorator:
    """The command line's form of one of the ExtractOptions."""
    declared = option.metadata["declaration"]
    form: dict[str, Any] = {"default": option.default}
    if option.name in PARSERS:
        form["callback"] = PARSERS[option.name]
    elif declared.choices:
        form["type"] = click.Choice(declared.choices)
    elif declared.least is not None:
        number_range = click.IntRange if declared.whole else click.FloatRange
        form["type"] = number_range(declared.least, declared.most if math.isfinite(declared.most) else None)
    elif option.default is False:
        form = {"is_flag": True}
    elif option.default == ():
        form = {"multiple": True}
    return click.option(f"--{option.name.replace('_', '-')}", metavar=declared.metavar, help=declared.help, **form)


extract_options = options(*map(_flag_for, dataclasses.fields(ExtractOptions)))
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
)


@click.command()
@source_options
@pipeline_options
@model_settings
@click.option(
    "--out", type=PATH, help="The store: a folder or an s3:// URL.  [default: DATASET.zarr, or features.zarr]"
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
    paths: tuple[str, ...],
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
    """
    source = take_source(named)
    model = {name: named.pop(name) for name in MODEL_ARGUMENTS}
    extractors = featurize.load_pipeline(pipeline, pairs(weights, "--weights"), features=features, **model)
    treatments = {"tone_map": tone_map, "deinterlace": deinterlace}
    chosen = {key: value for key, value in treatments.items() if value is not None}
    extractors = {name: extractor.model_copy(update=chosen) for name, extractor in extractors.items()}
    out = out or f"{(source['dataset'] or 'features').lower()}.zarr"
    clips = featurize.find_clips(*paths, store=out, **source)
    print_summary(featurize.extract(clips, out, extractors, **named), as_json)
