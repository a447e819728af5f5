"""Cheap extractors, installed as another project's would be. `Cells` can be made to fail on a pure colour."""

import ctypes
import os
import re
import time
from pathlib import Path

import numpy as np

import featurize


class Cells(featurize.Extractor):
    """A 4x4 thumbnail."""

    name = "cells"

    fps: float | None = 4
    count: int | None = None
    window: int | None = None
    copies: int = 1
    faults: bool = False

    def needs(self):
        return featurize.Frames(featurize.View((4, 4)), self.fps, self.count, self.window)

    def width(self):
        return 48 * self.copies

    def load(self, runtime):
        if log := os.environ.get("PROBE_LOG"):
            with Path(log).open("a") as file:
                print(os.getpid(), file=file)
        delay, most = float(os.environ.get("PROBE_DELAY", 0)), int(os.environ.get("PROBE_MOST", 1 << 30))

        def compute(batch):
            time.sleep(delay)
            if len(batch) > most:
                raise MemoryError
            pure = (
                {tuple(colour) for colour in (batch.reshape(len(batch), -1, 3).mean(1) / 255).round(1)}
                if self.faults
                else ()
            )
            if (1, 0, 0) in pure:
                ctypes.string_at(0)
            if (0, 0, 1) in pure:
                re.match(r"(a+)+b", "a" * 99)  # hangs while holding the GIL
            if (1, 1, 1) in pure:
                raise ArithmeticError("too bright")
            return np.tile(batch.reshape(len(batch), -1, 48).mean(1, dtype=np.float32), self.copies)

        return compute


class Loudness(featurize.Extractor):
    """The root mean square of each half second."""

    name = "loudness"

    def needs(self):
        return featurize.Sound(16_000, 8000, 8000)

    def width(self):
        return 1

    def load(self, runtime):
        return lambda batch: np.sqrt(np.square(batch).mean(1, keepdims=True))


class Maps(featurize.Extractor):
    """Each frame's 4x4 thumbnail as a map of bytes, with its channels first."""

    name = "maps"

    def needs(self):
        return featurize.Frames(featurize.View((4, 4)), fps=4)

    def row_type(self):
        return featurize.ArrayRow((3, 4, 4), "uint8", ("channel", "y", "x"))

    def load(self, runtime):
        return lambda batch: batch.transpose(0, 3, 1, 2)


class BrightnessWords(featurize.Extractor):
    """A line of text for each frame, of a length that differs from frame to frame."""

    name = "brightness-words"

    def needs(self):
        return featurize.Frames(featurize.View((4, 4)), fps=2)

    def row_type(self):
        return featurize.TextRow()

    def load(self, runtime):
        return lambda batch: [f"<b>\u4eae\u5ea6</b> {int(frame.mean())}\n{frame[0, 0].tolist()}" for frame in batch]


class Changes(featurize.Extractor):
    """One row for each run of frames that stay dark or stay bright: its own times, and its number of frames."""

    name = "changes"

    def needs(self):
        return featurize.Frames(featurize.View((4, 4)), fps=8)

    def width(self):
        return 1

    def load(self, runtime):
        return lambda batch: batch.mean((1, 2, 3)) > 125

    def finish_clip(self, rows):
        cuts = 1 + np.flatnonzero(np.diff(rows.values))
        runs = np.split(rows.times, cuts)
        return featurize.Features([[len(run)] for run in runs], [(run[0, 0], run[-1, 1]) for run in runs])
