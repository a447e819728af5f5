"""A store as a PyTorch dataset."""

from typing import TYPE_CHECKING

import torch

from featurize.clip import Clip
from featurize.features import Features

if TYPE_CHECKING:
    from featurize.store.store import Store


class StoreDataset(torch.utils.data.Dataset):
    """Made by `Store.dataset`. Give its `collate` to the DataLoader as `collate_fn`."""

    def __init__(self, store: "Store", features: list[str], split: str | None, max_rows: int | None) -> None:
        self.store, self.features, self.max_rows = store, features, max_rows
        stored = [set(store.ids(feature)) for feature in features]
        self.clips = [clip for clip in store.clips(split) if all(clip.id in ids for ids in stored)]

    def __len__(self) -> int:
        return len(self.clips)

    def __getitem__(self, index: int) -> tuple[Clip, dict[str, Features]]:
        clip = self.clips[index]
        return clip, {feature: self.store.read(feature, clip.id, self.max_rows) for feature in self.features}

    @staticmethod
    def collate(
        items: list[tuple[Clip, dict[str, Features]]],
    ) -> tuple[list[Clip], dict[str, tuple[torch.Tensor, torch.Tensor]]]:
        """The clips, and for each feature its padded values (clips, rows, width) and mask (clips, rows)."""
        batch = {}
        for name in items[0][1]:
            values = [torch.from_numpy(features[name].values).float() for _, features in items]
            padded = torch.nn.utils.rnn.pad_sequence(values, batch_first=True)
            batch[name] = (
                padded,
                torch.arange(padded.shape[1]) < torch.tensor([len(v) for v in values])[:, None],
            )
        return [clip for clip, _ in items], batch
