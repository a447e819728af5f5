"""Batches in which a clip is encoded once for several of its captions."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from caption.models.layers.inputs import Rows
from caption.runs.batching import CachedReader, pad, prefetched
from caption.runs.run import Run
from caption.text.vocabulary import END, PAD, START
from featurize import Clip


class Sentences(NamedTuple):
    """Padded sentences for teacher forcing."""

    clip_index: Tensor  # (sentences,): each sentence's clip in the batch
    previous: Tensor  # (sentences, length): the start mark, then the words
    mask: Tensor  # (sentences, length)
    targets: Tensor  # (mask.sum(),): the words, then the end mark


class Batch(NamedTuple):
    clips: list[int]  # indices into the dataset's clips
    inputs: list[Rows]
    sentences: Sentences


class Group(NamedTuple):
    """Captions of one clip that go into one batch."""

    clip: int
    captions: list[list[int]]


def as_sentences(captions_by_clip: Sequence[Sequence[list[int]]], device: torch.device) -> Sentences:
    rows = []
    clip_indices = []
    for clip, captions in enumerate(captions_by_clip):
        for words in captions:
            rows.append([START, *words, END])
            clip_indices.append(clip)
    longest = max(map(len, rows))
    padded = torch.tensor([row + [PAD] * (longest - len(row)) for row in rows], device=device)
    following = padded[:, 1:]
    mask = following != PAD
    return Sentences(torch.tensor(clip_indices, device=device), padded[:, :-1], mask, following[mask])


class CaptionDataset:
    """The training or the validation clips. `tokens` has each clip's captions whole, and `encoded` cut and numbered."""

    def __init__(self, run: Run, read: CachedReader, clips: list[Clip]) -> None:
        self.run = run
        self.read = read
        self.clips = clips
        self.tokens = [run.tokenizer.split_each(clip.captions) for clip in clips]
        self.encoded = [[self._encode(tokens) for tokens in captions] for captions in self.tokens]

    def in_order(self) -> list[list[Group]]:
        """The batches of a validation, for `read_batches`."""
        return self._batches([Group(clip, captions) for clip, captions in enumerate(self.encoded)])

    def shuffled(self, random: np.random.Generator, each_clip_once: bool = False) -> list[list[Group]]:
        """The batches of an epoch, for `read_batches`.

        They hold every caption once; or with `each_clip_once`, one group of captions for each clip.
        """
        group_size = self.run.settings.captions_per_clip
        groups = []
        for clip, captions in enumerate(self.encoded):
            shuffled = [captions[index] for index in random.permutation(len(captions))]
            starts = [0] if each_clip_once else range(0, len(shuffled), group_size)
            groups += [Group(clip, shuffled[start : start + group_size]) for start in starts]
        return self._batches([groups[index] for index in random.permutation(len(groups))])

    def read_batches(self, batches: list[list[Group]]) -> Iterator[Batch]:
        """Each batch with its features, which are read a little ahead."""
        return prefetched(self._collate, batches)

    def alone(self, clip: int) -> Batch:
        """A batch of this clip only."""
        return self._collate([Group(clip, self.encoded[clip])])

    def _encode(self, tokens: list[str]) -> list[int]:
        return self.run.vocabulary.encode(tokens[: self.run.settings.max_words])

    def _batches(self, groups: list[Group]) -> list[list[Group]]:
        """A batch takes groups until it has `batch_size` captions."""
        batches: list[list[Group]] = []
        free_places = 0
        for group in groups:
            if free_places <= 0:
                batches.append([])
                free_places = self.run.settings.batch_size
            batches[-1].append(group)
            free_places -= len(group.captions)
        return batches

    def _collate(self, groups: list[Group]) -> Batch:
        clips = [group.clip for group in groups]
        features = [self.read(self.clips[clip].id) for clip in clips]
        inputs = pad(features, self.run.modalities, self.run.device)
        return Batch(clips, inputs, as_sentences([group.captions for group in groups], self.run.device))
