"""Self-critical training: REINFORCE on CIDEr-D (Rennie et al., 2017)."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from caption.inference.search import sample
from caption.models.base import CaptionModel
from caption.runs.run import Run
from caption.runs.settings import SearchSettings
from caption.text.vocabulary import END, NEVER_WRITTEN
from caption.training.batches import Batch, CaptionDataset, as_sentences
from caption.training.losses import word_logits

SAMPLES_PER_CLIP = 5


class Samples(NamedTuple):
    sentences: list[list[list[int]]]  # for each clip
    sentence_of_word: Tensor  # (words,): the sample that each word or end mark is in, counted over all clips
    negative_log_likelihood: Tensor  # (words,): of the distribution that it was drawn from


@contextlib.contextmanager
def _without_dropout(model: CaptionModel) -> Iterator[None]:
    """Not `model.eval()`, because cuDNN's LSTM gives no gradient in that mode."""
    layers = nn.ModuleList(module for module in model.modules() if isinstance(module, nn.Dropout))
    layers.eval()
    try:
        yield
    finally:
        layers.train(model.training)


def draw_samples(model: CaptionModel, memory: Any, clips: int, count: int, search: SearchSettings) -> Samples:
    """REINFORCE needs the gradient of the very distribution that it samples from.

    So the pass that scores the samples bars the words that the sampler barred, and neither pass has dropout, which
    would differ between them.
    """
    plain = SearchSettings(min_words=search.min_words, max_words=search.max_words, temperature=1)
    with _without_dropout(model):
        uniform_noise = torch.rand(clips, count, plain.max_words + 1)
        drawn = sample([(model, memory)], uniform_noise, plain)
        # Autocast keeps the weights that it cast without gradients, and some releases of PyTorch would reuse them.
        torch.clear_autocast_cache()
        sentences = as_sentences(drawn, model.device)
        logits = word_logits(model, memory, sentences)
    sentence_of_word, position = sentences.mask.nonzero(as_tuple=True)
    barred = torch.zeros_like(logits, dtype=torch.bool)
    barred[:, NEVER_WRITTEN] = True
    barred[:, END] = position < plain.min_words
    negative_log_likelihood = cross_entropy(logits.masked_fill(barred, -torch.inf), sentences.targets, reduction="none")
    was_a_choice = position < plain.max_words  # an end at the limit is forced
    return Samples(drawn, sentence_of_word, negative_log_likelihood * was_a_choice)


def self_critical_loss(run: Run, dataset: CaptionDataset, batch: Batch) -> Tensor:
    """A sample's baseline is the mean reward of its clip's other samples."""
    memory = run.model.encode(batch.inputs)
    samples = draw_samples(run.model, memory, len(batch.clips), SAMPLES_PER_CLIP, run.settings.search)
    rewards = np.empty((len(batch.clips), SAMPLES_PER_CLIP))
    for row, (clip, sentences) in enumerate(zip(batch.clips, samples.sentences)):
        candidates = [run.vocabulary.decode(words) for words in sentences]
        rewards[row] = run.pairwise_cider(candidates, dataset.tokens[clip]).mean(1)
    advantages = (rewards - rewards.mean(1, keepdims=True)) * SAMPLES_PER_CLIP / (SAMPLES_PER_CLIP - 1)
    advantage_of_word = samples.negative_log_likelihood.new_tensor(advantages.ravel())[samples.sentence_of_word]
    return (samples.negative_log_likelihood * advantage_of_word).mean()
