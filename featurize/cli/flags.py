"""Turn the library's arguments, where a message names them, into the flags of the command that is running.

The library writes "replace it with `overwrite=True`", and a command prints "replace it with --overwrite". This works on
a message's text, because messages are also logged, quoted within others, stored, and sent from workers.
"""

import ast
import contextlib
import re
import shlex
from collections.abc import Iterator

import click

QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
ARGUMENT = re.compile(rf"""`([a-z][\w.]*)=((?:{QUOTED}|[^`'"])*)`""")
SETTINGS_FLAG = "--set"

# Not click's current context: that has ended when an error is printed, and other threads, which log too, have none.
_running_options: list[click.Option] = []


@contextlib.contextmanager
def flags_of(command: click.Command | None) -> Iterator[None]:
    """Within this block, `with_flags` uses this command's options."""
    _running_options[:] = [param for param in command.params if isinstance(param, click.Option)] if command else []
    try:
        yield
    finally:
        _running_options.clear()


def with_flags(message: str) -> str:
    """The message, with a flag in the place of each argument that it names."""
    return ARGUMENT.sub(_as_flag, message)


def _as_flag(found: re.Match[str]) -> str:
    name, written = found.groups()
    flag = _flag_named(name)
    if not written:
        return f"{flag} {name}=VALUE" if flag == SETTINGS_FLAG else flag
    try:
        value = ast.literal_eval(written)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):  # part of a user's text
        return found[0]
    if flag == SETTINGS_FLAG:
        return " ".join(f"{flag} {shlex.quote(setting)}" for setting in _settings(name, value))
    if isinstance(value, bool):
        return flag if value else flag.replace("--", "--no-", 1)
    return " ".join(f"{flag} {shlex.quote(word)}" for word in _words(value))


def _flag_named(name: str) -> str:
    for option in _running_options:
        if option.name == name:
            return option.opts[0]
    usual = f"--{name.replace('_', '-')}"
    flags = [flag for option in _running_options for flag in option.opts]
    if usual in flags:
        return usual
    return SETTINGS_FLAG if SETTINGS_FLAG in flags else usual


def _words(value: object) -> list[str]:
    """What follows the flag, each time that it is given."""
    if isinstance(value, dict):
        return [f"{key}={'' if item is None else item}" for key, item in value.items()]
    if isinstance(value, list):
        return [str(item) for item in value]
    return [str(value)]


def _settings(name: str, value: object) -> list[str]:
    """`KEY=VALUE` for a setting, or for each one within a group. The values are YAML."""
    if isinstance(value, dict):
        return [setting for key, item in value.items() for setting in _settings(f"{name}.{key}", item)]
    if value is None:
        return [f"{name}=null"]
    return [f"{name}={str(value).lower() if isinstance(value, bool) else value}"]
