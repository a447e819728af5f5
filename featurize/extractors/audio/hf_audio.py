"""The encoders of speech and sound in Hugging Face's transformers."""

from importlib.metadata import version
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np

from featurize.engines.runtime import Compute, NetworkSpec, Runtime
from featurize.extractors.audio.base import SpeechEncoder
from featurize.extractors.base import Build
from featurize.extractors.hub import HubModel
from featurize.extractors.hub_encoder import check_modality, load_encoder
from featurize.extractors.hub_preprocessors import load_sound_processor
from featurize.files.cache import remembered
from featurize.files.downloads import Weights
from featurize.needs import Sound

if TYPE_CHECKING:
    from torch import nn

USUAL_SECONDS = 30  # for a model that takes sound of any length
SHORTEST_SECONDS = 0.1  # less would not fill the first convolutions
SPECTROGRAM_FRAMES_PER_SECOND = 100


class _Input(TypedDict):
    """One whole window: its `samples` at `rate`, and the `shape` that the processor makes of them."""

    rate: int
    samples: int
    shape: list[int]


class HfAudio(HubModel, SpeechEncoder):
    """Any Hugging Face encoder of speech or sound (wav2vec 2.0, HuBERT, WavLM, AST): the mean of each `pool` states."""

    name = "hf-audio"
    pads_sound = False  # these models normalise over their whole input, and attend to all of it

    def checkpoint(self) -> Weights:
        weights = super().checkpoint()
        check_modality(weights, "audio")
        return weights

    def _input(self) -> _Input:
        def measure() -> _Input:
            processor = load_sound_processor(self.checkpoint())
            samples = round(_window_seconds(processor) * processor.sampling_rate)
            prepared = _prepare(processor, np.zeros((1, samples), np.float32))
            return _Input(rate=processor.sampling_rate, samples=samples, shape=list(prepared.shape[1:]))

        measured: _Input = remembered(["hub sound", version("transformers"), self.checkpoint().digest], measure)
        return measured

    def needs(self) -> Sound:
        window = self._input()
        return Sound(window["rate"], window["samples"], window["samples"])

    def input_shape(self) -> tuple[int, ...]:
        return tuple(self._input()["shape"])

    def network(self) -> "nn.Module":
        return load_encoder(self.checkpoint())

    def run(self, runtime: Runtime, build: Build, key: str) -> Compute:
        processor = load_sound_processor(self.checkpoint())
        encode = runtime.load(NetworkSpec(build, key, self.input_shape(), keeps_module=True))
        return lambda batch: encode(_prepare(processor, batch))


def _window_seconds(processor: Any) -> float:
    """A processor that cuts sound to a fixed length has that length under one of these names."""
    if spectrogram_frames := getattr(processor, "max_length", None):
        return float(spectrogram_frames / SPECTROGRAM_FRAMES_PER_SECOND)
    return float(getattr(processor, "chunk_length", None) or getattr(processor, "max_length_s", USUAL_SECONDS))


def _prepare(processor: Any, batch: np.ndarray) -> np.ndarray:
    """From (batch, samples) to the model's input."""
    lacking = max(0, round(SHORTEST_SECONDS * processor.sampling_rate) - batch.shape[1])
    sounds = list(np.pad(batch, ((0, 0), (0, lacking))))
    inputs = processor(sounds, sampling_rate=processor.sampling_rate, return_tensors="np")
    return np.asarray(inputs[processor.model_input_names[0]], np.float32)
