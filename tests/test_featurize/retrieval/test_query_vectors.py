"""A query's vector in a stored feature's own space."""

import numpy as np
import PIL.Image
import pytest
import torch
from making import write_video

import featurize
from featurize.extractors.text.sentence_embedding import SentenceEmbedding
from featurize.features import TextRow
from featurize.retrieval.query_vectors import embed
from test_featurize.engines.networks import assert_close
from test_featurize.extractors.generating import make, tiny_model
from test_featurize.extractors.text.test_sentence_embedding import save_sentence_model
from test_featurize.retrieval.test_text_embedding import save_tokenizer

pytestmark = pytest.mark.usefixtures("no_trial")
RED = (220, 0, 0)


class Says(featurize.Extractor):
    name = "says"

    def needs(self):
        return featurize.Frames(featurize.View((8, 8)), count=2)

    def row_type(self):
        return TextRow()

    def load(self, runtime):
        return lambda batch: ["the dog runs"] * len(batch)


def test_texts_and_pictures_lie_where_the_features_own_model_puts_them(tmp_path):
    model = tiny_model(tmp_path / "clip", "CLIP")
    tokenizer = save_tokenizer(tmp_path / "clip")
    save_sentence_model(tmp_path / "sentences")
    pipeline = {
        "seen": make("hf-image", model="tiny", weights=tmp_path / "clip", count=1),
        "said": Says(),
        "meant": SentenceEmbedding(of="said", weights=str(tmp_path / "sentences")),
        "mfcc": make("mfcc"),
    }
    store = tmp_path / "s.zarr"
    featurize.extract(write_video(tmp_path / "red.mp4", colour=RED), store, pipeline, workers=0, device="cpu")
    opened = featurize.open_store(store)

    with torch.no_grad():
        expected = model.get_text_features(input_ids=tokenizer("a red screen", return_tensors="pt").input_ids)
    expected = torch.nn.functional.normalize(expected.pooler_output)[0].numpy()
    assert_close(embed(store, "seen", "A red screen", device="cpu"), expected)
    assert embed(opened, "seen", ["blue", "a red screen"], device="cpu").shape == (2, 32)

    PIL.Image.new("RGB", (64, 48), RED).save(tmp_path / "red.png")
    (row,) = opened.read("seen", "red").values
    assert embed(store, "seen", picture=tmp_path / "red.png", device="cpu") @ row / np.linalg.norm(row) > 0.99

    meant = opened.read("meant", "red")
    assert meant.times.tolist() == opened.read("said", "red").times.tolist()
    assert_close(embed(store, "meant", "the dog runs", device="cpu"), meant.values[0])
    with pytest.raises(featurize.InputError, match="cannot be compared with mfcc"):
        embed(store, "mfcc", "a dog")
