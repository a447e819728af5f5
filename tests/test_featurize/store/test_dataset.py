"""A store as a PyTorch dataset."""

import pickle

import numpy as np
import torch

from featurize import open_store


def test_pytorch_dataset(world):
    dataset = pickle.loads(pickle.dumps(open_store(world).dataset(["picture"], "test", max_rows=4)))
    clips, batch = next(iter(torch.utils.data.DataLoader(dataset, batch_size=18, collate_fn=dataset.collate)))
    values, mask = batch["picture"]
    assert values.shape == (18, 4, 6) and {clip.split for clip in clips} == {"test"}
    np.testing.assert_array_equal(values[5][mask[5]], open_store(world).read("picture", clips[5].id, 4).values)
