"""What both commands do around their work: log to standard error, and end with the right status."""

import json
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import click

from featurize.errors import Error

Command = Callable[..., Any]
CONTEXT = {"help_option_names": ["-h", "--help"], "max_content_width": 110, "show_default": True}
PATH = click.Path()
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
device_option = click.option(
    "--device",
    type=click.Choice(["auto", "cpu", "cuda"]),
    default="auto",
    help="auto takes CUDA where there is one.",
)


def options(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Several options as one decorator."""

    def apply(command: Command) -> Command:
        for option in reversed(decorators):
            command = option(command)
        return command

    return apply


class _Stopped(KeyboardInterrupt):
    """SIGTERM, which unwinds as Ctrl-C does."""


def _stop(number: int, frame: object) -> None:
    raise _Stopped


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(printable("Warning: " * (record.levelno >= logging.WARNING) + record.getMessage()), err=True)


def printable(text: str) -> str:
    """File names and captions must not steer the terminal."""
    return "".join(
        c if c.isprintable() or c in "\n\t" or (c.isspace() and c > "\xa0") else ascii(c)[1:-1] for c in text
    )


class Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        for package in ("featurize", "caption"):
            logger = logging.getLogger(package)
            logger.handlers, logger.propagate = [_Handler()], False
            logger.setLevel(logging.INFO)
        before = signal.signal(signal.SIGTERM, _stop)
        try:
            return super().invoke(context)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise SystemExit(141) from None
        except (Error, OSError) as error:
            click.echo(printable(f"Error: {error}"), err=True)
            raise SystemExit(2) from error
        except KeyboardInterrupt as stop:
            click.echo("Stopped. What was finished is kept; the same command goes on from there.", err=True)
            raise SystemExit(143 if isinstance(stop, _Stopped) else 130) from stop
        finally:
            signal.signal(signal.SIGTERM, before)


def echo(text: str, err: bool = False) -> None:
    click.echo(printable(text), err=err)


def echo_json(data: Any) -> None:
    click.echo(json.dumps(data))


def echo_table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> None:
    from tabulate import tabulate

    echo(tabulate(rows, header, "simple" if header else "plain", disable_numparse=True))


def format_size(size: float) -> str:
    """A number of bytes as people write it: 512 B, or 1.5 MB."""
    if size < 1000:
        return f"{size:.0f} B"
    for unit in ("kB", "MB", "GB"):
        size /= 1000
        if size < 1000:
            return f"{size:.1f} {unit}"
    return f"{size / 1000:.1f} TB"


def pairs(values: Iterable[str], option: str) -> dict[str, str]:
    """Repeated `KEY=VALUE` options."""
    split = [value.partition("=") for value in values]
    if wrong := [key for key, sign, _ in split if not (key and sign)]:
        raise click.BadParameter(f"{wrong[0]!r} is not of the form NAME=VALUE.", param_hint=option)
    return {key: value for key, _, value in split}
