"""The part of a window that Whisper hears, and the way back from its seconds to the window's."""

import numpy as np

from featurize.extractors.audio.speech.voice_activity import FRAME_SECONDS, runs_of
from featurize.extractors.audio.speech.words import Word


class Piece:
    """Frames of sound that are heard together, though they need not be neighbours in their window.

    For each frame, `voice` has the probability of speech, or 0 in a pause, and `numbers` has its place in the window.
    """

    def __init__(self, frames: np.ndarray, voice: np.ndarray, numbers: np.ndarray) -> None:
        self.frames = frames
        self.voice = voice
        self.is_speech = voice > 0
        self.numbers = numbers
        self.seconds = len(frames) * FRAME_SECONDS
        self.states: np.ndarray | None = None  # the encoder's, once it has heard the piece

    def __getitem__(self, chosen: slice | np.ndarray) -> "Piece":
        return Piece(self.frames[chosen], self.voice[chosen], self.numbers[chosen])

    def halves(self) -> tuple["Piece", "Piece"]:
        """Cut in the middle half: in the longest pause, or without a pause at the quietest frame."""
        quarter = len(self.frames) // 4
        middle = self[quarter:-quarter]
        if pauses := runs_of(~middle.is_speech):
            longest = max(pauses, key=_length)
            cut = quarter + (longest.start + longest.stop) // 2
        else:
            cut = quarter + int(middle.frames.std(axis=1).argmin())
        return self[:cut], self[cut:]

    def most_speech_between(self, seconds: np.ndarray) -> float:
        """The most seconds of speech that lie between two neighbours of these seconds, or after the last."""
        edges = np.arange(len(self.frames) + 1) * FRAME_SECONDS
        spoken = np.append(0, self.is_speech.cumsum()) * FRAME_SECONDS
        return float(np.diff(np.interp([*seconds, self.seconds], edges, spoken)).max())

    def place_word(self, text: str, start: float, end: float) -> Word:
        """From seconds of the piece to seconds of the window. Alignment gives pauses to words, so they are cut off."""
        first = min(round(start / FRAME_SECONDS), len(self.frames) - 1)
        within = self[first : max(first + 1, round(end / FRAME_SECONDS))]
        is_spoken = np.zeros(within.numbers[-1] + 1, bool)
        is_spoken[within.numbers] = within.is_speech if within.is_speech.any() else True
        longest = max(runs_of(is_spoken), key=_length)
        return Word(text, longest.start * FRAME_SECONDS, longest.stop * FRAME_SECONDS)


def _length(run: slice) -> int:
    return int(run.stop - run.start)
