"""Untrained models of seven words, and three clips for them."""

import torch

from caption.models import model_class
from caption.models.layers.inputs import Modality, Rows
from caption.runs.settings import check_settings
from caption.text.vocabulary import START

MODALITIES = [Modality("picture", 5), Modality("sound", 3, sound=True)]
LENGTHS = [[4, 2, 3], [2, 3, 0]]  # of each modality, for each clip
VOCABULARY_SIZE = 7
WORDS = [4, 5, 6]
SENTENCE = [4, 6, 5]
SIZES = {"projection": 6, "hidden": 8, "attention": 4, "embedding": 7, "steps": 4}


def build(name, modalities=MODALITIES, seed=0, **changes):
    settings = check_settings({"model": name, **SIZES, **changes})
    torch.manual_seed(seed)
    return model_class(name)(modalities, VOCABULARY_SIZE, settings).eval().requires_grad_(False)


def inputs(clips=slice(None)):
    """Padding holds noise, which must change nothing."""
    generator = torch.Generator().manual_seed(1)
    batch = []
    for modality, all_lengths in zip(MODALITIES, LENGTHS):
        lengths = torch.tensor(all_lengths)[clips]
        rows = max(1, lengths.max())
        values = torch.randn(3, 4, modality.width, generator=generator)[clips, :rows]
        batch.append(Rows(values, torch.arange(rows) < lengths[:, None]))
    return batch


def logits_by_step(model, batch, words, clip=0):
    """The word scores after the start mark and after each word."""
    memory = model.encode(batch)
    clip_index = torch.tensor([clip])
    state = model.initial_state(memory, clip_index)
    logits = []
    for word in (START, *words):
        hidden, state, _ = model.step(memory, clip_index, state, torch.tensor([word]))
        logits.append(model.logits(hidden)[0])
    return torch.stack(logits)
