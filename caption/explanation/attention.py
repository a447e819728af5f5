"""What a model attended to for each word of its captions."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from caption.inference.describer import load
from caption.models.layers.inputs import step_rows
from caption.runs.data import ClipFeatures, pad
from caption.runs.retrieval import RETRIEVED
from caption.runs.run import Run
from caption.text.tokens import tokenize
from caption.text.vocabulary import START
from featurize import open_store
from featurize.files.documents import PathLike


def _shown(name: str) -> str:
    return "retrieved captions" if name == RETRIEVED else name


@torch.no_grad()
def _attention(run: Run, features: ClipFeatures, tokens: list[str]) -> dict[str, Any]:
    model, names = run.model, [modality.name for modality in run.modalities]
    timed = [name for name in names if name != RETRIEVED]
    memory = model.encode(pad([features], run.modalities, run.device))
    owner = torch.zeros(1, dtype=torch.long, device=run.device)
    state, words, fta = model.start(memory, owner), [], None
    for word, previous in zip(tokens, [START, *run.vocabulary.encode(tokens)]):
        _, state, attention = model.step(memory, owner, state, owner + previous)
        entry: dict[str, Any] = {"word": word}
        if attention.time:
            weights = dict(zip(names, attention.time))
            entry["time"] = {name: weights[name][0, : len(features[name])].tolist() for name in timed}
            middles = {name: features[name].times.mean(1) for name in timed if len(features[name])}
            entry["peak_seconds"] = {
                name: float(seconds[np.argmax(entry["time"][name])]) for name, seconds in middles.items()
            }
        if attention.modality is not None:
            entry["modality"] = dict(zip(map(_shown, names), attention.modality[0].tolist()))
        words.append(entry)
        seen = next((features[name] for name in timed if len(features[name])), None)
        if attention.fta is not None and seen is not None:
            rows = step_rows(torch.tensor([len(seen)]), run.settings.steps)[0].numpy()
            fta = {"times": seen.times[rows].tolist(), "weights": attention.fta[0].tolist()}
    return {"words": words, "times": {name: features[name].times.tolist() for name in timed}, "fta": fta}


def words_by_modality(clips: list[dict[str, Any]], min_count: int, top: int) -> dict[str, list[dict[str, Any]]]:
    """Hori et al.'s table 5: for each modality, the words with the highest mean weight on it."""
    weights: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for entry in (entry for clip in clips for entry in clip["words"]):
        for name, weight in entry.get("modality", {}).items():
            weights[name][entry["word"]].append(weight)
    table = {}
    for name, words in weights.items():
        means = [(sum(seen) / len(seen), word, len(seen)) for word, seen in words.items() if len(seen) >= min_count]
        table[name] = [
            {"word": word, "weight": mean, "count": n} for mean, word, n in sorted(means, reverse=True)[:top]
        ]
    return table


def explain(
    run: PathLike,
    store: PathLike,
    split: str = "test",
    *,
    ids: Sequence[str] | None = None,
    limit: int | None = None,
    min_count: int = 3,
    top: int = 30,
    device: str = "auto",
) -> dict[str, Any]:
    """`{"clips": [...], "words_by_modality": {...}}`. A word's `time` weights go with its clip's `times`."""
    describer, opened = load(run, device=device), open_store(store)
    chosen, own = [clip.id for clip in describer.clips(opened, split, ids)][:limit], describer.runs[0]
    clips = [
        {"id": found.id, "caption": found.text} | _attention(own, own.read(opened, found.id), tokenize(found.text))
        for found in describer.decode(store, ids=chosen)
    ]
    return {
        "run": str(run),
        "store": opened.location,
        "model": own.settings.model,
        "log": own.log(),
        "clips": clips,
        "words_by_modality": words_by_modality(clips, min(min_count, len(clips)), top),
    }
