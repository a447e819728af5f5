"""Each mechanism against its equations in NumPy, and the search against trying every sentence."""

import itertools
from collections import Counter

import numpy as np
import pytest
import torch

from caption.inference.search import beam_search, sample
from caption.models import MODELS
from caption.models.layers.inputs import Modality, Rows
from caption.runs.settings import SearchSettings, TrainSettings
from caption.text.vocabulary import END, START
from caption.training.batches import as_sentences
from caption.training.losses import variance_loss, weight_norm, word_logits
from caption.training.self_critical import draw

MODALITIES = [Modality("picture", 5), Modality("sound", 3, sound=True)]
LENGTHS = [[4, 2, 3], [2, 3, 0]]
SENTENCE = [4, 6, 5]


def build(name, modalities=MODALITIES, seed=0, **changes):
    torch.manual_seed(seed)
    settings = TrainSettings(model=name, projection=6, hidden=8, attention=4, embedding=7, steps=4, **changes)
    return MODELS[name](modalities, 7, settings).eval().requires_grad_(False)


def inputs(clips=slice(None)):
    """Padding holds noise, which must change nothing."""
    generator, found = torch.Generator().manual_seed(1), []
    for modality, lengths in zip(MODALITIES, map(torch.tensor, LENGTHS)):
        values, rows = (
            torch.randn(3, 4, modality.width, generator=generator)[clips],
            max(1, lengths[clips].max()),
        )
        found.append(Rows(values[:, :rows], torch.arange(rows) < lengths[clips, None]))
    return found


def stepped(model, given, words, clip=0):
    memory, owner, found = model.encode(given), torch.tensor([clip]), []
    state = model.start(memory, owner)
    for word in (START, *words):
        hidden, state, _ = model.step(memory, owner, state, torch.tensor([word]))
        found.append(model.logits(hidden)[0])
    return torch.stack(found)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


class Equations:
    def __init__(self, model):
        self.w = {key: value.numpy() for key, value in model.state_dict().items()}
        self.rows = [rows.values[0, :length].numpy() for rows, (length, *_) in zip(inputs(), LENGTHS)]
        self.words = self.w["embedding.weight"][[START, *SENTENCE]]

    def linear(self, name, x):
        return x @ self.w[f"{name}.weight"].T + self.w.get(f"{name}.bias", 0)

    def lstm(self, name, xs, state=None, way=""):
        w = {key: self.w[f"{name}.{key}_l0{way}"] for key in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")}
        (h, c), outputs = state or np.zeros((2, w["weight_hh"].shape[1])), []
        for x in xs:
            i, f, g, o = np.split(w["weight_ih"] @ x + w["weight_hh"] @ h + w["bias_ih"] + w["bias_hh"], 4)
            c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
            outputs.append(h := sigmoid(o) * np.tanh(c))
        return np.array(outputs), (h, c)

    def encoded(self, k, kind):
        if kind == "identity":
            return self.rows[k]
        x, name = np.tanh(self.linear(f"encoders.{k}.projection", self.rows[k])), f"encoders.{k}.blstm"  # (9)
        return (
            x
            if kind == "tanh"
            else np.hstack([self.lstm(name, x)[0], self.lstm(name, x[::-1], way="_reverse")[0][::-1]])
        )

    def content(self, name, s, h):
        e = self.linear(
            f"{name}.score", np.tanh(self.linear(f"{name}.query", s) + self.linear(f"{name}.key", h))
        )  # (16)
        return softmax(e[:, 0]) @ h  # (15), (10)

    def generator(self, d):
        return [
            self.linear("output", np.tanh(self.linear("from_state", s) + d(s)))
            for s in self.lstm("decoder", self.words)[0]
        ]

    def on_steps(self):
        return self.linear("projection", np.hstack([self.rows[0], self.rows[1][[0, 0, 1, 1]]]))


def agrees(model, expected, given=None):
    np.testing.assert_allclose(stepped(model, given or inputs(), SENTENCE), np.array(expected), atol=1e-5)


def test_seq2seq():
    e = Equations(model := build("seq2seq", MODALITIES[:1]))
    agrees(
        model,
        e.linear("output", e.lstm("decoder", e.words, e.lstm("encoders.0", e.rows[0])[1])[0]),
        inputs()[:1],
    )


@pytest.mark.parametrize("kind", ["blstm", "tanh", "identity"])
def test_temporal_attention(kind):
    e = Equations(model := build("temporal-attention", MODALITIES[:1], encoder=kind))
    agrees(
        model,
        e.generator(lambda s: e.linear("content", e.content("over_time", s, e.encoded(0, kind)))),
        inputs()[:1],
    )


@pytest.mark.parametrize("name", ["naive-fusion", "attentional-fusion"])
def test_fusion(name):
    e = Equations(model := build(name))

    def fused(s):
        c = [e.content(f"fusion.over_time.{k}", s, e.encoded(k, kind)) for k, kind in enumerate(["tanh", "blstm"])]
        d, b = (
            np.array([e.linear(f"fusion.contents.{k}", c[k]) for k in (0, 1)]),
            "fusion.over_modalities",
        )  # (18), (20)
        if name == "naive-fusion":
            return d.sum(0)
        v = [
            e.linear(f"{b}.score", np.tanh(e.linear(f"{b}.query", s) + e.linear(f"{b}.keys.{k}", c[k])))[0]
            for k in (0, 1)
        ]
        return softmax(np.array(v)) @ d  # (22), (21), (19)

    agrees(model, e.generator(fused))


@pytest.mark.parametrize(("fta", "fwa"), list(itertools.product([True, False], repeat=2)))
def test_kim(fta, fwa):
    e = Equations(model := build("fta-fwa", fta=fta, fwa=fwa))
    v, state, expected = e.on_steps(), (np.zeros(8), np.zeros(8)), []
    x = sigmoid(e.linear("fta.gate", e.lstm("fta.lstm", v)[0]))[:, 0] @ v if fta else v.mean(0)  # (1) to (3)
    for u in e.words:
        a = sigmoid(e.linear("fwa", np.hstack([state[0], x]))) if fwa else 1  # (4)
        _, state = e.lstm("decoder", [np.hstack([a * x, u])], state)  # (5)
        expected.append(e.w["output.weight"] @ state[0])  # (6)
    agrees(model, expected)


def test_kims_loss_terms():
    logits, mask = torch.randn(5, 7), torch.tensor([[True, True, True], [True, True, False]])
    predicted = logits.softmax(1).numpy()
    assert variance_loss(logits, mask) == pytest.approx(
        np.mean([part.var(0).sum() for part in np.split(predicted, [3])]), abs=1e-6
    )
    model = build("fta-fwa")
    matrices = [w for key, w in Equations(model).w.items() if w.ndim == 2 and key != "embedding.weight"]
    assert weight_norm(model) == pytest.approx(np.sqrt(sum((w**2).sum() for w in matrices)), rel=1e-5)


def test_s2vt():
    e = Equations(model := build("s2vt"))
    lower = e.lstm("frames", np.vstack([e.on_steps(), np.zeros((4, 6))]))[0]
    agrees(
        model,
        e.linear("output", e.lstm("language", np.hstack([lower, np.vstack([np.zeros((4, 7)), e.words])]))[0][4:]),
    )


@pytest.mark.parametrize("absent", ["zeros", "mask"])
@pytest.mark.parametrize("name", MODELS)
def test_a_batch_equals_word_by_word_and_clip_by_clip(name, absent):
    model, groups = build(name, absent=absent), [[[4], SENTENCE], [[5, 5]], [[6, 4, 4, 5], []]]
    together = word_logits(model, model.encode(inputs()), as_sentences(groups, "cpu"))
    alone = [
        stepped(model, inputs(slice(clip, clip + 1)), words) for clip, group in enumerate(groups) for words in group
    ]
    torch.testing.assert_close(together, torch.cat(alone), atol=1e-5, rtol=0)


def test_an_absent_modality_is_zeros_or_masked():
    def weight_on_sound(absent):
        model, owner = build("attentional-fusion", absent=absent), torch.arange(3)
        model.prepare.normalizers[1].mean += 5
        assert not model.prepare(inputs()).rows[1].values[2].any()
        memory = model.encode(inputs())
        return model.step(memory, owner, model.start(memory, owner), owner * 0 + START).attention.modality[:, 1]

    assert weight_on_sound("zeros").min() > 0 and (weight_on_sound("mask") == 0).tolist() == [
        False,
        False,
        True,
    ]


def test_dropout_leaves_something_to_look_at():
    model = build("attentional-fusion", absent="mask", frame_dropout=0.7, modality_dropout=0.7).train()
    seen = [model.prepare(inputs()) for _ in range(30)]
    assert all(p.present.any(1).all() and not p.present[2, 1] and p.rows[0].mask[:, 0].all() for p in seen)
    assert {int(p.rows[0].mask[0].sum()) for p in seen} >= {1, 2} and any(not p.present[0].all() for p in seen)


def sharp(name, seed=0):
    model = build(name, seed=seed)
    model.output.weight *= 8
    return model


def log_probability(models, clip, words):
    shares = sum(stepped(model, inputs(), words, clip).softmax(1) for model in models) / len(models)
    return float(shares[range(len(words) + 1), [*words, END]].log().sum())


@pytest.mark.parametrize("name", MODELS)
def test_a_wide_beam_is_exhaustive_and_beam_1_is_greedy(name):
    models = [sharp(name), sharp("seq2seq", 1)][: 1 + (name == "s2vt")]  # and one ensemble
    encoded = [(model, model.encode(inputs())) for model in models]
    sentences = [list(words) for length in (1, 2, 3) for words in itertools.product([4, 5, 6], repeat=length)]
    wide = beam_search(encoded, 3, SearchSettings(beam=40, max_words=3, length_penalty=0.5))
    narrow = beam_search(encoded, 3, SearchSettings(beam=1, max_words=6))
    for clip in range(3):
        scores = [log_probability(models, clip, words) / (len(words) + 1) ** 0.5 for words in sentences]
        assert wide[clip][0].words == sentences[np.argmax(scores)]
        assert [found.score for found in wide[clip]] == pytest.approx(sorted(scores, reverse=True), abs=1e-4)
        greedy = []
        while len(greedy) < 6:
            shares = sum(stepped(model, inputs(), greedy, clip)[-1].softmax(0) for model in models)
            if (word := max([4, 5, 6] + [END] * bool(greedy), key=shares.__getitem__)) == END:
                break
            greedy.append(word)
        assert narrow[clip][0].words == greedy


@pytest.mark.parametrize("n", [1, 2])
def test_length_and_repetition_control(n):
    model = sharp("attentional-fusion")
    for found in beam_search(
        [(model, model.encode(inputs()))], 3, SearchSettings(beam=5, min_words=3, max_words=6, no_repeat=n)
    ):
        for words, _ in found:
            grams = [tuple(words[at : at + n]) for at in range(len(words) - n + 1)]
            assert 3 <= len(words) <= 6 and len(set(grams)) == len(grams)


def test_samples_follow_the_model():
    model = sharp("attentional-fusion")
    drawn = sample(
        [(model, model.encode(inputs()))], torch.rand(3, 3000, 3), SearchSettings(max_words=2, temperature=1)
    )
    first = np.bincount([words[0] for words in drawn[1]], minlength=7)[4:] / 3000
    np.testing.assert_allclose(first, stepped(model, inputs(), [], 1)[0, 4:].softmax(0), atol=0.03)


@pytest.mark.parametrize("name", ["attentional-fusion", "transformer"])
def test_self_critical_samples_are_scored_as_they_were_drawn(name):
    model, count = build(name, dropout=0.5).train(), 4000
    search = SearchSettings(max_words=2, no_repeat=1, temperature=0.5)
    drawn = draw(model, model.encode(inputs(slice(1))), 1, count, search)
    sentences = list(map(tuple, drawn.samples[0]))
    chances = torch.zeros(count).index_add(0, drawn.sentence, -drawn.surprise).exp().tolist()
    stated = dict(zip(sentences, chances))
    assert chances == pytest.approx([stated[sentence] for sentence in sentences], abs=1e-6)
    assert sum(stated.values()) == pytest.approx(1, abs=1e-5) and model.dropout.training
    assert {words: n / count for words, n in Counter(sentences).items()} == pytest.approx(stated, abs=0.025)
