"""Sentences in the space of a picture feature, and their cache."""

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from making import downloaded, write_video

import featurize
from featurize.retrieval import text_embedding
from featurize.retrieval.text_embedding import embed_texts
from test_featurize.engines.networks import assert_close
from test_featurize.extractors.generating import make, tiny_model
from test_featurize.files.fixtures import flip_bit

COLOURS = {"red": (220, 0, 0), "green": (0, 200, 0), "blue": (0, 0, 220), "white": (250, 250, 250)}
TEXTS = ["a red screen", "blue", "a red screen", "a green white screen"]
WORDS = ["<pad>", "<start>", "<unknown>", "<end>", "a", "screen", *COLOURS]


def save_tokenizer(folder):
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unknown>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    words.post_processor = tokenizers.processors.TemplateProcessing("$A <end>", special_tokens=[("<end>", 3)])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>")
    tokenizer.save_pretrained(folder)
    return tokenizer


@pytest.fixture
def siglip(tmp_path, own_cache):
    tiny_model(tmp_path / "model", "Siglip")
    save_tokenizer(tmp_path / "model")
    return str(tmp_path / "model")


@pytest.mark.parametrize("kind", ["Siglip", "CLIP", "XCLIP"])
def test_each_text_gets_the_models_own_embedding(tmp_path, own_cache, kind):
    model = tiny_model(tmp_path, kind)
    save_tokenizer(tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    padding = {"padding": "max_length", "max_length": 64} if kind == "Siglip" else {}
    embeddings = embed_texts(str(tmp_path), None, TEXTS, "cpu")
    assert embeddings.dtype == np.float16
    assert len(np.unique(embeddings, axis=0)) == len(set(TEXTS))
    for text, embedding in zip(TEXTS, embeddings):
        with torch.no_grad():
            expected = model.get_text_features(input_ids=tokenizer(text, return_tensors="pt", **padding).input_ids)
        assert_close(embedding, expected.pooler_output[0].numpy(), 2e-3)


def test_a_text_is_computed_once(siglip, monkeypatch):
    first = embed_texts(siglip, None, TEXTS, "cpu")
    monkeypatch.delattr(text_embedding, "load_encoder")
    np.testing.assert_array_equal(embed_texts(siglip, None, TEXTS[::-1], "cpu"), first[::-1])


def test_a_flipped_bit_changes_no_embedding(siglip, own_cache):
    expected = embed_texts(siglip, None, TEXTS, "cpu")
    for name in ("vectors.npy", "contents.json"):
        (file,) = own_cache.glob(f"sentences/*/*/{name}")
        flip_bit(file)
        np.testing.assert_array_equal(embed_texts(siglip, None, TEXTS, "cpu"), expected)


def test_a_model_without_a_text_encoder_is_refused(tmp_path, own_cache):
    tiny_model(tmp_path, "Dinov2")
    save_tokenizer(tmp_path)
    with pytest.raises(featurize.InputError, match="has no text encoder"):
        embed_texts(str(tmp_path), None, TEXTS, "cpu")


def save_siglip(folder):
    """A tiny SigLIP with its tokenizer."""
    tiny_model(folder, "Siglip")
    save_tokenizer(folder)
    return folder


def extract_screens(folder, extractor):
    """A store of four clips, each of one colour. The white one is for validation."""
    clips = []
    for name, colour in COLOURS.items():
        video = write_video(folder / f"{name}.mp4", colour=colour)
        clips.append(featurize.Clip(name, str(video), "val" if name == "white" else "train", (f"a {name} screen",)))
    featurize.extract(clips, folder / "store", {"xclip": extractor}, workers=0, device="cpu")
    return folder / "store"


def test_a_caption_model_retrieves_through_the_features_own_model(tmp_path, own_cache):
    import caption

    tiny_model(tmp_path / "model", "XCLIP")
    save_tokenizer(tmp_path / "model")
    store = extract_screens(tmp_path, make("xclip", weights=tmp_path / "model"))
    run = tmp_path / "run"
    caption.train(store, run, preset="best", features="xclip", retrieval={"siglip": 0}, epochs=3, hidden=16)
    describer = caption.load(run, consensus=8)
    assert describer.caption(tmp_path / "red.mp4") == describer.decode(store, ids=["red"])[0].text
    # One sample and one beam give two sentences at most. The rest are the retrieved captions that keep the limits.
    (white,) = caption.load(run, consensus=1, beam=1, retrieved_share=1).decode(store, "val")
    assert {text for text, _ in white.alternatives} >= {"a red screen", "a green screen", "a blue screen"}
    (short,) = caption.load(run, consensus=1, max_words=2).decode(store, "val")
    assert max(len(text.split()) for text, _ in short.alternatives) <= 2


@pytest.mark.models
def test_the_real_xclip_matches_each_screen_with_its_colour(tmp_path):
    extractor = make("xclip")
    downloaded(extractor)
    store = featurize.open_store(extract_screens(tmp_path, extractor))
    rows = np.stack([store.read("xclip", name).values.mean(0) for name in COLOURS])
    texts = embed_texts(extractor.model, None, [f"a {name} screen" for name in COLOURS], "cpu").astype("f4")
    similarity = rows @ (texts / np.linalg.norm(texts, axis=1, keepdims=True)).T
    assert similarity.argmax(1).tolist() == [0, 1, 2, 3]
