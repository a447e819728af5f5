"""Write captions with one run or an ensemble, from a store or from raw video."""

import itertools
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from caption.inference import video
from caption.inference.consensus import Tokens, rank_by_consensus
from caption.inference.search import Encoded, allowed, beam_search, sample
from caption.runs.data import ClipFeatures, pad, prefetched, require_clips, usable_clips
from caption.runs.run import Run, load_run
from caption.runs.settings import SearchSettings
from caption.text.tokens import detokenize, tokenize
from featurize import Clip, ClipError, InputError, Recipe, Store, open_store
from featurize.engines.runtime import resolve_device
from featurize.files.documents import PathLike, check

log = logging.getLogger(__name__)
SENTENCES_AT_ONCE = 512
RETRIEVED_CAPTIONS = 600
Inputs = list[ClipFeatures]  # of one clip, for each run


@dataclass(frozen=True)
class Caption:
    """`alternatives` holds every sentence that the search found, with its score, best first.

    `start` and `end` are set for a timed caption. For a video that cannot be read, `error` is set and `text` is empty.
    """

    id: str
    text: str
    alternatives: tuple[tuple[str, float], ...] = ()
    start: float | None = None
    end: float | None = None
    error: str | None = None


class Describer:
    """Made by `load`."""

    def __init__(self, runs: list[Run], search: SearchSettings, weights: Mapping[str, PathLike]) -> None:
        self.runs, self.search, self.weights = runs, search, weights
        self.recipes: dict[str, Recipe] = {}
        for run in runs:
            for name, recipe in run.recipes.items():
                if self.recipes.setdefault(name, recipe) != recipe:
                    raise InputError(
                        f"{run.folder} was trained on another {name} ({recipe.difference(self.recipes[name])})."
                    )
            if not search.consensus and run.vocabulary.words != runs[0].vocabulary.words:
                raise InputError(
                    f"{runs[0].folder} and {run.folder} have different vocabularies. Join them with --consensus 100."
                )

    def caption(self, path: PathLike) -> str:
        """The caption of one video file."""
        found, *others = self.videos(path)
        if others:
            raise InputError(f"{path} holds several videos. Caption them with `videos`.")
        if found.error:
            raise ClipError(found.error)
        return found.text

    def videos(self, *paths: PathLike, every: float | None = None) -> list[Caption]:
        """A caption for each video in these files and folders, or one for each `every` seconds of it."""
        if every is not None and not every >= 0.1:
            raise InputError("--every must be at least 0.1 seconds.")
        clips, failed = [], []
        for clip in video.list_videos(paths):
            try:
                clips += video.cues(clip, every) if every else [clip]
            except ClipError as error:
                failed.append(Caption(clip.id, "", error=str(error)))

        def readable() -> Iterator[tuple[Clip, Inputs]]:
            for clip, result in video.as_stored(self._featurizer.each(clips), self.recipes):
                if isinstance(result, ClipError):
                    span = f" (from {clip.start:g} to {clip.end:g} s)" if every else ""
                    failed.append(Caption(clip.id, "", (), clip.start, clip.end, f"{result}{span}"))
                else:
                    yield clip, [run.inputs(None, result) for run in self.runs]

        return [*self._describe(readable(), stored=False), *failed]

    def decode(self, store: PathLike, split: str = "test", *, ids: Sequence[str] | None = None) -> list[Caption]:
        """A caption for each clip of the split that has features; or for the clips that `ids` names."""
        opened = open_store(store)
        clips = self.clips(opened, split, ids)
        return list(
            self._describe(
                prefetched(lambda clip: (clip, [run.read(opened, clip.id) for run in self.runs]), clips),
                stored=True,
            )
        )

    def clips(self, store: Store, split: str, ids: Sequence[str] | None) -> list[Clip]:
        for run in self.runs:
            run.check_store(store)
        if ids is not None:
            return [store.manifest.get(clip_id) or Clip(clip_id) for clip_id in ids]
        return require_clips(usable_clips(store, self.recipes, split), store, split, "these features")

    @cached_property
    def _featurizer(self) -> Any:
        return video.featurizer(self.recipes, self.weights, self.runs[0].device.type)

    def _describe(self, clips: Iterable[tuple[Clip, Inputs]], stored: bool) -> Iterator[Caption]:
        rest, size = (
            iter(clips),
            max(1, min(32, SENTENCES_AT_ONCE // max(self.search.beam, self.search.consensus // len(self.runs)))),
        )
        while batch := list(itertools.islice(rest, size)):
            for (clip, _), ranked in zip(
                batch,
                self._search([clip.id if stored else None for clip, _ in batch], [inputs for _, inputs in batch]),
            ):
                alternatives = tuple((detokenize(list(tokens)), score) for tokens, score in ranked)
                yield Caption(
                    clip.id,
                    alternatives[0][0],
                    alternatives,
                    *((None, None) if stored else (clip.start, clip.end)),
                )

    @torch.no_grad()
    def _search(self, ids: list[str | None], batch: list[Inputs]) -> list[list[tuple[Tokens, float]]]:
        with self.runs[0].autocast():
            encoded = [
                (
                    run.model,
                    run.model.encode(pad([inputs[index] for inputs in batch], run.modalities, run.device)),
                )
                for index, run in enumerate(self.runs)
            ]
            if self.search.consensus:
                return self._consensus(encoded, ids, batch)
            words = self.runs[0].vocabulary.decode
            return [
                [(tuple(words(h.words)), h.score) for h in found]
                for found in beam_search(encoded, len(batch), self.search)
            ]

    def _consensus(
        self, encoded: Encoded, ids: list[str | None], batch: list[Inputs]
    ) -> list[list[tuple[Tokens, float]]]:
        """Each run samples by itself. Its samples and the captions that it retrieves are both voters and candidates."""
        search, likely, candidates = self.search, [[] for _ in batch], [[] for _ in batch]  # type: ignore[var-annotated]
        count = max(1, search.consensus // len(self.runs))
        for index, (run, own) in enumerate(zip(self.runs, encoded)):
            # Every clip gets the same random numbers, so that its caption depends on nothing but itself.
            chance = torch.rand(count, search.max_words + 1, generator=torch.Generator().manual_seed(index))
            samples = sample([own], chance.expand(len(batch), -1, -1), search)
            retrieved_share = search.retrieved_share if run.retriever else 0
            for clip, (drawn, beams) in enumerate(zip(samples, beam_search([own], len(batch), search))):
                sentences = [tuple(run.vocabulary.decode(words)) for words in (*drawn, *(h.words for h in beams))]
                likely[clip] += [(sentence, (1 - retrieved_share) / count) for sentence in sentences[:count]]
                candidates[clip] += sentences
                if run.retriever and retrieved_share:
                    numbers, shares = run.retriever.nearest(ids[clip], batch[clip][index], RETRIEVED_CAPTIONS)
                    retrieved = [tuple(tokenize(run.retriever.texts[number])) for number in numbers]
                    likely[clip] += zip(retrieved, retrieved_share * shares)
                    candidates[clip] += [sentence for sentence in retrieved if allowed(sentence, search)]
        return [rank_by_consensus(votes, own, self.runs[0].utility) for votes, own in zip(likely, candidates)]


def load(
    *runs: PathLike, device: str = "auto", weights: Mapping[str, PathLike] | None = None, **search: Any
) -> Describer:
    """Load one run, or several as an ensemble. Keywords such as `beam` override the first run's search settings.

    `weights` says where a feature's network weights are, if they have moved since extraction.
    """
    if not runs:
        raise InputError("Name at least one run.")
    loaded = [load_run(folder, resolve_device(device)) for folder in runs]
    beam_alone = {"consensus": 0} if "beam" in search else {}  # asking for a beam means beam search
    settings = check(SearchSettings, loaded[0].settings.search.model_dump() | beam_alone | search, "Search settings")
    return Describer(loaded, settings, weights or {})
