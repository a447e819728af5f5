"""Find the examples in the docs, run them, and compare what they print with what the docs show.

The word after a block's language says what to do with it:

- none: run it;
- `fails`: run it, and expect the exit status 1 of our commands;
- `models`: it needs a large model or the research data, so run it only with the tests of large models;
- `norun`: it needs a full dataset, a GPU, a cluster or files that cannot be had, so only its options are checked;
- `file=NAME`: write it to that file.

A `text` block right after an example is its output. Numbers and the widths of columns may differ, and a line of
three dots stands for any lines. With `text varies` a model chooses the words, so only the form is compared: the
lines, and in each its label, keys, brackets and times.
"""

import contextlib
import io
import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import yaml
from making import run

from caption.cli import main as caption_main
from featurize.cli import main as featurize_main

ROOT = Path(__file__).parents[1]
MAINS = {"featurize": featurize_main, "caption": caption_main}
EXAMPLE = re.compile(
    r"^```(?P<language>\w+) ?(?P<mark>[^\n]*)\n(?P<source>.*?)^```\n"
    r"(?:\n```text ?(?P<output_mark>[^\n]*)\n(?P<output>.*?)^```\n)?",
    re.MULTILINE | re.DOTALL,
)
SHOWN_FOLDER = "/home/me"
ANY_LINES = "..."
# These depend on the processor, or on what the cache holds.
UNSTABLE_LINE = re.compile(
    r"Downloading |\S+ needs a download |Embedding |Indexing |Compiling |Preparing |"
    r"\S+: ran (on|in) |[\d,]+ of [\d,]+ clips?(, |$)"
)
CHOSEN_ENGINE = re.compile(r"(?<=; runs on ).*")
# What is left of a line's form once each of its numbers is 0.
FORM = re.compile(
    r"""
    ^[\w /]+:(?=\ )     # a label, such as "Epoch 0:"
    | ^Wrote\ .*
    | "\w+":            # a key of JSON
    | [][{}]
    | 0(?::0)+          # a time
    | ^\w+(?:,\w+)+$    # the header of a CSV file
    | ^-(?:\ -)*$       # the rule under a table's header, with a dash for each column
    """,
    re.VERBOSE,
)


@dataclass(frozen=True)
class Example:
    language: str
    mark: str
    source: str
    output_mark: str | None
    output: str | None


def pages():
    """In the order of the site, and then the README."""
    names = []
    for entry in yaml.safe_load((ROOT / "mkdocs.yml").read_text())["nav"]:
        names += [entry] if isinstance(entry, str) else next(iter(entry.values()))
    return [*(ROOT / "docs" / name for name in names), ROOT / "README.md"]


def examples_of(page):
    return [Example(**match.groupdict()) for match in EXAMPLE.finditer(page.read_text("utf-8"))]


def command_lines(source):
    lines = [shlex.split(line, comments=True) for line in source.replace("\\\n", " ").splitlines()]
    return list(filter(None, lines))


def our_commands(source):
    return [words for words in command_lines(source) if words[0] in MAINS]


def parse(program, name, *arguments):
    with mock.patch.dict(os.environ):  # which --cache changes
        return MAINS[program].commands[name].make_context(name, list(arguments))


def _run_command(status, program, *words):
    arguments = [str(ROOT / word) if word.startswith("demo/") else word for word in words]
    if program in MAINS:
        # Starting a cluster takes longer than most examples, and has tests of its own.
        options = parse(program, *arguments).params
        in_this_process = ["--workers", "0"] if options.get("workers", 0) is None else []
        return run(program, *arguments, *in_this_process, status=status).output
    executable = sys.executable if program == "python" else program
    return subprocess.run([executable, *arguments], check=True, capture_output=True, text=True).stdout


def run_example(example, with_models):
    """What it printed, or None if it was not run."""
    if example.mark.startswith("file="):
        Path(example.mark.removeprefix("file=")).write_text(example.source, "utf-8")
        return None
    if example.mark == "norun" or (example.mark == "models" and not with_models):
        for words in our_commands(example.source) if example.language == "sh" else ():
            parse(*words)
        return None
    if example.language == "sh":
        status = 1 if example.mark == "fails" else 0
        printed = "".join(_run_command(status, *words) for words in command_lines(example.source))
    elif example.language == "python":
        with contextlib.redirect_stdout(io.StringIO()) as stdout:
            exec(example.source, {"__name__": "__main__"})
        printed = stdout.getvalue()
    else:
        return None
    return printed.replace(str(Path.cwd()), SHOWN_FOLDER)


def _comparable_lines(text):
    lines = [line for line in text.splitlines() if line.strip() and not UNSTABLE_LINE.match(line)]
    lines = [CHOSEN_ENGINE.sub("", line) for line in lines]
    without_numbers = [re.sub(r"[-+]?\d[\d,.e-]*( [kMG]?B)?", "0", line) for line in lines]
    return [" ".join(re.sub("--+", "-", line).split()) for line in without_numbers]


def _form(line):
    return " ".join(FORM.findall(line))


def shows(example, printed):
    """Whether the docs show what the example printed."""
    if example.output is None:
        return True
    shown = _comparable_lines(example.output)
    found = _comparable_lines(printed)
    if example.output_mark == "varies":
        shown = [line if line == ANY_LINES else _form(line) for line in shown]
        found = [_form(line) for line in found]
    pattern = "".join("(.*\n)*" if line == ANY_LINES else re.escape(line) + "\n" for line in shown)
    return bool(re.fullmatch(pattern, "".join(line + "\n" for line in found)))
