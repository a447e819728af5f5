"""What a model attended to for each word of its captions."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from caption.explanation.results import ClipAttention, Explanation, StepAttention, Times, WordAttention, WordWeight
from caption.inference.captions import Caption
from caption.inference.describer import load
from caption.models.layers.attention import AttentionWeights
from caption.models.layers.inputs import rows_at_steps
from caption.models.retrieval import RETRIEVED
from caption.runs.batching import ClipFeatures, pad
from caption.runs.clips import KeptRows
from caption.runs.log import read_log
from caption.runs.run import Run
from caption.text.vocabulary import START
from featurize import open_store
from featurize.files.documents import PathLike
from featurize.files.progress_bar import with_progress

RETRIEVED_LABEL = "retrieved captions"


@torch.no_grad()
def _attention_by_word(run: Run, inputs: ClipFeatures, tokens: list[str]) -> Iterator[AttentionWeights]:
    """Feed the caption to the model again, a word at a time."""
    memory = run.model.encode(pad([inputs], run.modalities, run.device))
    clip_index = torch.zeros(1, dtype=torch.long, device=run.device)
    state = run.model.initial_state(memory, clip_index)
    for previous in [START, *run.vocabulary.encode(tokens)][:-1]:
        _, state, attention = run.model.step(memory, clip_index, state, torch.tensor([previous], device=run.device))
        yield attention


def _word_attention(
    word: str, attention: AttentionWeights, names: list[str], inputs: ClipFeatures, times: dict[str, Times]
) -> WordAttention:
    entry = WordAttention(word=word)
    if attention.time:
        padded_weights = dict(zip(names, attention.time))
        entry["time"] = {name: padded_weights[name][0, : len(inputs[name])].tolist() for name in times}
        entry["peak_seconds"] = {}
        for name, row_times in times.items():
            if row_times:
                start, end = row_times[np.argmax(entry["time"][name])]
                entry["peak_seconds"][name] = (start + end) / 2
    if attention.modality is not None:
        labels = [RETRIEVED_LABEL if name == RETRIEVED else name for name in names]
        entry["modality"] = dict(zip(labels, attention.modality[0].tolist()))
    return entry


def _step_attention(weights: Tensor, inputs: ClipFeatures, times: dict[str, Times]) -> StepAttention | None:
    """The steps take their times from the first feature that has any."""
    if not any(len(inputs[name]) for name in times):
        return None
    step_times = None
    if row_times := next(filter(None, times.values()), None):
        rows = rows_at_steps(torch.tensor([len(row_times)]), len(weights))[0]
        step_times = [row_times[row] for row in rows.tolist()]
    return StepAttention(times=step_times, weights=weights.tolist())


def _clip_attention(run: Run, rows: KeptRows, caption: Caption) -> ClipAttention:
    result = ClipAttention(
        id=caption.id, caption=caption.text, words=[], times={}, fta=None, retrieved_from=caption.retrieved_from
    )
    if not run.model.shows_attention:
        return result
    inputs = run.read_inputs(rows, caption.id)
    names = [modality.name for modality in run.modalities]
    times = result["times"]
    for name in run.settings.features:
        record = rows.store.record(name, caption.id)
        times[name] = inputs[name].times.tolist() if record and record.timed else None
    tokens = run.tokenizer.split(caption.text)
    for word, attention in zip(tokens, _attention_by_word(run, inputs, tokens)):
        result["words"].append(_word_attention(word, attention, names, inputs, times))
        if attention.fta is not None:
            result["fta"] = _step_attention(attention.fta[0], inputs, times)
    return result


def words_by_modality(clips: list[ClipAttention], min_count: int, top: int) -> dict[str, list[WordWeight]]:
    """Hori et al.'s table 5: for each modality, the words with the highest mean weight on it."""
    weights: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for clip in clips:
        for entry in clip["words"]:
            for modality, weight in entry.get("modality", {}).items():
                weights[modality][entry["word"]].append(weight)
    table = {}
    for modality, by_word in weights.items():
        means = [WordWeight(word=word, weight=sum(own) / len(own), count=len(own)) for word, own in by_word.items()]
        frequent = [mean for mean in means if mean["count"] >= min_count]
        frequent.sort(key=lambda mean: (mean["weight"], mean["word"]), reverse=True)
        table[modality] = frequent[:top]
    return table


def explain(
    run: PathLike,
    store: PathLike,
    split: str | None = None,
    *,
    ids: str | Sequence[str] | None = None,
    limit: int | None = None,
    min_count: int = 3,
    top: int = 30,
    weights: Mapping[str, PathLike] | None = None,
    device: str = "auto",
) -> Explanation:
    """Caption a store's clips with a run, and return what each word attended to.

    `split` and `ids` choose the clips as in `Describer.decode`, and `limit` keeps the first few. In the result's
    "clips", a word's "time" weights go with its clip's "times", which are None for rows that were imported without
    any. "words_by_modality" lists each modality's `top` words, of those that were written `min_count` times.
    `weights` and `device` are those of `load`.

    Raises InputError as `load` and `Describer.decode` do.
    """
    describer = load(run, device=device, weights=weights)
    (loaded,) = describer.runs
    opened = open_store(store)
    clip_ids = [clip.id for clip in describer.clips(opened, split, ids)][:limit]
    rows = KeptRows(opened)
    captions = with_progress(describer.decode(store, ids=clip_ids), "Attention", len(clip_ids), "clips")
    clips = [_clip_attention(loaded, rows, caption) for caption in captions]
    written = [clip for clip in clips if not clip["retrieved_from"]]
    return Explanation(
        run=str(run),
        store=opened.location,
        model=loaded.settings.model,
        log=read_log(loaded.folder),
        clips=clips,
        words_by_modality=words_by_modality(written, min(min_count, len(written)), top),
    )
