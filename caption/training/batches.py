"""Batches in which a clip is encoded once for several of its captions."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from caption.models.layers.inputs import Rows
from caption.runs.data import Reader, pad, prefetched
from caption.runs.run import Run
from caption.text.tokens import tokenize
from caption.text.vocabulary import END, PAD, START
from featurize import Clip


class Sentences(NamedTuple):
    owner: Tensor  # (sentences,)
    previous: Tensor  # (sentences, length): the start mark, then the words
    mask: Tensor
    targets: Tensor  # (mask.sum(),): the words, then the end mark


class Batch(NamedTuple):
    clips: list[int]
    inputs: list[Rows]
    sentences: Sentences


def as_sentences(groups: Sequence[Sequence[list[int]]], device: torch.device) -> Sentences:
    """From each clip's sentences."""
    rows = [[START, *words, END] for group in groups for words in group]
    longest = max(map(len, rows))
    padded = torch.tensor([row + [PAD] * (longest - len(row)) for row in rows], device=device)
    owner = torch.tensor([clip for clip, group in enumerate(groups) for _ in group], device=device)
    mask = padded[:, 1:] != PAD
    return Sentences(owner, padded[:, :-1], mask, padded[:, 1:][mask])


class Split:
    def __init__(self, run: Run, read: Reader, clips: list[Clip]) -> None:
        self.run, self.read, self.clips = run, read, clips
        self.tokens = [list(map(tokenize, clip.captions)) for clip in clips]
        self.words = [[run.vocabulary.encode(t[: run.settings.max_words]) for t in group] for group in self.tokens]

    def _batches(self, groups: list[tuple[int, list[list[int]]]]) -> Iterator[Batch]:
        chunks: list[list[tuple[int, list[list[int]]]]] = []
        size = self.run.settings.batch_size
        for group in groups:
            if size >= self.run.settings.batch_size:
                chunks.append([])
                size = 0
            chunks[-1].append(group)
            size += len(group[1])

        def make(chunk: list[tuple[int, list[list[int]]]]) -> Batch:
            inputs = pad([self.read(self.clips[clip].id) for clip, _ in chunk], self.run.modalities, self.run.device)
            return Batch(
                [clip for clip, _ in chunk],
                inputs,
                as_sentences([words for _, words in chunk], self.run.device),
            )

        return prefetched(make, chunks)

    def in_order(self) -> Iterator[Batch]:
        return self._batches(list(enumerate(self.words)))

    def shuffled(self, random: np.random.Generator, once_each: bool = False) -> Iterator[Batch]:
        """Every caption once; or with `once_each`, every clip once."""
        size, groups = self.run.settings.captions_per_clip, []
        for clip, words in enumerate(self.words):
            mixed = [words[index] for index in random.permutation(len(words))]
            groups += [(clip, mixed[at : at + size]) for at in range(0, 1 if once_each else len(mixed), size)]
        return self._batches([groups[index] for index in random.permutation(len(groups))])
