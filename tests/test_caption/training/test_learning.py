"""What training learns, and when it stops."""

import dataclasses

import numpy as np
import pytest
import torch
from making import SMALL
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import caption
from caption.runs.run import load_run, read_run
from caption.runs.settings import SearchSettings
from caption.training.self_critical import draw_samples
from featurize import Error, InputError, open_store
from test_caption.models import tiny
from test_caption.models.names import SCRATCH_MODELS
from test_caption.stores import CHINESE, QUICK, import_store, make_clips, make_rows, share_right


@pytest.mark.parametrize("model", SCRATCH_MODELS)
def test_every_model_learns(world, tmp_path, model):
    # S2VT sees the clip only through its state. At the others' rate, one seed in three leaves it stuck.
    gentler = {"learning_rate": 0.01, "epochs": 20} if model == "s2vt" else {}
    caption.train(world, tmp_path / "run", model=model, **SMALL | gentler)
    assert share_right(world, tmp_path / "run") > 0.9
    assert caption.explain(tmp_path / "run", world, limit=2)["clips"][0]["words"][0]["word"] == "a"


def test_sound_is_named_only_with_sound(world, trained, tmp_path):
    caption.train(world, tmp_path / "run", features="picture", **SMALL)
    assert share_right(world, tmp_path / "run") < 0.6 < share_right(world, trained)


@pytest.mark.parametrize(("segmented", "expected"), [(False, "一个红色的球在滚动"), (True, "一个 红色的 球在滚动")])
def test_chinese(tmp_path, segmented, expected):
    store = import_store(tmp_path / "store", clips=make_clips(CHINESE))
    folder = tmp_path / "run"
    caption.train(store, folder, segmented=segmented, **SMALL | {"epochs": 30})
    assert caption.load(folder).decode(store)[0].text == expected
    assert caption.evaluate(folder, store=store, segmented=segmented)["ROUGE-L"] == pytest.approx(1)
    words = [entry["word"] for entry in caption.explain(folder, store, limit=1)["clips"][0]["words"]]
    assert words == caption.tokenize(expected, segmented=segmented)


def test_captions_of_characters_may_be_longer_by_default(tmp_path):
    store = import_store(tmp_path / "store", clips=make_clips(CHINESE))
    caption.train(store, tmp_path / "run", **QUICK | {"search.max_words": 12})
    settings = read_run(tmp_path / "run").settings
    assert (settings.max_words, settings.search.max_words) == (100, 12)


def test_self_critical_training_raises_the_reward(world, tmp_path):
    settings = SMALL | {"epochs": 1, "learning_rate": 0.008, "self_critical_epochs": 8, "self_critical_rate": 0.01}
    history = caption.train(world, tmp_path / "run", **settings)
    assert history[-1]["val_cider"] > history[0]["val_cider"] + 1


def test_stops_early_and_keeps_the_best(world, tmp_path):
    settings = SMALL | {"epochs": 40, "patience": 1, "learning_rate": 0.2}
    history = caption.train(world, tmp_path / "run", tensorboard=True, **settings)
    assert len(history) < 40
    assert [epoch["best"] for epoch in history[-2:]] == [True, False]
    logged = EventAccumulator(str(tmp_path / "run/tensorboard")).Reload().Scalars("val_loss")
    assert [event.value for event in logged] == pytest.approx([epoch["val_loss"] for epoch in history])


def test_with_gradients_clipped_to_nothing_each_validation_is_the_same(small, tmp_path):
    """So validation has no dropout either."""
    settings = SMALL | {"epochs": 2, "gradient_clip": 1e-20, "dropout": 0.5}
    first, second = caption.train(small.store, tmp_path / "run", **settings)
    assert first["val_loss"] == pytest.approx(second["val_loss"], abs=1e-6)


def test_kims_preset_with_glove(world, tmp_path):
    glove = tmp_path / "glove.txt"
    glove.write_text("".join(word + f" {value}" * 300 + "\n" for word, value in [("ball", 0.5), ("red", -1), ("x", 1)]))
    history = caption.train(world, tmp_path / "run", preset="kim2020", glove=glove, epochs=2, hidden=8, projection=8)
    run = load_run(tmp_path / "run", "cpu")
    ball = run.model.embedding.weight[run.vocabulary.indices["ball"]]
    assert [epoch["learning_rate"] for epoch in history] == pytest.approx([1e-3, 1e-5])
    assert ball.tolist() == pytest.approx([0.5] * 300, abs=0.01)
    with pytest.raises(InputError, match="line 1: it has 300 values"):
        caption.train(world, tmp_path / "other", glove=glove)


def test_retrieved_captions_are_a_modality_and_candidates(small, tmp_path, monkeypatch):
    def embed_texts(model, revision, texts, device):
        return np.eye(6)[[["red", "green", "blue"].index(text.split()[1]) for text in texts]]

    monkeypatch.setattr("caption.training.retrieval_index.embed_texts", embed_texts)
    folder = tmp_path / "run"
    caption.train(small.store, folder, retrieval="picture", text_models={"picture": "colours"}, **QUICK)
    assert share_right(small.store, folder, consensus=4, retrieved_share=1) == 1
    assert "retrieved captions" in caption.explain(folder, small.store, limit=1)["words_by_modality"]


def test_a_text_model_of_another_space_is_refused(tmp_path, monkeypatch):
    sentences = [f"ball {number}" for number in range(21)]
    spaces = dict(zip(["right", "wrong"], np.random.default_rng(0).normal(size=(2, 21, 16))))
    clips = [dataclasses.replace(clip, captions=[text]) for clip, text in zip(make_clips(), sentences)]
    store = import_store(tmp_path / "store", {clip.id: row[None] for clip, row in zip(clips, spaces["right"])}, clips)

    def embed_texts(model, revision, texts, device):
        return spaces[model][[sentences.index(text) for text in texts]]

    monkeypatch.setattr("caption.training.retrieval_index.embed_texts", embed_texts)
    caption.train(store, tmp_path / "right", retrieval="picture", text_models={"picture": "right"}, **QUICK)
    with pytest.raises(InputError, match="picture and wrong share no space"):
        caption.train(store, tmp_path / "wrong", retrieval="picture", text_models={"picture": "wrong"}, **QUICK)


def test_divergence_is_an_error_and_saves_no_weights(small, tmp_path):
    with pytest.raises(Error, match=r"diverged in epoch 1.*batch of c.*lower learning_rate"):
        caption.train(small.store, tmp_path / "run", **QUICK | {"learning_rate": 1e37, "batch_size": 1})
    assert not list((tmp_path / "run").glob("*.safetensors"))


@pytest.mark.parametrize("clip_id", ["c03", "c13"], ids=["training", "validation"])
def test_huge_features_are_refused_with_their_clip(tmp_path, clip_id):
    rows = make_rows()
    rows[clip_id] *= 1e30
    with pytest.raises(InputError, match=f"'{clip_id}'.*too large"):
        caption.train(import_store(tmp_path / "store", rows), tmp_path / "run", **QUICK)


def test_an_overflow_in_validation_names_the_one_clip(tmp_path, monkeypatch):
    monkeypatch.setattr("caption.runs.run.MAX_FEATURE_VALUE", np.inf)
    rows = make_rows()
    rows["c13"][:] = 3e38
    with pytest.raises(InputError, match=r"Validation clip c13: .*overflow"):
        caption.train(import_store(tmp_path / "store", rows), tmp_path / "run", **QUICK)


def test_normalisation_comes_from_the_training_set(world, trained):
    store = open_store(world)
    rows = np.concatenate([store.read("mfcc", clip.id).values for clip in store.clips("train")])
    normalizer = load_run(trained, "cpu").model.prepare.normalizers[0]
    np.testing.assert_allclose(normalizer.mean, rows.mean(0), atol=1e-5)
    np.testing.assert_allclose(normalizer.std, rows.std(0), atol=1e-5)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
@pytest.mark.parametrize("model", SCRATCH_MODELS)
def test_on_a_gpu(world, tmp_path, model):
    for name in ("a", "b"):
        caption.train(world, tmp_path / name, model=model, device="cuda", self_critical_epochs=1, **SMALL)
    assert (tmp_path / "a/weights.safetensors").read_bytes() == (tmp_path / "b/weights.safetensors").read_bytes()
    assert share_right(world, tmp_path / "a", device="cuda") > 0.9
    assert share_right(world, tmp_path / "a", device="cpu") > 0.9


def test_a_batch_that_does_not_fit_names_its_setting(small, tmp_path, monkeypatch):
    def no_room(*arguments):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr("caption.training.trainer.teacher_forcing_loss", no_room)
    with pytest.raises(Error, match="`batch_size=4`"):
        caption.train(small.store, tmp_path, hidden=8, batch_size=8)


def test_sampling_under_autocast_leaves_the_gradients_whole(monkeypatch):
    cleared = []
    clear = torch.clear_autocast_cache
    monkeypatch.setattr(torch, "clear_autocast_cache", lambda: cleared.append(clear()))
    model = tiny.build("transformer").requires_grad_(True)
    with torch.autocast("cpu", torch.bfloat16):
        samples = draw_samples(model, model.encode(tiny.inputs()), 3, 2, SearchSettings(max_words=4))
        assert cleared
    samples.negative_log_likelihood.sum().backward()
    assert model.output.weight.grad.any()
