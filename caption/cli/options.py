"""The options that several commands share."""

from typing import Any

import click

from featurize import InputError
from featurize.cli.console import json_option, options, pairs
from featurize.files.documents import parse_yaml

PATH = click.Path()
set_option = click.option(
    "--set",
    "changes",
    multiple=True,
    metavar="KEY=VALUE",
    help="Change a setting; docs/settings.md lists them. May be repeated.",
)
split_option = click.option(
    "--split", metavar="NAME", help="train, val, test or all.  [default: test, or all for a store without captions]"
)
weights_option = click.option(
    "--weights",
    multiple=True,
    metavar="FEATURE=PATH",
    callback=lambda context, option, values: pairs(values, "--weights"),
    help="Where the weights of a run's feature are, if they have moved.",
)
meteor_option = click.option(
    "--meteor/--no-meteor",
    default=None,
    help="Also score METEOR.  [default: where Java and the meteor extra are installed]",
)
segmented_option = click.option(
    "--segmented",
    is_flag=True,
    help="The captions have spaces between their words: do not split Chinese, Japanese or Thai into characters.",
)
ids_option = click.option("--ids", type=PATH, help="Score only the clips in this file, one id on each line.")
table_options = options(
    click.option(
        "--format",
        "table_format",
        type=click.Choice(["terminal", "markdown", "latex", "csv"]),
        default="terminal",
        help="How to print the table.",
    ),
    json_option,
)


def given(**named: Any) -> dict[str, Any]:
    """The options that have a value. A library call has its own defaults for the others."""
    return {key: value for key, value in named.items() if value is not None}


def parse_changes(changes: tuple[str, ...], not_settings: dict[str, str]) -> dict[str, Any]:
    """The values of `--set`. `not_settings` maps each key that is an option of its own to the way to give it."""
    parsed = {}
    for key, text in pairs(changes, "--set").items():
        if usage := not_settings.get(key.partition(".")[0]):
            raise InputError(f"--set {key}: that is no setting. Give it as {usage}.")
        parsed[key] = parse_yaml(text, f"--set {key}")
    return parsed
