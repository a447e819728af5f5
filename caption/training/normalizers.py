"""Fit a model's normalisation of its features to the training set."""

import numpy as np
import torch

from caption.runs.data import Reader, prefetched
from caption.runs.run import Run
from featurize import Clip


def fit_normalizers(run: Run, read: Reader, train: list[Clip]) -> None:
    """The mean and variance of each value over the training set's rows."""
    chosen = run.settings.normalize
    wanted = {
        m.name: index for index, m in enumerate(run.modalities) if chosen == "all" or (chosen == "sound" and m.sound)
    }
    moments = {name: np.zeros((3, run.modalities[index].width)) for name, index in wanted.items()}
    for features in prefetched(read, [clip.id for clip in train] if wanted else []):
        for name, sums in moments.items():
            values = features[name].values.astype(np.float64)
            sums += [np.full(values.shape[1], len(values)), values.sum(0), np.square(values).sum(0)]
    for name, (count, total, squares) in moments.items():
        mean = total / np.maximum(count, 1)
        std = np.sqrt(np.maximum(squares / np.maximum(count, 1) - mean**2, 0))
        # A unit that is nearly dead in the training set would be blown up wherever it does fire.
        std = np.maximum(std, 0.1 * std.mean()) if not run.modalities[wanted[name]].sound else std
        normalizer = run.model.prepare.normalizers[wanted[name]]
        normalizer.load_state_dict(
            {"mean": torch.from_numpy(mean), "std": torch.from_numpy(np.where(std > 1e-5, std, 1))}
        )
