"""Turn windows of sound into words with times.

Whisper invents text for sound without speech, so it hears only the frames near those in which a voice was found. It
also skips a sentence at times, or repeats one without end. Such a piece is cut in two at a pause and heard again.
"""

import functools
import math
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import scipy.ndimage
import torch

from featurize.engines.pytorch import Eager
from featurize.errors import ClipError
from featurize.extractors.audio.speech.alignment import POSITION_SECONDS, token_starts
from featurize.extractors.audio.speech.beam_search import Hypothesis, beam_search
from featurize.extractors.audio.speech.decoder import Decoder, DecoderNetwork
from featurize.extractors.audio.speech.piece import Piece
from featurize.extractors.audio.speech.special_tokens import SpecialTokens
from featurize.extractors.audio.speech.spelling import spell_words
from featurize.extractors.audio.speech.voice_activity import FRAME, VoiceActivity
from featurize.extractors.audio.speech.words import Word

QUIET_PEAK = 0.5  # quieter sound is raised to this
MAX_GAIN = 100
MARGIN_FRAMES = 16  # heard on each side of speech, because the detector misses soft beginnings and endings
MIN_FRAMES_TO_SPLIT = 200
TOKENS_PER_SECOND = 30  # the most that speech needs, in scripts that take several tokens for a letter
MAX_TOKEN_SECONDS = 1.5  # a token that is given more speech than this stands for words that were skipped
MAX_COMPRESSION_RATIO = 2.4  # text that compresses better repeats itself (Radford et al., 2022, section 4.5)
# The detector and Whisper may each doubt that anyone speaks. With none, one or both in doubt, a text needs this score.
MIN_SCORES = (-math.inf, -1.0, -0.4)
MIN_VOICE_PROBABILITY = 0.8
MAX_NO_SPEECH_PROBABILITY = 0.5
SoundAttention = Callable[..., torch.Tensor]  # `Decoder.sound_attention` for one piece


class _Attempt(NamedTuple):
    """What one search made of a piece. It is not complete if it left speech out, or repeats itself."""

    words: list[Word]
    language: int | None
    is_complete: bool


class Recognizer:
    """`decoding` holds a DecoderNetwork, and `encode` maps up to 30 s of samples to the encoder's states.

    `language` is a token, or None to detect it.
    """

    def __init__(
        self,
        decoding: Eager,
        encode: Callable[[np.ndarray], np.ndarray],
        tokenizer: Any,
        special: SpecialTokens,
        voice_activity: VoiceActivity,
        language: int | None,
        beams: int,
    ) -> None:
        self.decoding = decoding
        self.network = cast(DecoderNetwork, decoding.module)
        self.encode = encode
        self.tokenizer = tokenizer
        self.special = special
        self.voice_activity = voice_activity
        self.language = language
        self.beams = beams
        self.alignment_heads = special.alignment_heads or _upper_heads(self.network.config)

    def __call__(self, windows: np.ndarray) -> list[list[Word]]:
        """The words in each window, with seconds from its start."""
        pieces = [self._heard_part(samples) for samples in windows]
        with self.decoding.running():
            return self._transcribe(pieces, [self.language] * len(pieces))

    def _heard_part(self, samples: np.ndarray) -> Piece:
        if not np.isfinite(samples).all():
            raise ClipError("its sound has NaN or infinite samples")
        gain = QUIET_PEAK / np.clip(np.abs(samples).max(), QUIET_PEAK / MAX_GAIN, QUIET_PEAK)
        frames = np.pad(samples * np.float32(gain), (0, -len(samples) % FRAME)).reshape(-1, FRAME)
        voice = self.voice_activity.find_speech(frames)
        is_heard = scipy.ndimage.binary_dilation(voice > 0, iterations=MARGIN_FRAMES)
        return Piece(frames, voice, np.arange(len(frames)))[is_heard]

    def _transcribe(self, pieces: Sequence[Piece], languages: Sequence[int | None]) -> list[list[Word]]:
        spoken = [number for number, piece in enumerate(pieces) if piece.is_speech.any()]
        attempts = self._attempts([pieces[number] for number in spoken], [languages[number] for number in spoken])
        words: list[list[Word]] = [[] for _ in pieces]
        for number, attempt in zip(spoken, attempts):
            if attempt.is_complete or len(pieces[number].frames) < MIN_FRAMES_TO_SPLIT:
                words[number] = attempt.words
            else:
                first, second = self._transcribe(pieces[number].halves(), [attempt.language] * 2)
                words[number] = first + second
        return words

    def _attempts(self, pieces: list[Piece], languages: list[int | None]) -> list[_Attempt]:
        if not pieces:
            return []
        states = np.concatenate([self.encode(piece.frames.reshape(-1)) for piece in pieces])
        decoder = Decoder(self.network, torch.from_numpy(states).to(self.decoding.device))
        first_tokens = decoder.feed([[self.special.start]] * len(pieces)).softmax(-1).cpu().numpy()
        languages = [given or self._likeliest_language(first) for given, first in zip(languages, first_tokens)]
        prompts = [self.special.prompt(language) for language in languages]
        max_tokens = [math.ceil(piece.seconds * TOKENS_PER_SECOND) for piece in pieces]
        texts = beam_search(decoder, prompts, self.special, self.beams, max_tokens)
        attempts = []
        for number, piece in enumerate(pieces):
            attend = functools.partial(decoder.sound_attention, number)
            no_speech = first_tokens[number, self.special.no_speech]
            attempts.append(self._judge(piece, languages[number], texts[number], no_speech, attend))
        return attempts

    def _likeliest_language(self, probabilities: np.ndarray) -> int | None:
        return max(self.special.languages.values(), key=lambda token: probabilities[token], default=None)

    def _judge(
        self, piece: Piece, language: int | None, best: Hypothesis | None, no_speech: float, attend: SoundAttention
    ) -> _Attempt:
        """`no_speech` is Whisper's own probability that nobody speaks."""
        if best is None:
            return _Attempt([], language, is_complete=False)

        detector_doubts = bool(piece.voice[piece.is_speech].mean() < MIN_VOICE_PROBABILITY)
        whisper_doubts = bool(no_speech > MAX_NO_SPEECH_PROBABILITY)
        doubts = detector_doubts + whisper_doubts
        if best.score < MIN_SCORES[doubts]:
            return _Attempt([], language, is_complete=detector_doubts)
        repeats = _repeats(self._text(best.tokens))
        # A text that repeats itself scores well, because each repeat predicts the next.
        if repeats and doubts:
            return _Attempt([], language, is_complete=False)

        starts = self._align(attend, self.special.prompt(language), best.tokens, piece)
        spelled = spell_words(best.tokens, self._text)
        words = [piece.place_word(word.text, starts[word.first], starts[word.end]) for word in spelled]
        skips = piece.most_speech_between(starts) > MAX_TOKEN_SECONDS
        return _Attempt(words, language, is_complete=not (skips or repeats))

    def _align(self, attend: SoundAttention, prompt: list[int], tokens: list[int], piece: Piece) -> np.ndarray:
        """The second of the piece at which each token starts, and that at which the last one ends."""
        positions = round(piece.seconds / POSITION_SECONDS)
        attention = attend([*prompt, *tokens], self.alignment_heads, positions)
        # The decoder attends to a token's sound while it predicts that token, which is one step before it is fed.
        return token_starts(attention[:, len(prompt) - 1 :].cpu().numpy())

    def _text(self, tokens: list[int]) -> str:
        return str(self.tokenizer.decode(tokens, clean_up_tokenization_spaces=False))


def _upper_heads(config: Any) -> list[tuple[int, int]]:
    """For a model that does not say which heads follow the sound: all those in the upper half of its layers."""
    layers = range(config.decoder_layers // 2, config.decoder_layers)
    return [(layer, head) for layer in layers for head in range(config.decoder_attention_heads)]


def _repeats(text: str) -> bool:
    encoded = text.encode()
    return len(encoded) > MAX_COMPRESSION_RATIO * len(zlib.compress(encoded))
