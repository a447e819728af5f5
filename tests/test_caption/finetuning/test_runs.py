"""A fine-tuned run trains, resumes, decodes and starts another as any run does."""

import shutil

import numpy as np
import pytest
import torch

import caption
import featurize
from caption.models.retrieval import RETRIEVED
from caption.runs.clips import KeptRows
from caption.runs.run import WEIGHTS, load_run
from caption.runs.tensors import load_tensors
from caption.text.vocabulary import PAD
from featurize import InputError
from test_caption.finetuning.conftest import COLOURS, TUNING, extract_tokens, save_tiny_model

EXPECTED = [f"a {colour} wall" for colour in COLOURS]


def texts(captions):
    return [own.text for own in captions]


@pytest.mark.parametrize("search", [{}, {"consensus": 8}, {"consensus": 8, "guided": True, "beam": 12}], ids=str)
def test_it_learns_what_the_frames_show(tuned, search):
    assert texts(caption.load(tuned.run, **search).decode(tuned.store)) == EXPECTED


def test_a_copy_penalty_lowers_the_training_captions_alone(tuned):
    def scores(penalty):
        describer = caption.load(tuned.run, consensus=8, guided=True, beam=12, copy_penalty=penalty)
        return dict(describer.decode(tuned.store)[0].alternatives)

    plain = scores(0)
    assert EXPECTED[0] in plain
    assert plain.keys() - set(EXPECTED)
    assert scores(2) == pytest.approx({text: score - 2 * (text in EXPECTED) for text, score in plain.items()})


def test_raw_video_with_weights_that_have_moved(tuned, tiny_model, tmp_path):
    moved = shutil.copytree(tiny_model, tmp_path / "moved")
    assert caption.load(tuned.run, weights={"tokens": moved}).caption(tuned.videos / "v13.mp4") == EXPECTED[1]


def test_only_the_adapters_are_kept(tuned):
    weights, _ = load_tensors(tuned.run / WEIGHTS)
    assert len(weights) == 2 * 7 * 2  # layers, their linear layers, and A and B


def test_plain_peft_writes_the_same_words(tuned, tiny_model, tmp_path):
    import peft
    import transformers

    folder = shutil.copytree(tuned.run, tmp_path / "run")
    for name in ("adapter_config.json", "adapter_model.safetensors"):  # as in a run of an earlier release
        (folder / name).unlink()
    caption.train(tuned.store, folder)
    base = transformers.AutoModelForImageTextToText.from_pretrained(tiny_model)
    model = peft.PeftModel.from_pretrained(base, folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model)
    search = transformers.GenerationConfig.from_pretrained(folder)
    picture = "<fake_token_around_image><global-img>" + "<image>" * 4 + "<fake_token_around_image>"
    prompt = f"<|im_start|>User:{picture * 2}Caption this video.<end_of_utterance>\nAssistant:"
    ids = tokenizer(prompt, return_tensors="pt").input_ids
    store = featurize.open_store(tuned.store)
    for own in caption.load(folder, beam=1).decode(tuned.store):
        tokens = torch.tensor(store.read("tokens", own.id).values)
        embeddings = model.get_input_embeddings()(ids).detach()
        embeddings[ids == base.config.image_token_id] = tokens.flatten(0, 1)
        (written,) = model.generate(inputs_embeds=embeddings, generation_config=search)
        assert tokenizer.decode(written, skip_special_tokens=True).strip() == own.text in EXPECTED
    assert tokenizer.convert_tokens_to_ids("C") in search.suppress_tokens
    assert str(tiny_model.parent) not in (folder / "adapter_config.json").read_text()


def test_the_card_does_not_show_where_a_model_is_kept(tuned, tiny_model, tmp_path):
    clips = featurize.open_store(tuned.store).clips()
    tokens = {"extractor": "vision-tokens", "model": str(tiny_model), "size": 32, "count": 1}
    featurize.extract(clips, tmp_path / "store", {"tokens": tokens}, workers=0)
    settings = TUNING | {"epochs": 1, "text_models": {"tokens": tiny_model}}
    caption.train(tmp_path / "store", tmp_path / "run", **settings)
    card = (tmp_path / "run" / "README.md").read_text()
    assert tiny_model.name in card
    assert str(tiny_model.parent) not in card
    assert "base_model" not in card


def test_a_resumed_run_repeats_an_unbroken_one(tuned, tmp_path):
    settings = TUNING | {"select": "last", "averaging": 0.5}
    caption.train(tuned.store, tmp_path / "whole", **settings | {"epochs": 2})
    caption.train(tuned.store, tmp_path / "broken", **settings | {"epochs": 1})
    caption.train(tuned.store, tmp_path / "broken", epochs=2)
    assert (tmp_path / "whole" / WEIGHTS).read_bytes() == (tmp_path / "broken" / WEIGHTS).read_bytes()


def test_another_run_starts_from_it_with_other_frames(tuned, tiny_model, tmp_path):
    store = extract_tokens(tuned.videos, tiny_model, tmp_path / "store", count=1)
    (started,) = caption.train(store, tmp_path / "started", init=tuned.run, epochs=1, learning_rate=1e-6)
    (fresh,) = caption.train(store, tmp_path / "fresh", **TUNING | {"epochs": 1, "learning_rate": 1e-6})
    assert started["val_loss"] < fresh["val_loss"] / 2


def test_another_pretrained_model_is_refused(tuned, tmp_path):
    other = save_tiny_model(tmp_path / "other", seed=1)
    with pytest.raises(InputError, match="has other weights"):
        caption.load(tuned.run, weights={"tokens": other})
    store = extract_tokens(tuned.videos, other, tmp_path / "store")
    with pytest.raises(InputError, match="adapts another pretrained model"):
        caption.train(store, tmp_path / "run", init=tuned.run)


def test_the_prompt_has_captions_of_other_clips(tuned, tmp_path, monkeypatch):
    def embed_texts(model, revision, sentences, device):
        return np.eye(3)[[list(COLOURS).index(sentence.split()[1]) for sentence in sentences]]

    monkeypatch.setattr("caption.training.retrieval_index.embed_texts", embed_texts)
    store = shutil.copytree(tuned.store, tmp_path / "store")
    noise = np.random.default_rng(0).normal(0, 0.1, (15, 1, 3))
    np.savez(tmp_path / "colour.npz", **{f"v{n:02d}": np.eye(3)[n % 3] + noise[n] for n in range(15)})
    featurize.import_features(tmp_path / "colour.npz", "colour", store)
    retrieval = {"retrieval": "colour", "text_models": {"colour": "stand-in"}, "retrieved_rows": 3}
    caption.train(store, tmp_path / "run", **TUNING | retrieval | {"epochs": 1})
    run = load_run(tmp_path / "run", "cpu")
    rows = run.read_inputs(KeptRows(featurize.open_store(store)), "v00")[RETRIEVED].values.astype(int)
    prompt = [" ".join(run.vocabulary.decode(row[row != PAD])) for row in rows]
    assert [text == "a red wall" for text in prompt] == [True, True, False]  # two other training clips are red
    assert len(caption.load(tmp_path / "run").decode(store)) == 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "lora"}, "no vision tokens.*--pipeline finetune"),
        ({"preset": "finetune"}, "no vision tokens.*--pipeline finetune"),
        ({"model": "lora", "features": "picture"}, "picture in .* holds no vision tokens"),
    ],
)
def test_a_store_without_tokens_is_refused(small, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        caption.train(small.store, tmp_path / "run", **settings)


def test_explain_shows_its_captions_without_attention(tuned, tmp_path):
    explanation = caption.explain(tuned.run, tuned.store)
    assert [(clip["caption"], clip["words"]) for clip in explanation["clips"]] == [(text, []) for text in EXPECTED]
    caption.write_report(explanation, tmp_path / "report.html")
    assert EXPECTED[0] in (tmp_path / "report.html").read_text()
