"""What is said in a clip, as lines or words with their times, from Whisper (Radford et al., 2022)."""

import importlib.metadata
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from featurize.columns import Column
from featurize.engines.runtime import Compute, NetworkSpec, Runtime
from featurize.errors import InputError
from featurize.extractors.audio.speech.lines import group_lines, text_of
from featurize.extractors.audio.speech.special_tokens import GENERATION_CONFIG, read_special_tokens
from featurize.extractors.audio.speech.words import join_windows
from featurize.extractors.audio.whisper import SAMPLE_RATE, SECONDS
from featurize.extractors.base import Extractor
from featurize.extractors.hub import HubModel, as_module
from featurize.extractors.hub_preprocessors import load_sound_processor, load_tokenizer
from featurize.features import TEXT, Features, TextRow
from featurize.files.cache import key_of
from featurize.files.downloads import Weights
from featurize.needs import Sound
from featurize.recipe import Added

HOP_SECONDS = 25  # so a word that one window's edge cuts is whole in the next
WINDOWS_AT_ONCE = 6  # their beams share each read of the weights
TYPICAL_ROWS = {"line": 7, "word": 65}  # in one hop of steady speech
VOICE_ACTIVITY_FILE = "silero_vad/data/silero_vad_16k.safetensors"


class Transcript(HubModel, Extractor):
    """Speech as text: a row for each line of a subtitle, or for each word. Sound without speech gives no rows.

    `language` is a code such as "de". Without it, the language is detected, and may change at any pause.
    With `method` 1, which features from earlier releases keep, it is detected once in each window of 30 s.
    """

    name = "transcript"
    role = "speech"
    families = ("whisper",)
    needs_tokenizer = True
    settings_kept_by_store = ("method",)

    model: str = "openai/whisper-base"
    language: str | None = None
    rows: Literal["line", "word"] = "line"
    beams: Annotated[int, pydantic.Field(ge=1, le=16)] = 5
    method: Annotated[Literal[1, 2], Added(before=1)] = 2

    @pydantic.field_validator("language", mode="before")
    @classmethod
    def _plain_code(cls, language: Any) -> Any:
        if language is False:  # how YAML reads `no`, the code of Norwegian
            return "no"
        return language.lower() if isinstance(language, str) else language

    def needs(self) -> Sound:
        return Sound(SAMPLE_RATE, SAMPLE_RATE * SECONDS, SAMPLE_RATE * HOP_SECONDS)

    def row_type(self) -> TextRow:
        return TextRow()

    def columns(self) -> list[Column]:
        return [Column("transcript")]

    def rows_per_input(self) -> int:
        return TYPICAL_ROWS[self.rows]

    def batch_size(self, device: str) -> int:
        return WINDOWS_AT_ONCE

    def checkpoint(self) -> Weights:
        """The model's folder, with its tokenizer. Raises InputError if it cannot be had, or lacks the language."""
        weights = super().checkpoint()
        voice_activity_weights()
        special = read_special_tokens(weights, finds_languages=self.method > 1)
        if self.language is not None:
            special.language_token(self.language)
        elif not special.can_detect_language and special.tuned_language() is None:
            raise InputError(
                f"{weights.origin} has lost its list of languages, so it may no longer tell them apart. Give it a"
                f" `language`, or copy the {GENERATION_CONFIG} of the Whisper model that it was tuned from."
            )
        return weights

    def load(self, runtime: Runtime) -> Compute:
        import torch

        from featurize.extractors.audio.speech.decoder import DecoderNetwork
        from featurize.extractors.audio.speech.recognizer import Recognizer
        from featurize.extractors.audio.speech.voice_activity import VoiceActivity

        weights = self.checkpoint()
        model = self.pretrained("WhisperForConditionalGeneration")
        spectrogram = load_sound_processor(weights)
        special = read_special_tokens(weights, finds_languages=self.method > 1)
        language = special.tuned_language() if self.method > 1 else None
        if self.language is not None:
            language = special.language_token(self.language)

        digest = weights.digest
        encoder_module = as_module(model.model.encoder, lambda mels: model.model.encoder(mels).last_hidden_state)
        mel_shape = (spectrogram.feature_size, spectrogram.nb_max_frames)
        encoder = runtime.load_in_place(
            NetworkSpec(lambda: encoder_module, key_of("hears", digest), mel_shape, part="encoder")
        )
        decoder_spec = NetworkSpec(
            lambda: DecoderNetwork(model), key_of("writes", digest), (1,), vocabulary_size=special.end, part="decoder"
        )

        def encode(samples: np.ndarray) -> np.ndarray:
            with torch.autocast("cpu", enabled=False):  # the decoder's bfloat16 must not reach the spectrogram
                mels = spectrogram(samples, sampling_rate=SAMPLE_RATE, return_tensors="np").input_features
            return encoder(mels)

        return Recognizer(
            runtime.load_in_place(decoder_spec),
            encode,
            load_tokenizer(weights),
            special,
            VoiceActivity(voice_activity_weights()),
            language=language,
            beams=self.beams,
            follows_changes=self.method > 1,
        )

    def finish_clip(self, rows: Features) -> Features:
        words = join_windows(rows.values, rows.times)
        groups = group_lines(words) if self.rows == "line" else [[word] for word in words]
        texts = [text_of(group) for group in groups]
        times = [(group[0].start, group[-1].end) for group in groups]
        return Features(np.array(texts, TEXT), np.array(times))


def voice_activity_weights() -> Path:
    """The file of Silero VAD in its package. Raises InputError if that is not installed."""
    for package in importlib.metadata.distributions(name="silero-vad"):
        path = Path(str(package.locate_file(VOICE_ACTIVITY_FILE)))
        if path.is_file():
            return path
    raise InputError(
        'Transcripts need the hf extra, for silero-vad. In the project\'s folder, run: pip install ".[hf]"'
    )
