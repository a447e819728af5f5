"""Turn windows of sound into words with times.

Whisper invents text for sound without speech, so it hears only the frames near those in which a voice was found. It
also skips a sentence at times, or repeats one without end. Such a piece is cut in two at a pause and heard again.
A piece in which the language changes is cut there first.
"""

import functools
import itertools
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
from featurize.extractors.audio.speech.languages import stretches_of_one_language, utterances_of
from featurize.extractors.audio.speech.piece import Piece
from featurize.extractors.audio.speech.special_tokens import SpecialTokens
from featurize.extractors.audio.speech.spelling import spell_words
from featurize.extractors.audio.speech.voice_activity import FRAME, FRAME_SECONDS, VoiceActivity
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
MIN_AGREEMENT = 0.7  # the probability of the whole piece's language, below which an utterance may be in another
SoundAttention = Callable[..., torch.Tensor]  # `Decoder.sound_attention` for one piece


class _Attempt(NamedTuple):
    """What one search made of a piece. It is not complete if it left speech out, or repeats itself."""

    words: list[Word]
    language: int | None
    is_complete: bool


class Recognizer:
    """`decoding` holds a DecoderNetwork, and `encode` maps up to 30 s of samples to the encoder's states.

    `language` is a token, or None to detect it: once in each window, or with `follows_changes` wherever it changes.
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
        follows_changes: bool,
    ) -> None:
        self.decoding = decoding
        self.network = cast(DecoderNetwork, decoding.module)
        self.encode = encode
        self.tokenizer = tokenizer
        self.special = special
        self.voice_activity = voice_activity
        self.language = language
        self.beams = beams
        self.follows_changes = follows_changes and language is None and bool(special.languages)
        self.alignment_heads = _alignment_heads(special.alignment_heads, self.network.config)

    def __call__(self, windows: np.ndarray) -> list[list[Word]]:
        """The words in each window, with seconds from its start."""
        pieces = [self._heard_part(samples) for samples in windows]
        return self.decoding.run_checked(lambda: self._words_of_windows(pieces))

    def _words_of_windows(self, pieces: list[Piece]) -> list[list[Word]]:
        parts_of_pieces = [self._parts_by_language(piece) if self.follows_changes else [piece] for piece in pieces]
        parts = list(itertools.chain.from_iterable(parts_of_pieces))
        words_of_parts = iter(self._transcribe(parts, [self.language] * len(parts)))
        words_of_pieces = []
        for own_parts in parts_of_pieces:
            words_of_pieces.append([word for _ in own_parts for word in next(words_of_parts)])
        return words_of_pieces

    def _parts_by_language(self, piece: Piece) -> list[Piece]:
        """A first guess needs no more of the encoder: the decoder attends to one utterance of the piece at a time.

        Only an utterance that may differ from the whole is then heard alone, which tells its language better.
        """
        utterances = utterances_of(piece)
        if len(utterances) == 1:
            return [piece]
        whole, *guesses = self._language_probabilities(piece, [slice(0, len(piece.frames)), *utterances])
        for number, utterance in enumerate(utterances):
            if min(whole.max(), guesses[number][whole.argmax()]) < MIN_AGREEMENT:
                alone = piece[utterance]
                (guesses[number],) = self._language_probabilities(alone, [slice(0, len(alone.frames))])
        stretches = stretches_of_one_language(piece, utterances, np.array(guesses))
        return [piece[stretch] for stretch in stretches] if len(stretches) > 1 else [piece]

    def _language_probabilities(self, piece: Piece, stretches: list[slice]) -> np.ndarray:
        """(stretches, languages). The decoder was trained with silence after the sound, so each is given that too."""
        states = self._states([piece])
        frame_at_position = torch.arange(states.shape[1]) * POSITION_SECONDS / FRAME_SECONDS
        is_within = [(own.start <= frame_at_position) & (frame_at_position < own.stop) for own in stretches]
        hears = torch.stack(is_within) | (frame_at_position >= len(piece.frames))
        decoder = Decoder(self.network, states)
        decoder.restart([0] * len(stretches))
        logits = decoder.feed([[self.special.start]] * len(stretches), hears.to(states.device))
        return logits[:, list(self.special.languages.values())].softmax(-1).cpu().numpy()

    def _states(self, pieces: list[Piece]) -> torch.Tensor:
        """The encoder's, as (pieces, positions, width)."""
        all_states = []
        for piece in pieces:
            if piece.states is None:
                piece.states = self.encode(piece.frames.reshape(-1))
            all_states.append(piece.states)
        return torch.from_numpy(np.concatenate(all_states)).to(self.decoding.device)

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
        decoder = Decoder(self.network, self._states(pieces))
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


def _alignment_heads(listed: list[tuple[int, int]] | None, config: Any) -> list[tuple[int, int]]:
    """The heads that follow the sound, or for a model that does not say, all those in the upper half of its layers.

    A distilled model may have kept its teacher's list, which names heads that it does not have.
    """
    heads = list(itertools.product(range(config.decoder_layers), range(config.decoder_attention_heads)))
    if listed and set(listed) <= set(heads):
        return listed
    return [(layer, head) for layer, head in heads if layer >= config.decoder_layers // 2]


def _repeats(text: str) -> bool:
    encoded = text.encode()
    return len(encoded) > MAX_COMPRESSION_RATIO * len(zlib.compress(encoded))
