"""The decoder and its beam search, against the transformers model's own forward pass."""

import itertools

import numpy as np
import pytest
import torch
from transformers.modeling_outputs import BaseModelOutput

from featurize.engines.runtime import NetworkSpec, Runtime
from featurize.extractors.audio.speech.beam_search import beam_search
from featurize.extractors.audio.speech.decoder import Decoder, DecoderNetwork
from featurize.extractors.audio.speech.special_tokens import SpecialTokens
from test_featurize.extractors.audio.speech.speaking import END, GENERATION, START, tiny_whisper


@pytest.fixture(scope="module")
def model():
    return tiny_whisper().requires_grad_(False)


@pytest.fixture
def states():
    return torch.randn(1, 30, 16, generator=torch.Generator().manual_seed(1))


def forward(model, states, tokens, **options):
    outputs = BaseModelOutput(states.expand(len(tokens), -1, -1))
    return model(encoder_outputs=outputs, decoder_input_ids=torch.tensor(tokens), use_cache=False, **options)


def test_beams_that_branch_and_swap_get_the_logits_of_their_own_tokens(model, states):
    decoder = Decoder(DecoderNetwork(model), states)
    decoder.feed([[START, 1, 2]])
    decoder.keep_beams([0, 0])
    decoder.feed([[3], [4]])
    decoder.keep_beams([1, 0, 1])
    expected = forward(model, states, [[START, 1, 2, 4, 5], [START, 1, 2, 3, 6], [START, 1, 2, 4, 7]]).logits[:, -1]
    torch.testing.assert_close(decoder.feed([[5], [6], [7]]), expected, atol=1e-3, rtol=0)


def test_engines_can_be_tried_on_it(model, own_cache):
    spec = NetworkSpec(lambda: DecoderNetwork(model), "key", (1,), vocabulary_size=END)
    logits = Runtime().load_in_place(spec)(np.array([[1], [2], [1]]))
    np.testing.assert_allclose(logits[0], logits[2], atol=1e-4)
    assert not np.allclose(logits[0], logits[1])


def test_attention_to_the_sound_is_the_model_s_own(model, states):
    layers = forward(model, states, [[START, 1, 2]], output_attentions=True).cross_attentions
    found = Decoder(DecoderNetwork(model), states).sound_attention(0, [START, 1, 2], [(1, 0), (0, 1)], positions=30)
    torch.testing.assert_close(found, torch.stack([layers[1][0, 0], layers[0][0, 1]]), atol=1e-4, rtol=0)


def test_a_wide_beam_finds_the_best_of_all_texts(model, states):
    special = SpecialTokens(**GENERATION, suppress_tokens=list(range(3, END)))
    scores = {}
    for length in range(3):
        for text in itertools.product(range(3), repeat=length):
            log_probabilities = forward(model, states, [[START, *text]]).logits[0].log_softmax(-1)
            scores[text] = log_probabilities[range(length + 1), [*text, END]].mean().item()
    (best,) = beam_search(Decoder(DecoderNetwork(model), states), [[START]], special, beams=36, max_tokens=[3])
    assert tuple(best.tokens) == max(scores, key=scores.get)
    assert best.score == pytest.approx(max(scores.values()), abs=1e-3)


def test_a_text_that_never_ends_is_no_result(model, states):
    decoder = Decoder(DecoderNetwork(model), states)
    assert beam_search(decoder, [[START]], SpecialTokens(**GENERATION), beams=1, max_tokens=[999]) == [None]


def test_pieces_that_are_searched_together_get_their_own_texts(model):
    states = 3 * torch.randn(4, 30, 16, generator=torch.Generator().manual_seed(2))
    special = SpecialTokens(**GENERATION, suppress_tokens=list(range(3, END)))
    network = DecoderNetwork(model)
    limits = [2, 9, 5, 7]
    together = beam_search(Decoder(network, states), [[START]] * 4, special, 5, limits)
    assert len({text.log_probability for text in together}) == 4
    for own_states, limit, text in zip(states, limits, together):
        (alone,) = beam_search(Decoder(network, own_states[None]), [[START]], special, 5, [limit])
        assert text.tokens == alone.tokens
        assert text.score == pytest.approx(alone.score, abs=1e-3)
