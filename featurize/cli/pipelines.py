"""The options that name a pipeline, and the commands `list`, `fetch` and `doctor`."""

import dataclasses
import os
from pathlib import Path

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
    pairs,
)
from featurize.files.cache import VARIABLE


def _set_cache(context: click.Context, option: click.Parameter, folder: str | None) -> None:
    if folder:
        os.environ[VARIABLE] = str(Path(folder).absolute())


pipeline_options = options(
    click.option("--pipeline", default="hori2017", metavar="NAME|FILE", help="What to compute; see `featurize list`."),
    click.option("--features", metavar="A,B", help="Only these features of the pipeline."),
    click.option("--weights", multiple=True, metavar="FEATURE=PATH", help="Read a feature's weights from here."),
    click.option(
        "--cache",
        type=PATH,
        expose_value=False,
        callback=_set_cache,
        help=f"The folder for weights.  [default: ${VARIABLE}, or ~/.cache/featurize]",
    ),
)


@click.command()
@pipeline_options
def fetch(pipeline: str, features: str | None, weights: tuple[str, ...]) -> None:
    """Download a pipeline's weights, for nodes without a network.

    \b
    Example:
      featurize fetch --pipeline light --cache weights
    """
    echo_table(
        featurize.fetch(featurize.load_pipeline(pipeline, pairs(weights, "--weights"), features=features)).items()
    )


@click.command("list")
@json_option
def list_(as_json: bool) -> None:
    """Show the pipelines, extractors and datasets.

    \b
    Example:
      featurize list
    """
    from featurize.diagnostics.catalogue import catalogue

    if as_json:
        return echo_json(catalogue())
    for title, entries in catalogue().items():
        echo(title.capitalize())
        echo_table((f"\N{BULLET} {name}", text) for name, text in entries.items())
    return None


@click.command()
@click.argument("video", type=PATH, required=False)
@pipeline_options
@device_option
@json_option
def doctor(
    video: str | None, pipeline: str, features: str | None, weights: tuple[str, ...], device: str, as_json: bool
) -> None:
    """Check the devices and a pipeline's weights, and show the classes that its networks see in VIDEO.

    \b
    Example:
      featurize doctor videos/dog.mp4 --pipeline light
    """
    findings = featurize.doctor(
        featurize.load_pipeline(pipeline, pairs(weights, "--weights"), features=features), video, device=device
    )
    if as_json:
        echo_json(list(map(dataclasses.asdict, findings)))
    else:
        for finding in findings:
            echo(f"{'ok    ' if finding.ok else 'FAILED'} {finding.subject}: {finding.detail}")
    if not all(finding.ok for finding in findings):
        raise SystemExit(1)
