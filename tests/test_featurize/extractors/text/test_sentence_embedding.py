"""Embeddings of a text feature's rows, against transformers' own networks."""

import json

import numpy as np
import pytest
import torch
import transformers
from making import downloaded

import featurize
from featurize.extractors.text.sentence_embedding import SentenceEmbedding
from featurize.features import TEXT
from featurize.retrieval.text_embedding import embed_texts
from test_featurize.engines.networks import assert_close
from test_featurize.extractors.text import tiny

TEXTS = ["the dog runs", "", "a red ball is under the blue cat", "a dog " * 20]
MAX_TOKENS = 12


def save_sentence_model(folder, kind="Bert", pooling="mean_tokens", modules=("Transformer", "Pooling")):
    torch.manual_seed(0)
    config = getattr(transformers, f"{kind}Config")(**tiny.TEXT, initializer_range=0.3)
    model = transformers.AutoModel.from_config(config).eval()
    model.save_pretrained(folder)
    tiny.make_tokenizer().save_pretrained(folder)
    (folder / "1_Pooling").mkdir()
    files = {
        "modules.json": [{"type": f"sentence_transformers.models.{name}", "path": "1_Pooling"} for name in modules],
        "1_Pooling/config.json": {"pooling_mode_max_tokens": False, f"pooling_mode_{pooling}": True},
        "sentence_bert_config.json": {"max_seq_length": MAX_TOKENS},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return model


def plain_embeddings(folder, texts, pooling="mean_tokens", max_tokens=MAX_TOKENS):
    model = transformers.AutoModel.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    vectors = []
    for text in texts:
        with torch.no_grad():
            states = model(**tokenizer(text, truncation=True, max_length=max_tokens, return_tensors="pt"))[0][0]
        vectors.append(states.mean(0) if pooling == "mean_tokens" else states[0])
    return torch.nn.functional.normalize(torch.stack(vectors)).numpy()


@pytest.mark.usefixtures("no_trial")
@pytest.mark.parametrize(("kind", "pooling"), [("Bert", "mean_tokens"), ("XLMRoberta", "cls_token")])
def test_rows_and_queries_get_the_models_own_embeddings(tmp_path, kind, pooling):
    save_sentence_model(tmp_path, kind, pooling)
    expected = plain_embeddings(tmp_path, TEXTS, pooling)
    rows = SentenceEmbedding(weights=str(tmp_path)).load(featurize.Runtime())(np.array(TEXTS, TEXT))
    assert_close(rows, expected)
    assert_close(embed_texts(str(tmp_path), None, TEXTS, "cpu"), expected, 2e-2)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"pooling": "max_tokens"}, "pools by"), ({"modules": ("Transformer", "Pooling", "Dense")}, "Dense")],
)
def test_a_model_that_would_give_other_vectors_than_its_own_is_refused(tmp_path, changes, cause):
    save_sentence_model(tmp_path, **changes)
    with pytest.raises(featurize.InputError, match=cause):
        SentenceEmbedding(weights=str(tmp_path)).recipe()


@pytest.mark.models
def test_the_real_model_finds_a_meaning_across_languages():
    extractor = SentenceEmbedding()
    folder = downloaded(extractor)
    texts = ["power cut", "Ein Sturm hat den Strom unterbrochen.", "Cut the onions into rings."]
    rows = extractor.load(featurize.Runtime(engine="torch"))(np.array(texts, TEXT))
    assert_close(rows, plain_embeddings(folder, texts, max_tokens=128))
    assert rows[0] @ rows[1] > rows[0] @ rows[2]
