"""An extractor that costs next to nothing, and gives `select` a column."""

import numpy as np

import featurize


class Brightness(featurize.Extractor):
    """A 4x4 thumbnail, four times a second."""

    name = "brightness"

    def needs(self):
        return featurize.Frames(featurize.View((4, 4)), 4)

    def width(self):
        return 48

    def columns(self):
        return [featurize.Column("brightness")]

    def load(self, runtime):
        return lambda batch: batch.reshape(len(batch), 48).astype(np.float32)
