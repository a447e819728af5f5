"""The job of an extraction: a pipeline, the store that takes its rows, and what those rows are computed from."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from featurize.clip import Clip, Span
from featurize.engines.runtime import resolve_device
from featurize.errors import InputError
from featurize.extraction.job import Job, Worker
from featurize.extraction.options import ExtractOptions
from featurize.extractors.base import upstream_names
from featurize.files.versions import Identity
from featurize.needs import InputKind, input_kind
from featurize.reading import READING
from featurize.recipe import UPSTREAM_IDS, Recipe, continues
from featurize.store.record import Origin, Record
from featurize.store.store import open_store

Identify = Callable[[str], Identity]  # raises OSError


@dataclass(frozen=True, kw_only=True)
class ExtractionJob(Job):
    """`recipes` has those of the pipeline, and those of the stored features that it reads."""

    activity = "Extracting"

    options: ExtractOptions
    store: str
    recipes: dict[str, Recipe]

    def check(self) -> None:
        resolve_device(self.options.device)
        store = open_store(self.store)
        for name, extractor in self.pipeline.items():
            own = extractor.recipe()
            if not continues(extractor, own, self.recipes[name]):
                raise InputError(f"its recipe for {name} differs ({own.difference(self.recipes[name])})")
            if store.written_recipe(name) != self.recipes[name]:
                raise InputError(f"it sees another store at {self.store}")

    def start(self, turn: int) -> Worker:
        from featurize.extraction.worker import ExtractionWorker  # which loads the codecs

        return ExtractionWorker(self, turn)

    @functools.cached_property
    def input_kinds(self) -> dict[str, InputKind]:
        return {name: input_kind(extractor.needs()) for name, extractor in self.pipeline.items()}

    @functools.cached_property
    def may_read_sound_file(self) -> set[str]:
        """The features of frames whose rows also depend on a clip's `audio`.

        Before there were stages a captioner listened by itself, so a feature that was begun then is among them.
        """
        found = set()
        for name, extractor in self.pipeline.items():
            was_begun_before_stages = name in self.recipes and UPSTREAM_IDS not in self.recipes[name].settings
            if extractor.takes_clips() or (was_begun_before_stages and upstream_names(extractor)):
                found.add(name)
        return found

    def spans(self, clip: Clip, feature: str) -> tuple[Span, Span | None]:
        """What a feature of frames or sound is computed from, and a sound file that it may also read."""
        if self.input_kinds[feature] == "sound":
            return clip.span(sound=True), None
        reads_sound_file = clip.audio and feature in self.may_read_sound_file
        return clip.span(), clip.span(sound=True) if reads_sound_file else None

    def origin(self, clip: Clip, feature: str, identify: Identify, upstream: Mapping[str, Record]) -> Origin:
        """A feature that opens no file takes over the file of its first upstream, and so goes stale with it."""
        recipe_id = self.recipes[feature].id

        def origin_of(span: Span, sound: Origin | None = None) -> Origin:
            source, version, inode = identify(span.location)
            return Origin(
                recipe_id, source, span.start, span.end, span.fps, version, sound, reading=READING, inode=inode
            )

        if self.input_kinds[feature] == "features":
            origin = next(iter(upstream.values())).origin
        else:
            span, sound_span = self.spans(clip, feature)
            origin = origin_of(span, origin_of(sound_span) if sound_span else None)
        if not upstream:
            return origin
        digests = {name: record.digest for name, record in upstream.items()}
        return dataclasses.replace(origin, recipe=recipe_id, upstream=digests)
