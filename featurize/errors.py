"""The errors that a user can mend. Both commands print them without a traceback."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType

from featurize.redaction import hide_secrets


class Error(Exception):
    """Base of every error that names its cause and needs no traceback. Its URLs are shown without secrets."""

    def __str__(self) -> str:
        return hide_secrets(super().__str__())


class InputError(Error):
    """A file, setting or argument is wrong."""


class ClipError(Error):
    """One clip cannot be read. Other clips are not affected."""


class DamagedError(Error):
    """Stored bytes do not match their checksum."""


class StorageError(Error):
    """The store cannot be reached or written: every clip would fail, so the run stops."""


def argument(name: str, value: object = ...) -> str:
    """One of the library's arguments, as a message names it: "`fps=`", or with a value "`recompute=['vgg16']`".

    The commands print these as flags. So the value must be a literal: a text, a number, or a list or dict of them.
    """
    return f"`{name}=`" if value is ... else f"`{name}={value!r}`"


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is none of the known ones, with the nearest of them."""
    choices = sorted(known)
    close = difflib.get_close_matches(name.lower(), choices, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices) or '(none)'}.")


def some(names: Iterable[object], most: int = 5) -> str:
    """The first few names, and how many more there are."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """A number with its noun: "1 clip", or "1,200 clips"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {plural or noun + 's'}"


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that one of the project's extras brings. Raises InputError with the command to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f'This needs the {extra} extra ({error}). In the project\'s folder, run: pip install ".[{extra}]"'
        ) from error


def first_line(error: BaseException) -> str:
    """The start of a library's message, to quote within one of ours."""
    return hide_secrets(str(error)).strip().partition("\n")[0].partition(". ")[0].rstrip(".") or type(error).__name__


def error_message(error: BaseException) -> str:
    """Any error as one line for a user."""
    if isinstance(error, Error):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return hide_secrets(f"{error.strerror}: {error.filename}" if error.filename else error.strerror)
    return hide_secrets(f"{type(error).__name__}: {error}")
