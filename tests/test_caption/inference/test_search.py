"""The search against trying every sentence."""

import itertools

import numpy as np
import pytest
import torch

from caption.inference.search import beam_search, sample
from caption.runs.run import NotFiniteError
from caption.runs.settings import SearchSettings
from caption.text.vocabulary import END
from test_caption.models.names import SCRATCH_MODELS
from test_caption.models.tiny import WORDS, build, inputs, logits_by_step


def confident(name, seed=0):
    model = build(name, seed=seed)
    model.output.weight *= 8
    return model


def encoded(*models):
    return [(model, model.encode(inputs())) for model in models]


def mean_probabilities(models, clip, words):
    return sum(logits_by_step(model, inputs(), words, clip).softmax(1) for model in models) / len(models)


def log_probability(models, clip, words):
    probabilities = mean_probabilities(models, clip, words)
    return float(probabilities[range(len(words) + 1), [*words, END]].log().sum())


def greedy(models, clip, max_words):
    words = []
    while len(words) < max_words:
        allowed = [*WORDS, END] if words else WORDS
        word = max(allowed, key=mean_probabilities(models, clip, words)[-1].__getitem__)
        if word == END:
            break
        words.append(word)
    return words


@pytest.mark.parametrize("names", [*([name] for name in SCRATCH_MODELS), ["s2vt", "seq2seq"]], ids="+".join)
def test_a_wide_beam_is_exhaustive_and_beam_1_is_greedy(names):
    models = [confident(name, seed) for seed, name in enumerate(names)]
    sentences = [list(words) for length in (1, 2, 3) for words in itertools.product(WORDS, repeat=length)]
    wide = beam_search(encoded(*models), 3, SearchSettings(beam=40, max_words=3, length_penalty=0.5))
    narrow = beam_search(encoded(*models), 3, SearchSettings(beam=1, max_words=6))
    for clip in range(3):
        scores = [log_probability(models, clip, words) / (len(words) + 1) ** 0.5 for words in sentences]
        assert wide[clip][0].words == sentences[np.argmax(scores)]
        assert [own.score for own in wide[clip]] == pytest.approx(sorted(scores, reverse=True), abs=1e-4)
        assert narrow[clip][0].words == greedy(models, clip, 6)


@pytest.mark.parametrize("size", [1, 2])
def test_length_and_repetition_control(size):
    settings = SearchSettings(beam=5, min_words=3, max_words=6, no_repeat=size)
    beams = beam_search(encoded(confident("attentional-fusion")), 3, settings)
    for words, _ in itertools.chain.from_iterable(beams):
        ngrams = [tuple(words[start : start + size]) for start in range(len(words) - size + 1)]
        assert 3 <= len(words) <= 6
        assert len(set(ngrams)) == len(ngrams)


def test_samples_follow_the_model():
    model = confident("attentional-fusion")
    drawn = sample(encoded(model), torch.rand(3, 3000, 3), SearchSettings(max_words=2, temperature=1))
    first_words = [words[0] for words in drawn[1]]
    expected = logits_by_step(model, inputs(), [], clip=1)[0, WORDS].softmax(0)
    np.testing.assert_allclose([first_words.count(word) / 3000 for word in WORDS], expected, atol=0.03)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_scores_that_are_not_finite_stop_the_search(value):
    model = build("seq2seq")
    model.output.bias[END] = value
    with pytest.raises(NotFiniteError):
        beam_search(encoded(model), 3, SearchSettings())
    with pytest.raises(NotFiniteError):
        sample(encoded(model), torch.rand(3, 2, 31), SearchSettings())


def test_a_temperature_that_overflows_is_named():
    with pytest.raises(NotFiniteError, match="temperature"):
        sample(encoded(build("seq2seq")), torch.rand(3, 2, 31), SearchSettings(temperature=1e-44))
