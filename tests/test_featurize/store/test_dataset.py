"""A store as a PyTorch dataset."""

import pickle

import numpy as np
import torch
from scored import scored_store

from featurize import open_store
from featurize.store.decisions import Shot


def test_pytorch_dataset(world):
    dataset = pickle.loads(pickle.dumps(open_store(world).dataset(["picture"], "test", max_rows=4)))
    clips, batch = next(iter(torch.utils.data.DataLoader(dataset, batch_size=18, collate_fn=dataset.collate)))
    values, mask = batch["picture"]
    assert values.shape == (18, 4, 6) and {clip.split for clip in clips} == {"test"}
    np.testing.assert_array_equal(values[5][mask[5]], open_store(world).read("picture", clips[5].id, 4).values)


def test_a_dataset_joins_features_and_leaves_out_dropped_shots(tmp_path):
    scores = {"slow": ([], {"a": [1, 2, 3, 4], "b": [5]}), "short": ([], {"a": [7, 8], "b": [9]})}
    store = scored_store(tmp_path, {"a": [0, 1, 4], "b": [0, 1]}, scores)
    assert store.join(["slow", "short"], "a").values.tolist() == [[1, 7], [2, 8], [3, 0], [4, 0]]
    store.decisions().add("a", "verdict", "drop", Shot(0, 1))
    dataset = pickle.loads(pickle.dumps(store.dataset(["slow", "short"], join=True)))
    values, mask = dataset.collate(list(dataset))[1]["slow+short"]
    assert values.tolist() == [[[2, 8], [3, 0], [4, 0]], [[5, 9], [0, 0], [0, 0]]]
    assert mask.sum(1).tolist() == [[3, 1], [1, 1]]
    values, mask = dataset.collate(list(store.dataset("short", align="slow")))[1]["short"]
    assert values.shape == (2, 3, 1) and mask.tolist() == [[True, False, False]] * 2
