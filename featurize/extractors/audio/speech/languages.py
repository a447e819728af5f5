"""Find where the language changes within a piece of sound.

Whisper writes a whole piece in one language, and translates or skips the rest. So each utterance's language is guessed
by itself, and the piece is cut where the evidence for a change is strong. A few words can sound like any language.
"""

import itertools

import numpy as np

from featurize.extractors.audio.speech.piece import Piece
from featurize.extractors.audio.speech.voice_activity import FRAME_SECONDS, runs_of

MIN_UTTERANCE_SECONDS = 1.5  # of speech
SURE_SECONDS = 3.0  # a shorter utterance's evidence counts for less
MIN_PROBABILITY = 0.005  # so that no one guess outweighs everything
CHANGE_COST = 1.6  # in log-probability


def utterances_of(piece: Piece) -> list[slice]:
    """The piece's frames, cut in the middle of each pause that has enough speech on both sides."""
    min_frames = MIN_UTTERANCE_SECONDS / FRAME_SECONDS
    cuts = [0]
    for pause in runs_of(~piece.is_speech):
        middle = (pause.start + pause.stop) // 2
        if min(piece.is_speech[cuts[-1] : middle].sum(), piece.is_speech[middle:].sum()) >= min_frames:
            cuts.append(middle)
    return [slice(*ends) for ends in itertools.pairwise([*cuts, len(piece.frames)])]


def stretches_of_one_language(piece: Piece, utterances: list[slice], probabilities: np.ndarray) -> list[slice]:
    """Join the utterances that are in the same language. `probabilities` is (utterances, languages)."""
    seconds = np.array([piece.is_speech[utterance].sum() for utterance in utterances]) * FRAME_SECONDS
    evidence = np.log(np.maximum(probabilities, MIN_PROBABILITY)) * np.minimum(1, seconds / SURE_SECONDS)[:, None]
    stretches = []
    for _, group in itertools.groupby(zip(likeliest_sequence(evidence), utterances), key=lambda pair: pair[0]):
        members = [utterance for _, utterance in group]
        stretches.append(slice(members[0].start, members[-1].stop))
    return stretches


def likeliest_sequence(evidence: np.ndarray) -> list[int]:
    """The column for each row that gives the highest sum, where each change costs CHANGE_COST (Viterbi, 1967)."""
    totals = [evidence[0]]  # for each row, the best sum that ends in each column
    for row in evidence[1:]:
        totals.append(row + np.maximum(totals[-1], totals[-1].max() - CHANGE_COST))
    sequence = [int(totals[-1].argmax())]
    for earlier in reversed(totals[:-1]):
        stays = earlier[sequence[0]] >= earlier.max() - CHANGE_COST
        sequence.insert(0, sequence[0] if stays else int(earlier.argmax()))
    return sequence
