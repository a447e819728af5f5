from typing import TYPE_CHECKING

import numpy as np
import pydantic

from featurize.engines.runtime import Compute, Runtime
from featurize.errors import import_extra
from featurize.extractors.base import Count, Extractor
from featurize.extractors.hub import HubModel, as_module
from featurize.needs import Sound

if TYPE_CHECKING:
    import torch

RATE, SECONDS, STATES = 16_000, 30, 1500


class Whisper(HubModel, Extractor):
    """Whisper's encoder over 30 s of sound at a time: the mean of each `pool` states, of 20 ms each."""

    name = "whisper"

    model: str = "openai/whisper-tiny"
    pool: Count = 25

    @pydantic.field_validator("pool")
    @classmethod
    def _divides(cls, pool: int) -> int:
        if STATES % pool:
            raise ValueError(f"must divide {STATES}, the number of states in {SECONDS} s")
        return pool

    def needs(self) -> Sound:
        return Sound(RATE, RATE * SECONDS, RATE * SECONDS)

    def width(self) -> int:
        return int(self.config()["d_model"])

    def rows_per_input(self) -> int:
        return STATES // self.pool

    def load(self, runtime: Runtime) -> Compute:
        encoder = self.pretrained("WhisperModel").encoder
        spectrogram = import_extra("transformers", "hf").WhisperFeatureExtractor.from_pretrained(self.checkpoint().path)

        def forward(mels: "torch.Tensor") -> "torch.Tensor":
            return encoder(mels).last_hidden_state.unflatten(1, (-1, self.pool)).mean(2)

        encode = runtime.module(as_module(encoder, forward))

        def compute(batch: np.ndarray) -> np.ndarray:
            return encode(spectrogram(list(batch), sampling_rate=RATE, return_tensors="np").input_features)

        return compute
