"""Training against plain loops over words and single captions. Usage: training.py STORE FEATURES [CLIPS]

All take the same batches and steps with the default model, without dropout, so their losses must agree.
"""

import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import torch
from measure import machine
from torch.nn.functional import cross_entropy

import featurize
from caption.models.base import Captioner
from caption.models.layers.inputs import Rows
from caption.runs.log import TEACHER
from caption.runs.settings import OptimizerSettings, RunSettings, check_settings
from caption.training.batches import Batch, CaptionDataset, Sentences
from caption.training.defaults import fit_to_store
from caption.training.losses import teacher_forcing_loss
from caption.training.setup import open_trainer


def word_by_word_loss(model: Captioner, batch: Batch, settings: OptimizerSettings) -> torch.Tensor:
    """Each caption is its own example, with its own copy of its clip, and the words go through one at a time."""
    clip_index, previous, mask, targets = batch.sentences
    memory = model.encode([Rows(rows.values[clip_index], rows.mask[clip_index]) for rows in batch.inputs])
    own_copy = torch.arange(len(clip_index))
    state = model.initial_state(memory, own_copy)
    logits = []
    for words in previous.T:
        hidden, state, _ = model.step(memory, own_copy, state, words)
        logits.append(model.logits(hidden))
    return cross_entropy(torch.stack(logits, 1)[mask], targets)


def caption_by_caption_loss(model: Captioner, batch: Batch, settings: OptimizerSettings) -> torch.Tensor:
    clip_index, previous, mask, targets = batch.sentences
    total = torch.zeros(())
    for index, own_targets in enumerate(targets.split(mask.sum(1).tolist())):
        row = slice(index, index + 1)
        length = len(own_targets)
        sentence = Sentences(clip_index[row], previous[row, :length], mask[row, :length], own_targets)
        total = total + word_by_word_loss(model, batch._replace(sentences=sentence), settings) * length
    return total / len(targets)


LOSSES = {
    "ours": teacher_forcing_loss,
    "word by word, batched": word_by_word_loss,
    "one caption at a time": caption_by_caption_loss,
}


def time_epoch(store: featurize.Store, settings: RunSettings, clips: int | None) -> tuple[float, float]:
    """The seconds of one epoch, and its mean loss."""
    with tempfile.TemporaryDirectory() as folder:
        trainer = open_trainer(Path(folder), store, settings, "cpu")
        trainer.train = CaptionDataset(trainer.run, trainer.train.read, trainer.train.clips[:clips])
        for batch in trainer.train.read_batches(trainer.train.in_order()):  # warms up, outside the timing
            teacher_forcing_loss(trainer.model, batch, trainer.settings).backward()
        start = time.perf_counter()
        mean_loss = trainer.train_epoch(1, TEACHER)
        return time.perf_counter() - start, mean_loss


def main(location: str, features: str, clips: str | None = None) -> None:
    print(machine())
    store = featurize.open_store(location)
    settings = fit_to_store(check_settings({"features": features, "dropout": 0}), store)
    seconds = {}
    for name, loss in LOSSES.items():
        with mock.patch("caption.training.trainer.teacher_forcing_loss", loss):
            seconds[name], mean_loss = time_epoch(store, settings, int(clips) if clips else None)
        ratio = seconds[name] / seconds["ours"]
        print(f"{name}: {seconds[name]:.1f} s, {ratio:.2f}x ours, mean loss {mean_loss:.5f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
