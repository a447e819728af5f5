"""The page of `caption explain --html`."""

from typing import Any

import numpy as np

from caption.explanation.results import ClipAttention, Explanation, Times, WordAttention
from caption.runs.log import TEACHER, Epoch
from caption.text.metrics.cider import cider
from caption.text.metrics.ngrams import Corpus
from caption.text.tokens import Tokenizer
from featurize import Clip, for_caption, open_store
from featurize.for_caption import PathLike

CELLS = 8  # frames in a filmstrip
EPSILON = 1e-9
# A chart's plot, within its SVG.
PLOT_LEFT = 44
PLOT_TOP = 12
PLOT_WIDTH = 400
PLOT_HEIGHT = 130
Points = list[tuple[float, float]]


def weights_by_cell(times: Times, weights: list[float], seconds: float) -> np.ndarray:
    """The mean weight of the rows on screen in each part of the filmstrip, as shares of one.

    Rows without times are spread evenly.
    """
    if times is None:
        row_edges = np.linspace(0, seconds, len(weights) + 1)
        spans = np.stack([row_edges[:-1], row_edges[1:]], axis=1)
    else:
        spans = np.array(times).reshape(-1, 2)
    edges = np.linspace(0, seconds, CELLS + 1)
    overlap = (np.minimum(spans[:, 1:], edges[1:]) - np.maximum(spans[:, :1], edges[:-1])).clip(0)  # (rows, cells)
    cells = np.array(weights) @ overlap / np.maximum(overlap.sum(0), EPSILON)
    return cells / max(cells.sum(), EPSILON)


def _word(entry: WordAttention, times: dict[str, Times], seconds: float) -> dict[str, Any]:
    modality_weights = entry.get("modality", {})
    cells = np.zeros(CELLS)
    for name, weights in entry.get("time", {}).items():
        # Where several features are attended to as one sequence, a feature's share is the sum of its weights.
        share = modality_weights.get(name, sum(weights))
        cells += share * weights_by_cell(times[name], weights, seconds)
    attention = {
        "cells": (cells / cells.sum()).round(3).tolist() if cells.any() else [],
        "modalities": [round(weight, 3) for weight in modality_weights.values()],
    }
    return {"word": entry["word"], "attention": attention}


def _card(attention: ClipAttention, clip: Clip, score: float | None) -> dict[str, Any]:
    known_ends = [times[-1][1] for times in attention["times"].values() if times]
    seconds = max(known_ends, default=0) or 1
    fta_shares = []
    if fta := attention["fta"]:
        cells = weights_by_cell(fta["times"], fta["weights"], seconds)
        fta_shares = (cells / (cells.max() or 1)).tolist()
    return {
        "id": clip.id,
        "caption": attention["caption"],
        "references": clip.captions,
        "score": score,
        "frames": for_caption.filmstrip(clip, CELLS),
        "labels": [f"{seconds * cell / CELLS:.1f} s" if known_ends else "" for cell in range(CELLS)],
        "words": [_word(entry, attention["times"], seconds) for entry in attention["words"]],
        "fta": fta_shares,
    }


def _chart(series: dict[str, Points], epochs: int) -> dict[str, Any]:
    """From (epoch, value) pairs to positions in the SVG."""
    values = [value for points in series.values() for _, value in points]
    low = min(values)
    high = max(values)

    def position(epoch: float, value: float) -> tuple[float, float]:
        across = (epoch - 1) / max(1, epochs - 1)
        down = (high - value) / (high - low or 1)
        return PLOT_LEFT + PLOT_WIDTH * across, PLOT_TOP + PLOT_HEIGHT * down

    lines = {label: [position(*point) for point in points] for label, points in series.items()}
    return {"lines": lines, "low": low, "high": high, "epochs": epochs}


def _charts(log: list[Epoch]) -> list[dict[str, Any]]:
    if not log:
        return []
    losses: dict[str, Points] = {
        # A self-critical epoch's training loss is a different quantity.
        "training loss": [(epoch["epoch"], epoch["train_loss"]) for epoch in log if epoch["stage"] == TEACHER],
        "validation loss": [(epoch["epoch"], epoch["val_loss"]) for epoch in log],
    }
    scores: dict[str, Points] = {"validation CIDEr": [(epoch["epoch"], epoch["val_cider"]) for epoch in log]}
    return [_chart(losses, len(log)), _chart(scores, len(log))]


def _cider(captions: dict[str, str], clips: list[Clip]) -> tuple[float | None, dict[str, float]]:
    """The score of all clips that have references, and of each."""
    scored = [clip for clip in clips if clip.captions]
    if len(scored) < 2:
        return None, {}
    candidates = [Tokenizer.UNICODE.split(captions[clip.id]) for clip in scored]
    references = [Tokenizer.UNICODE.split_each(clip.captions) for clip in scored]
    statistics = cider(Corpus(candidates, references))
    return statistics.score(), {clip.id: score for clip, score in zip(scored, statistics.by_clip().tolist())}


def write_report(explanation: Explanation, out: PathLike) -> None:
    """Write what `explain` returned to the file `out`, as one self-contained page.

    Raises InputError if the explanation's store, which has the references and names the videos, is gone.
    """
    stored = {clip.id: clip for clip in open_store(explanation["store"]).clips()}
    captions = {attention["id"]: attention["caption"] for attention in explanation["clips"]}
    clips = [stored.get(attention["id"]) or Clip(attention["id"]) for attention in explanation["clips"]]
    total, scores = _cider(captions, clips)
    for_caption.write_page(
        "caption.explanation",
        "captions.html",
        out,
        run=explanation["run"],
        model=explanation["model"],
        total=total,
        clips=[_card(attention, clip, scores.get(clip.id)) for attention, clip in zip(explanation["clips"], clips)],
        curves=_charts(explanation["log"]),
        table=explanation["words_by_modality"],
    )
