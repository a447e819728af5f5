"""Self-critical training: REINFORCE on CIDEr-D (Rennie et al., 2017)."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from caption.inference.search import sample
from caption.models.base import Captioner
from caption.runs.run import Run
from caption.runs.settings import SearchSettings
from caption.text.vocabulary import END, UNWRITTEN
from caption.training.batches import Batch, Split, as_sentences
from caption.training.losses import word_logits

SAMPLES = 5


class Drawn(NamedTuple):
    samples: list[list[list[int]]]  # for each clip
    sentence: Tensor  # (words,): the sample that each word or end mark is in, counted over all clips
    surprise: Tensor  # (words,): minus the log of the probability that it was drawn with


@contextlib.contextmanager
def _without_dropout(model: Captioner) -> Iterator[None]:
    """Not `model.eval()`, because cuDNN's LSTM gives no gradient in that mode."""
    layers = nn.ModuleList(module for module in model.modules() if isinstance(module, nn.Dropout))
    layers.eval()
    try:
        yield
    finally:
        layers.train(model.training)


def draw(model: Captioner, memory: Any, clips: int, count: int, search: SearchSettings) -> Drawn:
    """REINFORCE needs the gradient of the very distribution that it samples from.

    So the pass that scores the samples bars the words that the sampler barred, and neither pass has dropout, which
    would differ between them.
    """
    plain = SearchSettings(min_words=search.min_words, max_words=search.max_words, temperature=1)
    with _without_dropout(model):
        samples = sample([(model, memory)], torch.rand(clips, count, plain.max_words + 1), plain)
        sentences = as_sentences(samples, model.output.weight.device)
        logits = word_logits(model, memory, sentences)
    sentence, position = sentences.mask.nonzero(as_tuple=True)
    barred = torch.zeros_like(logits, dtype=torch.bool)
    barred[:, UNWRITTEN], barred[:, END] = True, position < plain.min_words
    surprise = cross_entropy(logits.masked_fill(barred, -torch.inf), sentences.targets, reduction="none")
    return Drawn(samples, sentence, surprise * (position < plain.max_words))  # an end at the limit is no choice


def self_critical_loss(run: Run, split: Split, batch: Batch) -> Tensor:
    """A sample's baseline is the mean reward of its clip's others."""
    drawn = draw(run.model, run.model.encode(batch.inputs), len(batch.clips), SAMPLES, run.settings.search)
    rewards = np.stack(
        [
            run.utility(list(map(run.vocabulary.decode, own)), split.tokens[clip]).mean(1)
            for clip, own in zip(batch.clips, drawn.samples)
        ]
    )
    advantage = (rewards - rewards.mean(1, keepdims=True)) * SAMPLES / (SAMPLES - 1)
    return (drawn.surprise * drawn.surprise.new_tensor(advantage.ravel())[drawn.sentence]).mean()
