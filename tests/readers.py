"""Cheap extractors that read other features. A pipeline file names them by this file's path."""

import numpy as np

import featurize


class Means(featurize.Extractor):
    """The mean of each row of another feature."""

    name = "means"

    of: str = "cells"

    def needs(self):
        return featurize.EachRow(self.of)

    def width(self):
        return 1

    def load(self, runtime):
        return lambda rows: rows.mean(1, keepdims=True)


class FramesOfEach(featurize.Extractor):
    """The brightness of three frames of each row of another feature."""

    name = "frames-of-each"

    of: str = "shots"

    def needs(self):
        return featurize.Frames(featurize.View((4, 4)), count=1, window=3, per=self.of)

    def width(self):
        return 3

    def load(self, runtime):
        return lambda windows: windows.mean((2, 3, 4))


class Counts(featurize.Extractor):
    """Says how many rows some features have, in a clip or in each row of another feature."""

    name = "counts"

    of: tuple[str, ...] = ("cells", "loudness")
    per: str | None = None

    def needs(self):
        return featurize.AllRows(self.of, self.per)

    def row_type(self):
        return featurize.TextRow()

    def load(self, runtime):
        return lambda inputs: [" ".join(str(len(rows[name])) for name in self.of) for rows in inputs]


class Beside(featurize.Extractor):
    """For a frame of each second: its brightness, and how many rows another feature has in that second."""

    name = "beside"

    of: str = "loudness"

    def needs(self):
        return featurize.Frames(featurize.View((4, 4)), fps=1)

    def also_reads(self):
        return (self.of,)

    def width(self):
        return 2

    def load(self, runtime):
        return lambda frames, upstream: np.c_[frames.mean((1, 2, 3)), [len(rows[self.of]) for rows in upstream]]
