"""A store as a PyTorch dataset."""

from typing import TYPE_CHECKING

import numpy as np
import torch

from featurize.clip import Clip
from featurize.features import TEXT, Features

if TYPE_CHECKING:
    from featurize.store.store import Store

Item = tuple[Clip, dict[str, Features]]
Padded = tuple[torch.Tensor | list[list[str]], torch.Tensor]


class StoreDataset(torch.utils.data.Dataset):
    """Made by `Store.dataset`. Give its `collate` to the DataLoader as `collate_fn`."""

    def __init__(self, store: "Store", features: list[str], split: str | None, max_rows: int | None) -> None:
        self.store = store
        self.features = features
        self.max_rows = max_rows
        stored = [set(store.current_ids(feature)) for feature in features]
        kept = store.decisions().apply(store.clips(split))
        self.clips = [clip for clip in kept if all(clip.id in ids for ids in stored)]

    def __len__(self) -> int:
        return len(self.clips)

    def __getitem__(self, index: int) -> Item:
        clip = self.clips[index]
        return clip, {feature: self.store.read(feature, clip.id, self.max_rows) for feature in self.features}

    @staticmethod
    def collate(items: list[Item]) -> tuple[list[Clip], dict[str, Padded]]:
        """The clips, and for each feature its values and its mask (clips, rows).

        Arrays are padded into one tensor, (clips, rows, *shape), with floats as float32. Text is a list for each clip.
        """
        clips = [clip for clip, _ in items]
        batch = {name: _padded([features[name].values for _, features in items]) for name in items[0][1]}
        return clips, batch


def _padded(arrays: list[np.ndarray]) -> Padded:
    lengths = torch.tensor([len(array) for array in arrays])
    mask = torch.arange(int(lengths.max())) < lengths[:, None]
    if arrays[0].dtype == TEXT:
        return [array.tolist() for array in arrays], mask
    tensors = [torch.from_numpy(array) for array in arrays]
    if any(tensor.is_floating_point() for tensor in tensors):
        tensors = [tensor.float() for tensor in tensors]
    return torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True), mask
