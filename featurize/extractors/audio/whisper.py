"""The encoder of Whisper (Radford et al., 2022), as a feature of sound."""

from typing import TYPE_CHECKING

import numpy as np
import pydantic

from featurize.engines.runtime import Compute, Runtime
from featurize.errors import import_extra
from featurize.extractors.base import Count, Extractor
from featurize.extractors.hub import PREPROCESSOR, HubModel, as_module
from featurize.needs import Sound

if TYPE_CHECKING:
    import torch

SAMPLE_RATE = 16_000
SECONDS = 30  # that the encoder takes at once
STATES = 1500  # that it gives for them


class Whisper(HubModel, Extractor):
    """Whisper's encoder over 30 s of sound at a time: the mean of each `pool` states, of 20 ms each."""

    name = "whisper"
    families = ("whisper",)

    model: str = "openai/whisper-tiny"
    pool: Count = 25

    @pydantic.field_validator("pool")
    @classmethod
    def _divides_states(cls, pool: int) -> int:
        if STATES % pool:
            raise ValueError(f"must divide {STATES}, the number of states in {SECONDS} s")
        return pool

    def needs(self) -> Sound:
        return Sound(SAMPLE_RATE, SAMPLE_RATE * SECONDS, SAMPLE_RATE * SECONDS)

    def width(self) -> int:
        return int(self.config()["d_model"])

    def rows_per_input(self) -> int:
        return STATES // self.pool

    def load(self, runtime: Runtime) -> Compute:
        transformers = import_extra("transformers", "hf")
        spectrogram = transformers.WhisperFeatureExtractor.from_dict(self.config(PREPROCESSOR))
        encoder = self.pretrained("WhisperModel").encoder

        def forward(mels: "torch.Tensor") -> "torch.Tensor":
            states = encoder(mels).last_hidden_state  # (batch, STATES, width)
            return states.unflatten(1, (-1, self.pool)).mean(2)

        encode = runtime.module(as_module(encoder, forward))

        def compute(batch: np.ndarray) -> np.ndarray:
            return encode(spectrogram(list(batch), sampling_rate=SAMPLE_RATE, return_tensors="np").input_features)

        return compute
