"""The `caption` command. It parses and prints; the work is done by the functions that `caption` exports."""

import click

from caption.cli.decoding import decode
from caption.cli.describing import describe
from caption.cli.explanation import explain
from caption.cli.scoring import compare, evaluate
from caption.cli.training import experiment, train
from featurize.cli.console import CONTEXT, Commands

COMMANDS = [describe, train, decode, evaluate, compare, explain, experiment]


@click.group(cls=Commands, context_settings=CONTEXT, commands=COMMANDS)
@click.version_option(package_name="featurize-caption")
def main() -> None:
    """Caption videos with a pretrained model, or learn captions from a store of features, and score them.

    \b
    Example:
      caption describe holiday.mp4
      caption train --store videos.zarr --out runs/first
      caption decode runs/first --video holiday.mp4
    """
