"""Training against plain loops over words and single captions. Usage: training.py STORE FEATURES [CLIPS]

All take the same batches and steps with the default model, without dropout, so their losses must agree.
"""

import functools
import sys
import tempfile
import time
from pathlib import Path

import torch
from measure import machine
from torch.nn.functional import cross_entropy

import featurize
from caption.models.base import Captioner
from caption.models.layers.inputs import Rows
from caption.runs.data import Reader
from caption.runs.settings import TrainSettings
from caption.training import setup, trainer
from caption.training.batches import Batch, Sentences, Split
from caption.training.losses import teacher_loss


def plain_loss(model: Captioner, batch: Batch) -> torch.Tensor:
    """Each caption is its own example, with its own copy of its clip, and the words go through one at a time."""
    owner, previous, mask, targets = batch.sentences
    memory, each = (
        model.encode([Rows(rows.values[owner], rows.mask[owner]) for rows in batch.inputs]),
        torch.arange(len(owner)),
    )
    state, logits = model.start(memory, each), []
    for words in previous.T:
        hidden, state, _ = model.step(memory, each, state, words)
        logits.append(model.logits(hidden))
    return cross_entropy(torch.stack(logits, 1)[mask], targets)


def one_by_one_loss(model: Captioner, batch: Batch) -> torch.Tensor:
    owner, previous, mask, targets = batch.sentences
    total = torch.zeros(())
    for index, own in enumerate(targets.split(mask.sum(1).tolist())):
        one = (slice(index, index + 1), slice(len(own)))
        sentence = Sentences(owner[one[0]], previous[one], mask[one], own)
        total = total + plain_loss(model, batch._replace(sentences=sentence)) * len(own)
    return total / len(targets)


print(machine())
store = featurize.open_store(sys.argv[1])
settings, results = setup.complete(TrainSettings(features=sys.argv[2], dropout=0), store), []
losses = {"ours": teacher_loss, "word by word, batched": plain_loss, "one caption at a time": one_by_one_loss}
for name, loss in losses.items():
    with tempfile.TemporaryDirectory() as scratch:
        run, clips, _ = setup.open_run(Path(scratch), store, settings, "cpu")
        torch.manual_seed(0)
        trainer.teacher_loss = loss
        split = Split(
            run, Reader(functools.partial(run.read, store)), clips[: int(sys.argv[3]) if sys.argv[3:] else None]
        )
        ready = trainer.Trainer(run, split, split)
        for batch in split.in_order():  # reads the features and warms PyTorch up, outside the timing
            teacher_loss(run.model, batch).backward()
        start, mean = time.perf_counter(), ready.epoch(1, self_critical=False)["train_loss"]
        results.append(time.perf_counter() - start)
        print(f"{name}: {results[-1]:.1f} s, {results[-1] / results[0]:.2f}x ours, mean loss {mean:.5f}", flush=True)
