"""The page of `caption explain --html`."""

from typing import Any

import numpy as np

from caption.inference import video
from caption.text.metrics.cider import cider
from caption.text.metrics.ngrams import Corpus
from caption.text.tokens import tokenize
from featurize import Clip, open_store
from featurize.diagnostics.pages import write_page
from featurize.files.documents import PathLike

CELLS = 8
CURVE_BOX = (44, 12, 400, 130)  # left, top, width and height of a chart's plot, within its SVG


def in_cells(times: list[list[float]], weights: list[float], seconds: float) -> np.ndarray:
    """The mean weight of the rows on screen in each part of the filmstrip, as shares of one."""
    spans, edges = np.array(times).reshape(-1, 2), np.linspace(0, seconds, CELLS + 1)
    overlap = (np.minimum(spans[:, 1:], edges[1:]) - np.maximum(spans[:, :1], edges[:-1])).clip(0)
    cells = np.array(weights) @ overlap / np.maximum(overlap.sum(0), 1e-9)
    return cells / max(cells.sum(), 1e-9)


def _word(entry: dict[str, Any], times: dict[str, Any], seconds: float) -> dict[str, Any]:
    cells = np.zeros(CELLS)
    for name, weights in entry.get("time", {}).items():
        # Where several features are attended to as one sequence, a feature's share is the sum of its weights.
        cells += entry.get("modality", {}).get(name, sum(weights)) * in_cells(times[name], weights, seconds)
    modalities = [round(weight, 3) for weight in entry.get("modality", {}).values()]
    shares = (cells / cells.sum()).round(3).tolist() if cells.any() else []
    return {"word": entry["word"], "attention": {"cells": shares, "modalities": modalities}}


def _curve(log: list[dict[str, Any]], keys: dict[str, str]) -> dict[str, Any]:
    left, top, width, height = CURVE_BOX
    # A self-critical epoch's training loss is a different quantity.
    series = {
        label: [(entry["epoch"], entry[key]) for entry in log if key != "train_loss" or entry["stage"] == "teacher"]
        for key, label in keys.items()
    }
    values = [value for points in series.values() for _, value in points]
    low, high = min(values), max(values)
    lines = {
        label: [
            (left + width * (x - 1) / max(1, len(log) - 1), top + height * (high - y) / (high - low or 1))
            for x, y in points
        ]
        for label, points in series.items()
    }
    return {"lines": lines, "low": low, "high": high, "epochs": len(log)}


def write_report(explanation: dict[str, Any], out: PathLike) -> None:
    """One self-contained page, from what `explain` gives."""
    manifest, log = open_store(explanation["store"]).manifest, explanation["log"]
    clips = [(found, manifest.get(found["id"]) or Clip(found["id"])) for found in explanation["clips"]]
    scored = [(found, clip) for found, clip in clips if clip.captions]
    scores, total = {}, None
    if len(scored) > 1:
        references = [list(map(tokenize, clip.captions)) for _, clip in scored]
        tally = cider(Corpus([tokenize(found["caption"]) for found, _ in scored], references))
        scores, total = dict(zip((clip.id for _, clip in scored), tally.by_clip().tolist())), tally.score()
    shown = []
    for found, clip in clips:
        seconds = max((times[-1][1] for times in found["times"].values() if times), default=1) or 1
        fta = found["fta"] and in_cells(found["fta"]["times"], found["fta"]["weights"], seconds)
        shown.append(
            {
                "id": clip.id,
                "caption": found["caption"],
                "references": clip.captions,
                "score": scores.get(clip.id),
                "frames": video.filmstrip(clip, CELLS),
                "starts": [seconds * cell / CELLS for cell in range(CELLS)],
                "words": [_word(entry, found["times"], seconds) for entry in found["words"]],
                "fta": [] if fta is None else (fta / (fta.max() or 1)).tolist(),
            }
        )
    curves = [{"train_loss": "training loss", "val_loss": "validation loss"}, {"val_cider": "validation CIDEr"}]
    write_page(
        "caption.explanation",
        "captions.html",
        out,
        run=explanation["run"],
        model=explanation["model"],
        total=total,
        clips=shown,
        curves=[_curve(log, keys) for keys in curves if log],
        table=explanation["words_by_modality"],
    )
