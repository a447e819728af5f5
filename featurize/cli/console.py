"""What both commands do around their work: print, log to standard error, and end with the right status."""

import atexit
import gc
import json
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import click

from featurize.cli.flags import flags_of, with_flags
from featurize.engines.devices import DEVICES
from featurize.errors import Error
from featurize.redaction import hide_secrets

Command = Callable[..., Any]
OBJECTS_BETWEEN_COLLECTIONS = 20_000
Decorator = Callable[[Command], Command]
CONTEXT = {"help_option_names": ["-h", "--help"], "max_content_width": 110, "show_default": True}
PATH = click.Path()
BAD_INPUT_STATUS = 2
SIGNAL_STATUS = 128  # a shell adds the signal's number to this
BROKEN_PIPE_STATUS = 141
JOINERS = "\u200c\u200d"  # invisible, and part of Persian and Indic words

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Replace a file that is not an earlier output. An input is never replaced."
)
device_option = click.option(
    "--device",
    type=click.Choice(DEVICES),
    default="auto",
    help="auto takes a GPU where one works.",
)


def options(*decorators: Decorator) -> Decorator:
    """Several options as one decorator."""

    def apply(command: Command) -> Command:
        for option in reversed(decorators):
            command = option(command)
        return command

    return apply


def pairs(values: Iterable[str], option: str) -> dict[str, str]:
    """Repeated `KEY=VALUE` options."""
    found = {}
    for text in values:
        key, equals, value = text.partition("=")
        if not (key and equals):
            raise click.BadParameter(f"{text!r} is not of the form NAME=VALUE.", param_hint=option)
        found[key] = value
    return found


def _skip_last_collection() -> None:
    """Not with Triton, which PyTorch may import: from 3.9 on it lists each of its uncollected objects as a leak."""
    if "triton" not in sys.modules:
        gc.freeze()


class Commands(click.Group):
    """Prints the errors that a user can mend without a traceback, and treats SIGTERM as it does Ctrl-C."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """As a program. Collecting PyTorch's objects would take a second, while importing it and at the end."""
        gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(_skip_last_collection)
        return super().__call__(*arguments, **options)

    def resolve_command(self, context: click.Context, arguments: list[str]) -> Any:
        name, command, rest = super().resolve_command(context, arguments)
        context.with_resource(flags_of(command))
        return name, command, rest

    def invoke(self, context: click.Context) -> Any:
        _log_to_standard_error()
        earlier_handler = signal.signal(signal.SIGTERM, _raise_terminated)
        try:
            return super().invoke(context)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise SystemExit(BROKEN_PIPE_STATUS) from None
        except click.ClickException as error:
            error.message = hide_secrets(error.message)  # type: ignore[misc]
            raise
        except (Error, OSError) as error:
            echo(f"Error: {error}", err=True)
            raise SystemExit(BAD_INPUT_STATUS) from error
        except KeyboardInterrupt as stop:
            echo("Stopped. What was finished is kept; the same command goes on from there.", err=True)
            cause = signal.SIGTERM if isinstance(stop, _Terminated) else signal.SIGINT
            raise SystemExit(SIGNAL_STATUS + cause) from stop
        finally:
            signal.signal(signal.SIGTERM, earlier_handler)


class _Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds as Ctrl-C does."""


def _raise_terminated(number: int, frame: object) -> None:
    raise _Terminated


class _StandardErrorHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        echo(prefix + record.getMessage(), err=True)


def _log_to_standard_error() -> None:
    for package in ("featurize", "caption"):
        logger = logging.getLogger(package)
        logger.handlers = [_StandardErrorHandler()]
        logger.propagate = False
        logger.setLevel(logging.INFO)


def printable(text: str) -> str:
    """With control characters written as escapes, because file names and captions must not steer the terminal."""
    return "".join(character if _is_harmless(character) else ascii(character)[1:-1] for character in text)


def _is_harmless(character: str) -> bool:
    is_wide_space = character.isspace() and character > "\xa0"
    return character.isprintable() or character in "\n\t" or character in JOINERS or is_wide_space


def echo(text: str, err: bool = False) -> None:
    """Messages, which go to standard error, name flags and show no URL's secret."""
    click.echo(printable(with_flags(hide_secrets(text)) if err else text), err=err)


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
