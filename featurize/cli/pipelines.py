"""The options that name a pipeline, and the commands `list`, `fetch` and `doctor`."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import click

import featurize
from featurize.cli.computing import options_of
from featurize.cli.console import (
    PATH,
    echo,
    echo_json,
    echo_table,
    json_option,
    options,
    pairs,
)
from featurize.cli.flags import with_flags
from featurize.files.cache import VARIABLE


def _set_cache(context: click.Context, option: click.Parameter, folder: str | None) -> None:
    """Through the environment, so that workers started from here use it too."""
    if folder:
        os.environ[VARIABLE] = str(Path(folder).absolute())
    if folder and context.command is fetch:  # so that the folder is whole when it is carried to another machine
        os.environ["HF_HUB_CACHE"] = str(Path(folder).absolute() / "huggingface")


pipeline_options = options(
    click.option("--pipeline", metavar="NAME|FILE", help="What to compute; see `featurize list`.  [default: hori2017]"),
    click.option(
        "--model", metavar="NAME|FOLDER", help="One model of timm or the Hugging Face Hub, in place of a pipeline."
    ),
    click.option("--features", metavar="A,B", help="Only these features of the pipeline."),
    click.option("--weights", multiple=True, metavar="FEATURE=PATH", help="Read a feature's weights from here."),
    click.option(
        "--cache",
        type=PATH,
        expose_value=False,
        callback=_set_cache,
        help="The folder for weights and compiled networks."
        f"  [default: ${VARIABLE}, or on Linux ~/.cache/featurize, and the Hub's cache for its models]",
    ),
)


@click.command()
@pipeline_options
def fetch(pipeline: str | None, model: str | None, features: str | None, weights: tuple[str, ...]) -> None:
    """Download a pipeline's weights, for nodes without a network.

    \b
    Example:
      featurize fetch --pipeline light --cache weights
    """
    extractors = featurize.load_pipeline(pipeline, pairs(weights, "--weights"), features=features, model=model)
    echo_table(featurize.fetch(extractors).items())


@click.command("list")
@json_option
def list_(as_json: bool) -> None:
    """Show the pipelines, extractors and datasets.

    \b
    Example:
      featurize list
    """
    from featurize.diagnostics.catalogue import catalogue

    sections: dict[str, Any] = dict(catalogue())
    if as_json:
        echo_json(sections)
        return
    for title, entries in sections.items():
        echo(title.capitalize())
        echo_table((f"\N{BULLET} {name}", text) for name, text in entries.items())


@click.command()
@click.argument("video", type=PATH, required=False)
@pipeline_options
@options_of("device", "precision", "engine")
@json_option
def doctor(
    video: str | None,
    pipeline: str | None,
    model: str | None,
    features: str | None,
    weights: tuple[str, ...],
    as_json: bool,
    **compute: Any,
) -> None:
    """Check that a pipeline works on this machine.

    It checks the devices and the weights, and shows the classes that the networks see in VIDEO.

    \b
    Example:
      featurize doctor videos/dog.mp4 --pipeline light
    """
    extractors = featurize.load_pipeline(pipeline, pairs(weights, "--weights"), features=features, model=model)
    findings = featurize.doctor(extractors, video, **compute)
    if as_json:
        echo_json([dataclasses.asdict(finding) for finding in findings])
    else:
        for finding in findings:
            verdict = "ok" if finding.ok else "FAILED"
            echo(f"{verdict:6} {finding.subject}: {with_flags(finding.detail)}")
    if not all(finding.ok for finding in findings):
        raise SystemExit(1)
