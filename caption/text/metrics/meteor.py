"""METEOR 1.5 (Denkowski and Lavie, 2014), from the official jar that the `meteor` extra brings."""

import atexit
import contextlib
import functools
import importlib.util
import os
import shutil
import subprocess
import threading
from pathlib import Path

import numpy as np

from caption.text.metrics.statistics import Candidates, ClipStatistics, References
from featurize import Error

INSTALL_ADVICE = 'For METEOR, install Java, and in the project\'s folder run: pip install ".[meteor]"'
# The jar reads and writes numbers in Java's locale, where 0.5 may be 0,5. Each of these properties can set that.
LOCALE_OPTIONS = [
    "-Dfile.encoding=UTF-8",
    "-Duser.language=en",
    "-Duser.language.format=en",
    "-Duser.country=US",
    "-Duser.country.format=US",
    "-Duser.region=US",
]
# Columns of the jar's statistics. Each pair is the candidate's and the reference's.
LENGTHS = slice(0, 2)
CHUNKS = -3
MATCHED_WORDS = slice(-2, None)


def _jar() -> Path | None:
    package = importlib.util.find_spec("pycocoevalcap")
    if package is None:
        return None
    jars = [Path(folder, "meteor", "meteor-1.5.jar") for folder in package.submodule_search_locations or ()]
    return next((jar for jar in jars if jar.is_file()), None)


@functools.cache
def _java_runs(java: str | None) -> bool:
    """macOS has a `java` that only offers to install one."""
    return java is not None and subprocess.run([java, "-version"], capture_output=True).returncode == 0


def available() -> bool:
    """Whether Java and the jar are installed."""
    return _jar() is not None and _java_runs(shutil.which("java"))


def _start_java() -> "subprocess.Popen[str]":
    environment = dict(os.environ)
    if "_JAVA_OPTIONS" in environment:  # which overrides the command line
        environment["_JAVA_OPTIONS"] += " " + " ".join(LOCALE_OPTIONS)
    command = ["java", "-Xmx2G", *LOCALE_OPTIONS, "-jar", str(_jar()), "-", "-", "-stdio", "-l", "en", "-norm"]
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, encoding="utf-8", errors="replace"
    )


class _Server:
    """The jar takes seconds to start, so a process keeps one. Threads take turns, and a forked child starts its own."""

    def __init__(self) -> None:
        self._java: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()
        atexit.register(self.stop)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._lock.acquire, after_in_parent=self._lock.release, after_in_child=self._leave_to_parent
            )

    def ask(self, fields: list[str], answer_lines: int) -> list[str]:
        request = " ||| ".join(field.replace("|||", "") for field in fields)
        with self._lock:
            answered = False
            try:
                lines = self._exchange(request, answer_lines)
                answered = bool(lines[-1])
            finally:
                if not answered:  # after Ctrl-C too, or the next request would get this one's answer
                    self.stop()
        if not answered:
            raise Error("METEOR's Java process stopped; it needs 2 GB of memory. Use `meteor=False` to go without it.")
        return lines

    def stop(self) -> None:
        if self._java is not None:
            self._java.kill()
            self._java.wait()
            self._java = None

    def _exchange(self, request: str, answer_lines: int) -> list[str]:
        if self._java is None:
            self._java = _start_java()
        assert self._java.stdin and self._java.stdout
        with contextlib.suppress(BrokenPipeError):  # the answer is then empty
            print(request, file=self._java.stdin, flush=True)
        return [self._java.stdout.readline() for _ in range(answer_lines)]

    def _leave_to_parent(self) -> None:
        self._java = None
        self._lock.release()


_server = _Server()


def _formula(sums: np.ndarray) -> np.ndarray:
    rows = [" ".join(f"{value:.1f}" for value in row) for row in sums]
    *scores, _score_of_all_rows = _server.ask(["EVAL", *rows], len(rows) + 1)
    return np.array(scores, float)


def meteor(candidates: Candidates, references: References) -> ClipStatistics:
    rows = []
    for candidate, group in zip(candidates, references):
        sentences = [" ".join(sentence) for sentence in (*group, candidate)]
        (line,) = _server.ask(["SCORE", *sentences], 1)
        rows.append(line.split())
    counts = np.array(rows, float)
    # When METEOR adds clips up, one that is matched whole in one chunk adds no chunk.
    matched_whole = (counts[:, MATCHED_WORDS] == counts[:, LENGTHS]).all(1)
    counts[matched_whole & (counts[:, CHUNKS] == 1), CHUNKS] = 0
    return ClipStatistics(counts, _formula)
