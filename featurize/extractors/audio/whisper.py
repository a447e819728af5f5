"""The encoder of Whisper (Radford et al., 2022), as a feature of sound."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pydantic

from featurize.engines.runtime import Compute, NetworkSpec, Runtime
from featurize.extractors.audio.base import SpeechEncoder
from featurize.extractors.base import Build
from featurize.extractors.hub import HubModel, as_module
from featurize.extractors.hub_preprocessors import load_sound_processor
from featurize.needs import Sound

if TYPE_CHECKING:
    import torch

SAMPLE_RATE = 16_000
SECONDS = 30  # that the encoder takes at once
MEL_FRAMES = 3000
STATES = 1500  # that it gives for them
DEFAULT_MEL_BANDS = 80  # a config.json may leave out what equals transformers' own default


class Whisper(HubModel, SpeechEncoder):
    """Whisper's encoder over 30 s of sound at a time: the mean of each `pool` states, of 20 ms each."""

    name = "whisper"
    families = ("whisper",)

    model: str = "openai/whisper-tiny"

    @pydantic.field_validator("pool")
    @classmethod
    def _divides_states(cls, pool: int | str) -> int | str:
        if isinstance(pool, int) and STATES % pool:
            raise ValueError(f"must divide {STATES}, the number of states in {SECONDS} s")
        return pool

    def needs(self) -> Sound:
        return Sound(SAMPLE_RATE, SAMPLE_RATE * SECONDS, SAMPLE_RATE * SECONDS)

    def width(self) -> int:
        return int(self.config()["d_model"])

    def output_shape(self) -> tuple[int, ...]:
        return (STATES, self.width())

    def input_shape(self) -> tuple[int, ...]:
        return (self.config().get("num_mel_bins", DEFAULT_MEL_BANDS), MEL_FRAMES)

    def network(self) -> "torch.nn.Module":
        model = self.pretrained("WhisperModel")
        del model.decoder
        return as_module(model, lambda mels: model.encoder(mels).last_hidden_state)

    def run(self, runtime: Runtime, build: Build, key: str) -> Compute:
        spectrogram = load_sound_processor(self.checkpoint())
        encode = runtime.load(NetworkSpec(build, key, self.input_shape()))

        def compute(batch: np.ndarray) -> Any:
            return encode(spectrogram(list(batch), sampling_rate=SAMPLE_RATE, return_tensors="np").input_features)

        return compute
