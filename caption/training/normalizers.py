"""Fit a model's normalisation of its features to the training set."""

import numpy as np
import torch

from caption.models.base import CaptionModel
from caption.models.layers.inputs import Modality
from caption.runs.batching import CachedReader, prefetched
from featurize import Clip
from featurize.files.progress_bar import with_progress

MIN_SHARE_OF_MEAN_STD = 0.1
MIN_STD = 1e-5


class _Moments:
    """Running sums over one modality's rows."""

    def __init__(self, modality: Modality) -> None:
        self.modality = modality
        self.rows = 0
        self.sums = np.zeros(modality.width)
        self.squares = np.zeros(modality.width)

    def add(self, values: np.ndarray) -> None:
        values = values.astype(np.float64)
        self.rows += len(values)
        self.sums += values.sum(0)
        self.squares += np.square(values).sum(0)

    def normalizer_state(self) -> dict[str, torch.Tensor]:
        rows = max(self.rows, 1)
        mean = self.sums / rows
        std = np.sqrt(np.maximum(self.squares / rows - mean**2, 0))
        if not self.modality.sound:
            # A unit that is nearly dead in the training set would be blown up wherever it does fire.
            std = np.maximum(std, MIN_SHARE_OF_MEAN_STD * std.mean())
        return {"mean": torch.from_numpy(mean), "std": torch.from_numpy(np.where(std > MIN_STD, std, 1))}


def fit_normalizers(model: CaptionModel, normalize: str, read: CachedReader, clips: list[Clip]) -> None:
    """Give the modalities that the setting `normalize` names the mean and deviation of these clips' rows."""
    moments = {}
    for modality, normalizer in model.normalizers().items():
        if normalize == "all" or (normalize == "sound" and modality.sound):
            moments[normalizer] = _Moments(modality)
    if not moments:
        return
    for features in with_progress(prefetched(read, [clip.id for clip in clips]), "Reading", len(clips), "clips"):
        for own in moments.values():
            own.add(features[own.modality.name].values)
    for normalizer, own in moments.items():
        normalizer.load_state_dict(own.normalizer_state())
