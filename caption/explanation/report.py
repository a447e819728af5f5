"""The page of `caption explain --html`."""

from pathlib import Path
from typing import Any

import numpy as np

from caption.explanation.charts import kept_epoch, training_charts
from caption.explanation.results import ClipAttention, Explanation, Times, WordAttention
from caption.text.metrics.cider import cider
from caption.text.metrics.ngrams import Corpus
from caption.text.tokens import Tokenizer
from featurize import Clip, open_store
from featurize.diagnostics.filmstrip import filmstrip
from featurize.diagnostics.pages import render_page
from featurize.errors import counted
from featurize.files.documents import PathLike
from featurize.files.outputs import Output

CELLS = 8  # frames in a filmstrip
EPSILON = 1e-9
FULL_EMPHASIS = 3  # a frame is fully lit at this many times an even share of the attention
EVEN_EMPHASIS = 0.1  # attention is called even where no frame is lit more than this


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


def emphasis(shares: np.ndarray) -> np.ndarray:
    """How strongly to light each frame, from 0 to 1. An even share, or less, is not lit at all."""
    times_even = shares * len(shares)
    return ((times_even - 1) / (FULL_EMPHASIS - 1)).clip(0, 1)


def _word(entry: WordAttention, times: dict[str, Times], seconds: float) -> dict[str, Any]:
    modality_weights = entry.get("modality", {})
    cells = np.zeros(CELLS)
    for name, weights in entry.get("time", {}).items():
        # Where several features are attended to as one sequence, a feature's share is the sum of its weights.
        share = modality_weights.get(name, sum(weights))
        cells += share * weights_by_cell(times[name], weights, seconds)
    shares = cells / cells.sum() if cells.any() else np.zeros(0)
    attention = {
        "shares": shares.round(3).tolist(),
        "emphasis": emphasis(shares).round(2).tolist(),
        "even": bool(len(shares) and emphasis(shares).max() <= EVEN_EMPHASIS),
        "modalities": [round(weight, 3) for weight in modality_weights.values()],
    }
    return {"word": entry["word"], "attention": attention}


def _card(attention: ClipAttention, clip: Clip, score: float | None) -> dict[str, Any]:
    known_ends = [times[-1][1] for times in attention["times"].values() if times]
    seconds = max(known_ends, default=0) or 1
    fta_cells = []
    if fta := attention["fta"]:
        shares = weights_by_cell(fta["times"], fta["weights"], seconds)
        fta_cells = list(zip(shares.tolist(), emphasis(shares).tolist()))
    return {
        "id": clip.id,
        "caption": attention["caption"],
        "references": clip.captions,
        "score": score,
        "frames": filmstrip(clip, CELLS),
        "labels": [f"{seconds * cell / CELLS:.1f} s" if known_ends else "" for cell in range(CELLS)],
        "words": [_word(entry, attention["times"], seconds) for entry in attention["words"]],
        "fta": fta_cells,
        "retrieved_from": attention.get("retrieved_from"),
    }


def _cider(captions: dict[str, str], clips: list[Clip]) -> tuple[float | None, dict[str, float]]:
    """The score of all clips that have references, and of each."""
    scored = [clip for clip in clips if clip.captions]
    if len(scored) < 2:
        return None, {}
    candidates = [Tokenizer.UNICODE.split(captions[clip.id]) for clip in scored]
    references = [Tokenizer.UNICODE.split_each(clip.captions) for clip in scored]
    statistics = cider(Corpus(candidates, references))
    return statistics.score(), {clip.id: score for clip, score in zip(scored, statistics.by_clip().tolist())}


def _scope(scored: list[Clip], stored: list[Clip]) -> str:
    """Says which clips a score is of. CIDEr weighs words by the scored references, so a subset has its own scale."""
    splits = {clip.split for clip in scored}
    whole = sum(1 for clip in stored if clip.captions and clip.split in splits)
    (split, *other_splits) = splits
    noun = f"{split} clip" if split and not other_splits else "clip"
    if len(scored) == whole:
        return f"on all {counted(whole, noun)} that have references"
    return (
        f"on a subset: {len(scored):,} of the {counted(whole, noun)} that have references."
        " It does not compare with the score of the whole split"
    )


def report_output(out: PathLike, run: PathLike, store: PathLike, overwrite: bool) -> Output:
    """The file for a report of this run and store. Raises InputError if it may not be written."""
    return Output(out, "page", inputs=[run, store, open_store(store).manifest], overwrite=overwrite)


def write_report(explanation: Explanation, out: PathLike, *, overwrite: bool = False) -> None:
    """Write what `explain` returned to the file `out`, as one self-contained page.

    It replaces only an earlier page. With `overwrite` it replaces any file but the run's, the store's and the videos.
    Raises InputError for another file, and if the explanation's store, which has the references, is gone.
    """
    output = report_output(out, explanation["run"], explanation["store"], overwrite)
    stored = {clip.id: clip for clip in open_store(explanation["store"]).clips()}
    captions = {attention["id"]: attention["caption"] for attention in explanation["clips"]}
    clips = [stored.get(attention["id"]) or Clip(attention["id"]) for attention in explanation["clips"]]
    total, scores = _cider(captions, clips)
    page = render_page(
        "caption.explanation",
        "captions.html",
        run=Path(explanation["run"]).absolute().name,  # the page may be shared
        model=explanation["model"],
        total=total,
        scope=_scope([clip for clip in clips if clip.id in scores], list(stored.values())) if scores else None,
        clips=[_card(attention, clip, scores.get(clip.id)) for attention, clip in zip(explanation["clips"], clips)],
        log=explanation["log"],
        kept=kept_epoch(explanation["log"]),
        charts=training_charts(explanation["log"]),
        table=explanation["words_by_modality"],
    )
    output.write(page)
