"""The `caption` command. It parses and prints; the work is done by the functions that `caption` exports."""

import click

from caption.cli.decoding import decode
from caption.cli.explanation import explain
from caption.cli.scoring import compare, evaluate
from caption.cli.training import experiment, train
from featurize.for_caption import CONTEXT, Commands


@click.group(cls=Commands, context_settings=CONTEXT, commands=[train, decode, evaluate, compare, explain, experiment])
@click.version_option(package_name="featurize-caption")
def main() -> None:
    """Learn captions from a store of features, write them, and score them.

    \b
    Example:
      caption train --store videos.zarr --out runs/first
      caption decode runs/first --video holiday.mp4
    """
