"""Write captions with one run or an ensemble, from a store or from raw video."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from caption.inference.black_clips import caption_if_black, may_be_black
from caption.inference.captions import Caption, failed, failures_last, only_text
from caption.inference.consensus import Consensus, Ranking, add_guided, add_samples
from caption.inference.cues import Timing, cues_of, flattened, list_videos
from caption.inference.search import Ensemble, beam_search
from caption.inference.unfinished import write_resumably
from caption.inference.video import VideoFeatures
from caption.runs.batching import ClipFeatures, pad, prefetched
from caption.runs.clips import KeptRows, default_split, usable_clips
from caption.runs.local_paths import shareable_recipe
from caption.runs.run import NotFiniteError, Run, load_run
from caption.runs.settings import SearchSettings
from featurize import Clip, ClipError, InputError, Recipe, Store, open_store
from featurize.batches import batched
from featurize.engines.devices import resolve_torch_device
from featurize.engines.memory import is_out_of_memory
from featurize.files.cache import key_of
from featurize.files.documents import PathLike, check

MAX_CLIPS_PER_BATCH = 32
MAX_SENTENCES_PER_BATCH = 512


class _Request(NamedTuple):
    """A clip that is ready to be captioned."""

    clip: Clip
    stored_id: str | None  # None for raw video, whose file name says nothing about the training clips
    inputs: list[ClipFeatures]  # for each run


class _Result(NamedTuple):
    ranking: Ranking
    retrieved_from: str | None = None  # the training clip of its best sentence, where no model wrote that


def shared_recipes(runs: list[Run]) -> dict[str, Recipe]:
    recipes: dict[str, Recipe] = {}
    for run in runs:
        for name, recipe in run.recipes.items():
            first = recipes.setdefault(name, recipe)
            if difference := shareable_recipe(recipe).difference(shareable_recipe(first)):
                raise InputError(f"{run.folder} was trained on another {name} ({difference}).")
    return recipes


def _check_ensemble(runs: list[Run], search: SearchSettings) -> None:
    first, *others = runs
    for run in others:
        if not search.consensus and run.vocabulary.words != first.vocabulary.words:
            raise InputError(
                f"{first.folder} and {run.folder} have different vocabularies. Join them with `consensus=100`."
            )
        if run.tokenizer != first.tokenizer:
            text = " ".join(" ".join(texts) for texts in run.training_captions.values())
            if run.tokenizer.split(text) != first.tokenizer.split(text):
                raise InputError(
                    f"{first.folder} and {run.folder} split their captions into words differently, so they cannot be"
                    " an ensemble. Decode with one, or train them alike."
                )


def clips_per_batch(search: SearchSettings, runs: int) -> int:
    sentences_per_clip = max(search.beam, search.consensus // runs)
    return min(MAX_CLIPS_PER_BATCH, max(1, MAX_SENTENCES_PER_BATCH // sentences_per_clip))


def search_settings(first_run: Run, changes: Mapping[str, Any]) -> SearchSettings:
    """The run's own, with these changes. Raises InputError for a wrong one."""
    settings = first_run.settings.search.model_dump()
    if "beam" in changes:  # asking for a beam means beam search, unless consensus is asked for too
        settings["consensus"] = 0
    return check(SearchSettings, {**settings, **changes}, "Search settings")


class Describer:
    """Writes captions. Made by `load`. Threads may share one, and on the CPU a forked process may go on using it."""

    def __init__(self, runs: list[Run], search: SearchSettings, weights: Mapping[str, PathLike]) -> None:
        _check_ensemble(runs, search)
        self.runs = runs
        self.search = search
        self.recipes = shared_recipes(runs)
        self._video_features = VideoFeatures(self.recipes, weights, runs[0].device.type)
        # A run loads these on first use. Using them now leaves nothing for threads to race over.
        for run in runs:
            _ = run.retriever
        if search.consensus:
            _ = runs[0].pairwise_cider
        if search.consensus and search.copy_penalty:
            _ = runs[0].training_sentences
        if search.consensus and search.guided:
            _ = [run.spelt_cider for run in runs]

    def caption(self, path: PathLike) -> str:
        """Return the caption of one video file.

        Raises ClipError if it cannot be read, and InputError as `videos` does or if `path` holds several videos.
        """
        return only_text(self.videos(path), path)

    def videos(
        self, *paths: PathLike | Clip | Iterable[PathLike | Clip], every: float | None = None, shots: bool = False
    ) -> list[Caption]:
        """Return a caption for each video in these files and folders, for each `every` seconds, or for each shot.

        A video that fails gets a caption with an `error`, after the others. Raises InputError if a path does not exist,
        or if the run's features cannot be computed from video. All is kept in memory: for a long job, `describe` has
        workers and goes on after a stop.
        """
        clips, failures = cues_of(list_videos(flattened(paths)), Timing(every, shots))
        captions = list(self.from_features(self._video_features.each(clips)))
        return failures_last(captions + failures)

    def decode(
        self, store: PathLike, split: str | None = None, *, ids: str | Sequence[str] | None = None
    ) -> list[Caption]:
        """Return a caption for each clip of the store's split that has features, or for the clips that `ids` names.

        `split` may be "all". By default it is "test", or "all" for a store without captions.
        Raises InputError if there is no such clip, if the store's features are not those that the run was trained on,
        or if a clip's values are not finite.
        """
        opened = open_store(store)
        rows = KeptRows(opened)
        stored = {clip.id: clip for clip in opened.clips()}

        def read(clip: Clip) -> _Request | Caption:
            inputs = [run.read_inputs(rows, clip.id) for run in self.runs]
            features = {name: own[name] for run, own in zip(self.runs, inputs) for name in run.recipes}
            source = stored.get(clip.id, clip)
            if may_be_black(source, features, self.recipes) and (black := caption_if_black(source, self.recipes)):
                return dataclasses.replace(black, start=None, end=None)
            return _Request(clip, clip.id, inputs)

        def write(lacking: list[Clip]) -> Iterator[Caption]:
            for caption in self._captions(prefetched(read, lacking)):
                if caption.error:
                    raise NotFiniteError(f"{opened.location}, {caption.error}")
                yield caption

        def key_of_inputs(clip: Clip) -> str:
            return key_of(clip.id, [rows.clip_digest(name, clip.id) for name in self.recipes])

        clips = [Clip(clip.id) for clip in self.clips(opened, split, ids)]
        if len(clips) <= clips_per_batch(self.search, len(self.runs)):
            captions = list(write(clips))
        else:
            writer_key = key_of([run.digest for run in self.runs], self.search.model_dump())
            captions = write_resumably(clips, list(prefetched(key_of_inputs, clips)), write, writer_key)
        return [dataclasses.replace(caption, clip=stored.get(caption.id)) for caption in captions]

    def clips(self, store: Store, split: str | None, ids: str | Sequence[str] | None) -> list[Clip]:
        """Return the clips that `decode` captions. Raises InputError for other features or an empty split."""
        for run in self.runs:
            run.check_store(store)
        if ids is not None:
            return [Clip(clip_id) for clip_id in ([ids] if isinstance(ids, str) else ids)]
        split = split or default_split(store)
        clips = usable_clips(store, self.recipes, split)
        if not clips:
            raise InputError(
                f"{store.location} has no clip with these features in the {split} split."
                " Name another `split=`, or `all`; `featurize inspect` shows what the store holds."
            )
        return clips

    def from_features(self, clips: Iterable[tuple[Clip, ClipFeatures | ClipError]]) -> Iterator[Caption]:
        """A caption for each clip, from the features that its video has given."""
        return self._captions(itertools.starmap(self._request, clips))

    def _request(self, clip: Clip, features: ClipFeatures | ClipError) -> _Request | Caption:
        """A clip that has no usable features gives its failure, and a black one its caption."""
        if isinstance(features, ClipError):
            return failed(clip, features)
        try:
            inputs = [run.inputs(features, str(clip.video)) for run in self.runs]
        except NotFiniteError as error:
            return failed(clip, error)
        return caption_if_black(clip, self.recipes) or _Request(clip, None, inputs)

    def _captions(self, requests: Iterator[_Request | Caption]) -> Iterator[Caption]:
        """A caption for each request, in order. A caption or a failure among them stays as it is."""
        for batch in batched(requests, clips_per_batch(self.search, len(self.runs))):
            ready = [request for request in batch if isinstance(request, _Request)]
            written = iter(self._caption_batch(ready) if ready else [])
            for request in batch:
                yield next(written) if isinstance(request, _Request) else request

    def _caption_batch(self, batch: list[_Request]) -> list[Caption]:
        try:
            results = self._rank_what_fits(batch)
        except NotFiniteError as error:
            if len(batch) > 1:  # one clip's NaN spreads to its whole batch, so each is tried alone
                return [self._caption_batch([request])[0] for request in batch]
            clip = batch[0].clip
            where = clip.video or f"clip {clip.id!r}"
            advice = f"Check that clip's features, and the weights in {self.runs[0].folder}."
            return [failed(clip, NotFiniteError(f"{where}: {error}. {advice}"))]
        captions = []
        for (clip, _, _), (ranking, source) in zip(batch, results):
            alternatives = tuple((self.runs[0].tokenizer.join(tokens), score) for tokens, score in ranking)
            best_text, _ = alternatives[0]
            captions.append(Caption(clip.id, best_text, alternatives, clip.start, clip.end, retrieved_from=source))
        return captions

    def _rank_what_fits(self, batch: list[_Request]) -> list[_Result]:
        """`_rank`, in halves where the memory is too small for the batch."""
        try:
            return self._rank(batch)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
        if len(batch) == 1:
            raise InputError("The search does not fit in memory, even for one clip. Lower `beam=` or `consensus=`.")
        middle = len(batch) // 2
        return self._rank_what_fits(batch[:middle]) + self._rank_what_fits(batch[middle:])

    @torch.no_grad()
    def _rank(self, batch: list[_Request]) -> list[_Result]:
        with self.runs[0].computing():
            ensemble = []
            for index, run in enumerate(self.runs):
                inputs = pad([request.inputs[index] for request in batch], run.modalities, run.device)
                ensemble.append((run.model, run.model.encode(inputs)))
            if self.search.consensus:
                return self._rank_by_consensus(ensemble, batch)
            beams = beam_search(ensemble, len(batch), self.search)
        vocabulary = self.runs[0].vocabulary
        return [_Result([(tuple(vocabulary.decode(words)), score) for words, score in beam]) for beam in beams]

    def _rank_by_consensus(self, ensemble: Ensemble, batch: list[_Request]) -> list[_Result]:
        """Each run samples and retrieves by itself."""
        consensuses = [Consensus() for _ in batch]
        samples_per_run = max(1, self.search.consensus // len(self.runs))
        for index, (run, member) in enumerate(zip(self.runs, ensemble)):
            add_samples(consensuses, run, [member], samples_per_run, seed=index, search=self.search)
            for consensus, request in zip(consensuses, batch):
                consensus.add_retrieved(run, request.stored_id, request.inputs[index], self.search)
        if self.search.guided:
            for run, member in zip(self.runs, ensemble):
                add_guided(consensuses, run, [member], self.search)
        results = []
        for consensus in consensuses:
            if self.search.copy_penalty:
                consensus.penalize_copies(self.runs[0].training_sentences, self.search.copy_penalty)
            ranking = consensus.ranking(self.runs[0].pairwise_cider)
            best_sentence, _ = ranking[0]
            results.append(_Result(ranking, consensus.source_of(best_sentence)))
        return results


def load(
    *runs: PathLike | Iterable[PathLike],
    device: str = "auto",
    weights: Mapping[str, PathLike] | None = None,
    **search: Any,
) -> Describer:
    """Return a Describer for a run's folder, or for several as an ensemble.

    Keywords such as `beam` override the first run's search settings. `weights` says by feature where a network's
    weights are, if they have moved since extraction.

    Raises InputError for a folder that is no trained run, a wrong setting, or runs that do not fit together, and
    DamagedError for weights that fail their checksum or are not finite.
    """
    folders = flattened(runs)
    if not folders:
        raise InputError("Name at least one run.")
    if not isinstance(weights, Mapping | None):
        raise InputError('`weights` gives a path for each feature, as in weights={"vgg16": "vgg16.pth"}.')
    loaded = [load_run(folder, resolve_torch_device(device), weights) for folder in folders]
    return Describer(loaded, search_settings(loaded[0], search), weights or {})
