"""The options of every command that computes: workers, devices and clusters. They are made from `ExtractOptions`."""

import dataclasses
import math
import re
from typing import Any

import click

from featurize.cli.console import Decorator, options
from featurize.extraction.options import ExtractOptions

DECLARED = {option.name: option for option in dataclasses.fields(ExtractOptions)}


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


def options_of(*names: str) -> Decorator:
    """The flags of these options of `featurize.extract`. A command gets each as a keyword of the same name."""
    return options(*(_flag_for(DECLARED[name]) for name in names))


def changed_options(options: dict[str, Any]) -> dict[str, Any]:
    """Those of a command's values for these options that are not the default."""
    return {name: value for name, value in options.items() if value != DECLARED[name].default}


compute_options = options_of("workers", "device", "precision", "engine", "scheduler", "cluster", "timeout", "decoders")
extract_options = options_of(*DECLARED)
