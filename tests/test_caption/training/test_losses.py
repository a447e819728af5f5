"""Kim et al.'s loss terms, and the samples of self-critical training."""

from collections import Counter

import numpy as np
import pytest
import torch

from caption.runs.settings import OptimizerSettings, SearchSettings
from caption.training.batches import Batch, as_sentences
from caption.training.losses import teacher_forcing_loss, variance_loss, weight_norm, word_logits
from caption.training.self_critical import draw_samples
from test_caption.models.tiny import build, inputs


def test_variance_loss():
    logits = torch.randn(5, 7)
    mask = torch.tensor([[True, True, True], [True, True, False]])
    sentences = np.split(logits.softmax(1).numpy(), [3])
    assert variance_loss(logits, mask) == pytest.approx(np.mean([own.var(0).sum() for own in sentences]), abs=1e-6)


def test_label_smoothing_gives_a_share_of_each_target_to_all_words():
    model = build("attentional-fusion")
    sentences = as_sentences([[[4, 5]], [[5]], [[4]]], model.device)
    surprises = -word_logits(model, model.encode(inputs()), sentences).log_softmax(1)
    expected = 0.7 * surprises.gather(1, sentences.targets[:, None]).mean() + 0.3 * surprises.mean()
    loss = teacher_forcing_loss(model, Batch([0, 1, 2], inputs(), sentences), OptimizerSettings(label_smoothing=0.3))
    assert loss.item() == pytest.approx(expected.item(), abs=1e-5)


def test_weight_norm():
    model = build("fta-fwa")
    matrices = [weight for name, weight in model.state_dict().items() if weight.ndim == 2 and "embedding" not in name]
    expected = np.sqrt(sum((matrix.numpy() ** 2).sum() for matrix in matrices))
    assert weight_norm(model) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", ["attentional-fusion", "transformer"])
def test_self_critical_samples_are_scored_as_they_were_drawn(name):
    count = 4000
    model = build(name, dropout=0.5).train()
    search = SearchSettings(max_words=2, no_repeat=1, temperature=0.5)
    samples = draw_samples(model, model.encode(inputs(slice(1))), 1, count, search)
    sentences = list(map(tuple, samples.sentences[0]))
    log_likelihoods = torch.zeros(count).index_add(0, samples.sentence_of_word, -samples.negative_log_likelihood)
    probabilities = log_likelihoods.exp().tolist()
    stated = dict(zip(sentences, probabilities))
    observed = {sentence: times / count for sentence, times in Counter(sentences).items()}
    assert probabilities == pytest.approx([stated[sentence] for sentence in sentences], abs=1e-6)
    assert sum(stated.values()) == pytest.approx(1, abs=1e-5)
    assert observed == pytest.approx(stated, abs=0.025)
    assert model.dropout.training
