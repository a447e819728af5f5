"""Each model against its paper's equations in NumPy. One-letter names are the papers'."""

import numpy as np
import pytest
from scipy.special import expit, softmax

from caption.text.vocabulary import START
from test_caption.models.tiny import LENGTHS, MODALITIES, SENTENCE, build, inputs, logits_by_step


class Equations:
    """The model's weights, applied to the first clip and to SENTENCE."""

    def __init__(self, model):
        self.model = model
        self.weights = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
        self.rows = [rows.values[0, : lengths[0]].numpy() for rows, lengths in zip(inputs(), LENGTHS)]
        self.words = self.weights["embedding.weight"][[START, *SENTENCE]]

    def linear(self, name, x):
        return x @ self.weights[f"{name}.weight"].T + self.weights.get(f"{name}.bias", 0)

    def lstm(self, name, sequence, state=None, direction=""):
        keys = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        w_input, w_hidden, b_input, b_hidden = (self.weights[f"{name}.{key}_l0{direction}"] for key in keys)
        h, c = state or np.zeros((2, w_hidden.shape[1]))
        outputs = []
        for x in sequence:
            i, f, g, o = np.split(w_input @ x + w_hidden @ h + b_input + b_hidden, 4)
            c = expit(f) * c + expit(i) * np.tanh(g)
            h = expit(o) * np.tanh(c)
            outputs.append(h)
        return np.array(outputs), (h, c)

    def encoded(self, k, kind):
        if kind == "identity":
            return self.rows[k]
        x = np.tanh(self.linear(f"encoders.{k}.projection", self.rows[k]))  # (9)
        if kind == "tanh":
            return x
        forward, _ = self.lstm(f"encoders.{k}.blstm", x)
        backward, _ = self.lstm(f"encoders.{k}.blstm", x[::-1], direction="_reverse")
        return np.hstack([forward, backward[::-1]])

    def energy(self, name, key_name, s, h):
        return self.linear(f"{name}.score", np.tanh(self.linear(f"{name}.query", s) + self.linear(key_name, h)))

    def content(self, name, s, h):
        e = self.energy(name, f"{name}.key", s, h)  # (16)
        return softmax(e[:, 0]) @ h  # (15), (10)

    def generator(self, d):
        states, _ = self.lstm("decoder", self.words)
        return [self.linear("output", np.tanh(self.linear("from_state", s) + d(s))) for s in states]

    def on_steps(self):
        return self.linear("projection", np.hstack([self.rows[0], self.rows[1][[0, 0, 1, 1]]]))

    def assert_model_gives(self, expected):
        batch = inputs()[: len(self.model.modalities)]
        np.testing.assert_allclose(logits_by_step(self.model, batch, SENTENCE), np.array(expected), atol=1e-5)


def test_seq2seq():
    paper = Equations(build("seq2seq", MODALITIES[:1]))
    _, encoder_state = paper.lstm("encoders.0", paper.rows[0])
    states, _ = paper.lstm("decoder", paper.words, encoder_state)
    paper.assert_model_gives(paper.linear("output", states))


@pytest.mark.parametrize("kind", ["blstm", "tanh", "identity"])
def test_temporal_attention(kind):
    paper = Equations(build("temporal-attention", MODALITIES[:1], encoder=kind))
    h = paper.encoded(0, kind)
    paper.assert_model_gives(paper.generator(lambda s: paper.linear("content", paper.content("over_time", s, h))))


@pytest.mark.parametrize("name", ["naive-fusion", "attentional-fusion"])
def test_fusion(name):
    paper = Equations(build(name))
    h = [paper.encoded(0, "tanh"), paper.encoded(1, "blstm")]

    def fused(s):
        c = [paper.content(f"fusion.over_time.{k}", s, h[k]) for k in (0, 1)]
        d = np.array([paper.linear(f"fusion.contents.{k}", c[k]) for k in (0, 1)])  # (18), (20)
        if name == "naive-fusion":
            return d.sum(0)
        v = [paper.energy("fusion.over_modalities", f"fusion.over_modalities.keys.{k}", s, c[k]) for k in (0, 1)]
        return softmax(np.concatenate(v)) @ d  # (22), (21), (19)

    paper.assert_model_gives(paper.generator(fused))


@pytest.mark.parametrize("fta", [True, False])
@pytest.mark.parametrize("fwa", [True, False])
def test_kim(fta, fwa):
    paper = Equations(build("fta-fwa", fta=fta, fwa=fwa))
    v = paper.on_steps()
    x = v.mean(0)
    if fta:
        states, _ = paper.lstm("fta.lstm", v)  # (1)
        x = expit(paper.linear("fta.gate", states))[:, 0] @ v  # (2), (3)
    state = (np.zeros(8), np.zeros(8))
    expected = []
    for u in paper.words:
        a = expit(paper.linear("fwa", np.hstack([state[0], x]))) if fwa else 1  # (4)
        _, state = paper.lstm("decoder", [np.hstack([a * x, u])], state)  # (5)
        expected.append(paper.weights["output.weight"] @ state[0])  # (6)
    paper.assert_model_gives(expected)


def test_s2vt():
    paper = Equations(build("s2vt"))
    frames_then_zeros = np.vstack([paper.on_steps(), np.zeros((4, 6))])
    zeros_then_words = np.vstack([np.zeros((4, 7)), paper.words])
    lower, _ = paper.lstm("frames", frames_then_zeros)
    upper, _ = paper.lstm("language", np.hstack([lower, zeros_then_words]))
    paper.assert_model_gives(paper.linear("output", upper[4:]))
