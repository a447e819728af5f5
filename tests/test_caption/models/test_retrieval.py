"""Finding the training captions nearest to a clip."""

import numpy as np

from caption.models.retrieval import Retriever
from featurize import Features


def as_features(vector):
    return {"f": Features(vector[None], np.zeros((1, 2)))}


def test_a_clip_never_gets_its_own_captions():
    vectors = np.random.default_rng(0).normal(size=(5, 16))
    vectors[3] = vectors[0] + vectors[3] / 5
    captions = {f"c{number}": [f"of {number}"] * 2 for number in range(5)}
    retriever = Retriever(captions, {"clips/f": vectors, "captions/f": vectors.repeat(2, 0)}, {"f": 1})

    def nearest(clip_id, vector):
        indices, _ = retriever.nearest(clip_id, as_features(vector), 99)
        return [retriever.texts[index] for index in indices]

    like_the_first = vectors[0] + vectors[1] / 20
    assert nearest(None, like_the_first)[0] == "of 0"
    for texts in (nearest("c0", like_the_first), nearest(None, vectors[0])):
        assert texts[0] == "of 3"
        assert "of 0" not in texts


def test_a_generic_caption_is_discounted():
    random = np.random.default_rng(0)
    scales = [4, *[1] * 31]
    clips = random.normal(size=(200, 32)) * scales
    texts = clips + random.normal(size=clips.shape)
    texts[0] = np.eye(32)[0]  # the direction that clips differ in most
    queries = random.normal(size=(100, 32)) * scales

    def times_found(**more_arrays):
        arrays = {"clips/f": clips, "captions/f": texts, **more_arrays}
        retriever = Retriever({f"c{number}": ["a"] for number in range(200)}, arrays, {"f": 1})
        return sum(0 in retriever.nearest(None, as_features(query), 10)[0] for query in queries)

    assert times_found() < 0.7 * times_found(hubness=np.zeros(200))
