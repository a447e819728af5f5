"""A store as a PyTorch dataset."""

from typing import TYPE_CHECKING

import torch

from featurize.clip import Clip
from featurize.features import TEXT, Features
from featurize.spans import row_moment
from featurize.store.joining import JoinedFeatures, Joiner

if TYPE_CHECKING:
    from featurize.store.store import Store

Item = tuple[Clip, dict[str, Features]]
Padded = tuple[torch.Tensor | list[list[str]], torch.Tensor]


class StoreDataset(torch.utils.data.Dataset):
    """Made by `Store.dataset`. Give its `collate` to the DataLoader as `collate_fn`."""

    def __init__(
        self, store: "Store", features: list[str], split: str | None, max_rows: int | None, joiners: list[Joiner]
    ) -> None:
        self.store = store
        self.features = list(dict.fromkeys(features + [joiner.clock for joiner in joiners if joiner.clock]))
        self.max_rows = max_rows
        self._joiners = joiners
        stored = [set(store.current_ids(feature)) for feature in self.features]
        decisions = store.decisions()
        kept = decisions.apply(store.clips(split))
        self.clips = [clip for clip in kept if all(clip.id in ids for ids in stored)]
        # The indices of the rows outside dropped shots, for the few clips that a person has looked at.
        self._kept_rows = {}
        for clip_id in {clip.id for clip in self.clips}.intersection(decisions.ids):
            for feature in self.features:
                record = store.record(feature, clip_id)
                if record and record.timed:
                    moment = row_moment(store.written_recipe(feature))
                    self._kept_rows[feature, clip_id] = decisions.kept_rows(
                        store.manifest[clip_id], record.times, moment
                    )

    def __len__(self) -> int:
        return len(self.clips)

    def __getitem__(self, index: int) -> Item:
        clip = self.clips[index]
        if not self._joiners:
            return clip, {feature: self._read(feature, clip.id, self.max_rows) for feature in self.features}
        rows = {feature: self._read(feature, clip.id, None) for feature in self.features}
        joined = {joiner.name: joiner.join(rows, joiner.untimed(clip.id)) for joiner in self._joiners}
        return clip, {name: own.thinned(self.max_rows) for name, own in joined.items()}

    def _read(self, feature: str, clip_id: str, max_rows: int | None) -> Features:
        kept = self._kept_rows.get((feature, clip_id))
        if kept is None:
            return self.store.read(feature, clip_id, max_rows)
        rows = self.store.read(feature, clip_id)
        return Features(rows.values[kept], rows.times[kept]).thinned(max_rows)

    @staticmethod
    def collate(items: list[Item]) -> tuple[list[Clip], dict[str, Padded]]:
        """The clips, and for each feature its values and its mask (clips, rows).

        Arrays are padded into one tensor, (clips, rows, *shape), with floats as float32. Text is a list for each clip.
        A join of several features has a mask of (clips, rows, features). A mask is false for padding and for gaps.
        """
        clips = [clip for clip, _ in items]
        batch = {name: _padded([features[name] for _, features in items]) for name in items[0][1]}
        return clips, batch


def _mask_of(rows: Features) -> torch.Tensor:
    if isinstance(rows, JoinedFeatures):
        return torch.from_numpy(rows.mask).squeeze(1)  # which keeps an axis of several features
    return torch.ones(len(rows), dtype=torch.bool)


def _padded(clips: list[Features]) -> Padded:
    arrays = [rows.values for rows in clips]
    mask = torch.nn.utils.rnn.pad_sequence([_mask_of(rows) for rows in clips], batch_first=True)
    if arrays[0].dtype == TEXT:
        return [array.tolist() for array in arrays], mask
    tensors = [torch.from_numpy(array) for array in arrays]
    if any(tensor.is_floating_point() for tensor in tensors):
        tensors = [tensor.float() for tensor in tensors]
    return torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True), mask
