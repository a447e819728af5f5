"""Find the features that a pipeline's extractors read, and the order in which they can be computed."""

from collections.abc import Mapping

from featurize.errors import InputError
from featurize.extractors import extractor_class, registered
from featurize.extractors.base import Extractor, upstream_names
from featurize.files.documents import check
from featurize.recipe import VIDEO_FILTERS, Recipe


class FeatureGraph:
    """A pipeline with all that it brings in. Raises InputError for a cycle, and for a feature that nothing gives.

    A name that an extractor reads is the pipeline's feature, or else what an extractor `brings`, or else one of the
    `stored` recipes, or else the built-in extractor of that name. `stored` is None where the store is not known yet,
    and any other name is then left to it. A video filter that the whole pipeline turns on or off holds for what it
    brings in too.
    """

    def __init__(self, pipeline: Mapping[str, Extractor], stored: Mapping[str, Recipe] | None) -> None:
        self.extractors = dict(pipeline)  # and those that are brought in
        self.stored: dict[str, Recipe] = {}  # the features that are taken as a store has them
        self.upstream: dict[str, tuple[str, ...]] = {}  # what each feature reads. It comes after all of those
        self._named = set(pipeline)
        self._known = stored or {}
        self._is_store_known = stored is not None
        for extractor in pipeline.values():
            self._add_brought(extractor)
        for name in pipeline:
            self._visit(name, ())
        self.video_filters = _common_video_filters(pipeline)
        for name in self.extractors.keys() - self._named:
            brought = self.extractors[name]
            unchosen = {key: value for key, value in self.video_filters.items() if getattr(brought, key) is None}
            self.extractors[name] = brought.model_copy(update=unchosen)

    def _add_brought(self, extractor: Extractor) -> None:
        for name, brought in extractor.brings().items():
            if name not in self.extractors:
                self.extractors[name] = brought
                self._add_brought(brought)
            elif name not in self._named and self.extractors[name] != brought:
                raise InputError(f"Two extractors need {name} with different settings. Put one in the pipeline.")

    def _visit(self, name: str, readers: tuple[str, ...]) -> None:
        """`readers` is the chain of features that has led to this one."""
        if name in readers:
            circle = " reads ".join([*readers[readers.index(name) :], name])
            raise InputError(f"A feature cannot be computed from itself: {circle}.")
        if name in self.upstream:
            return
        if not (self._is_store_known or name in self.extractors or name in registered()):
            return
        if name not in self.extractors and name in self._known:
            self.stored[name] = self._known[name]
            names = tuple(self._known[name].upstream)
        else:
            if name not in self.extractors:
                self.extractors[name] = self._default_extractor(name, readers[-1])
                self._add_brought(self.extractors[name])
            names = upstream_names(self.extractors[name])
        for upstream_name in names:
            self._visit(upstream_name, (*readers, name))
        self.upstream[name] = names

    def _default_extractor(self, name: str, reader: str) -> Extractor:
        if name not in registered():
            known = ", ".join(sorted({*self.extractors, *self._known}))
            raise InputError(
                f"{reader} reads the feature {name!r}, which neither the pipeline nor a store has (they have {known})."
                " Add it to the pipeline."
            )
        return check(extractor_class(name), {}, f"{reader} reads {name}, which needs settings in the pipeline")

    def pipeline(self) -> dict[str, Extractor]:
        """The extractors that are named or read, upstream first."""
        return {name: self.extractors[name] for name in self.upstream if name in self.extractors}


def _common_video_filters(pipeline: Mapping[str, Extractor]) -> dict[str, bool]:
    common = {}
    for key in VIDEO_FILTERS:
        choices = {getattr(extractor, key) for extractor in pipeline.values()}
        if choices in ({True}, {False}):
            common[key] = choices.pop()
    return common


def in_stages(pipeline: Mapping[str, Extractor]) -> list[list[str]]:
    """The features of a pipeline that has no cycle, in groups. Each reads only from earlier groups, or from a store."""
    waiting = {name: set(upstream_names(extractor)) for name, extractor in pipeline.items()}
    stages = []
    while ready := [name for name, upstream in waiting.items() if upstream.isdisjoint(waiting)]:
        stages.append(ready)
        waiting = {name: upstream for name, upstream in waiting.items() if name not in ready}
    return stages
