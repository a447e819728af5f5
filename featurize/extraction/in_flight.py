"""One clip on its way from the decoder to its sinks, and the rules for what is kept of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from featurize.clip import Clip
from featurize.errors import ClipError, Error, StorageError, error_message
from featurize.extraction.network import ForwardPass, Network
from featurize.extraction.overlaps import RowsInOrder, may_overlap
from featurize.extraction.summary import Outcome
from featurize.extraction.upstream import UpstreamRows
from featurize.extractors.last_stage import LastStage
from featurize.features import Features
from featurize.media.item import Item, StreamFault, whole_times
from featurize.needs import Frames, is_whole_clip

PARTIAL_ADVICE = "; `allow_partial=True` stores what can be read"


class Sink(Protocol):
    """Takes the rows of one feature of one clip: a writer of the store, or a list in memory."""

    def append(self, values: np.ndarray, times: np.ndarray) -> None: ...

    def commit(self, damage: str | None = None) -> None: ...

    def discard(self) -> None: ...


@dataclass(eq=False)
class FeatureInFlight:
    sink: Sink
    last_rows: np.ndarray | None = None  # for an input that repeats the one before
    last_stage: LastStage | None = None
    in_order: RowsInOrder | None = None  # where inputs overlap, and give several rows each
    fault: StreamFault | None = None
    is_untreated: bool = False


class ClipInFlight:
    """A failure of the whole file, or of an extractor, costs all features. Damage in one stream costs its own."""

    def __init__(
        self, clip: Clip, upstream: Mapping[str, UpstreamRows] | None = None, failure: str | None = None
    ) -> None:
        self.clip = clip
        self.upstream = upstream or {}
        self.features: dict[str, FeatureInFlight] = {}
        self.unmet: dict[str, str] = {}  # the features whose upstream the clip lacks, each with that cause
        self.queued_items = 0
        self.is_decoded = False
        self.failure = failure
        self.seconds = 0.0

    @property
    def is_finished(self) -> bool:
        return bool(self.failure) or (self.is_decoded and not self.queued_items)

    def has_upstream_of(self, feature: str, reads: Sequence[str]) -> bool:
        """Whether the clip has all that this feature reads. If not, its outcome will say so."""
        lacking = [name for name in reads if name not in self.upstream]
        if lacking:
            self.unmet[feature] = f"{feature} reads {', '.join(lacking)}, which this clip lacks"
        return not lacking

    def add_feature(self, feature: str, sink: Sink, reads: Sequence[str]) -> None:
        """Rows that are computed from partial ones are partial too."""
        self.features[feature] = FeatureInFlight(sink)
        for name in reads:
            if damage := self.upstream[name].damage:
                self.features[feature].fault = StreamFault(damage, "concealed")

    def rows_beside(self, forward_pass: ForwardPass, item: Item) -> dict[str, Features]:
        """What an extractor `also_reads`, for one of its inputs. Sound may outlast the picture of a whole clip."""
        if not forward_pass.also_reads:
            return {}
        if is_whole_clip(forward_pass.needs):
            return {name: self.upstream[name].whole() for name in forward_pass.also_reads}
        return {name: self.upstream[name].within(item.start, item.end) for name in forward_pass.also_reads}

    def add_rows(self, network: Network, items: list[Item], outputs: list[np.ndarray]) -> None:
        """`outputs` has an entry for each of the items that is no repeat."""
        feature = self.features[network.name]
        fresh = iter(outputs)
        values = []
        rows = feature.last_rows
        for item in items:
            if item.data is not None:
                rows = next(fresh)
            assert rows is not None
            values.append(rows)
        assert rows is not None
        feature.last_rows = rows.copy()  # a view would keep its whole batch alive
        self.seconds = max(self.seconds, items[-1].end)
        self.queued_items -= len(items)
        try:
            if network.has_last_stage:
                feature.last_stage = feature.last_stage or network.extractor.last_stage()
                feature.last_stage.push(_timed_rows(items, values))
            elif may_overlap(network.needs) and (feature.in_order or len(rows) > 1):
                _append_in_order(feature, network, items, values)
            else:
                joined = _timed_rows(items, values)
                feature.sink.append(joined.values, joined.times)
        except (ClipError, ValueError) as error:
            self.failure = f"{network.name}: {error}"

    def finish(self, networks: Mapping[str, Network], allow_partial: bool) -> Outcome:
        """Commit what may be kept, and discard the rest."""
        refused = self._refused_features(allow_partial)
        kept = {name: feature for name, feature in self.features.items() if name not in refused}
        for name, feature in kept.items():
            if feature.last_stage and not self.failure:
                self._run_last_stage(networks[name], feature.last_stage, feature.sink)
        for feature in kept.values():
            if not self.failure:
                self._commit(feature)
        if self.failure:
            self.discard()
            return Outcome(self.clip.id, self.failure)
        for name in refused:
            self.features[name].sink.discard()
        damage = dict.fromkeys(feature.fault.cause for feature in kept.values() if feature.fault)
        return Outcome(
            self.clip.id,
            cause=_cause_of_refusal(refused | self.unmet, list(kept)),
            seconds=self.seconds,
            damage="; ".join(damage) or None,
            empty=tuple(name for name, feature in kept.items() if feature.last_rows is None),
            untreated=tuple(name for name, feature in kept.items() if feature.is_untreated),
        )

    def discard(self) -> None:
        for feature in self.features.values():
            feature.sink.discard()

    def _refused_features(self, allow_partial: bool) -> dict[str, str]:
        """The cause for each feature whose stream is too damaged to keep."""
        refused = {}
        for name, feature in self.features.items():
            fault = feature.fault
            if fault and fault.extent == "unreadable":
                refused[name] = fault.cause
            elif fault and fault.extent == "incomplete" and not allow_partial:
                refused[name] = fault.cause + PARTIAL_ADVICE
        return refused

    def _run_last_stage(self, network: Network, last_stage: LastStage, sink: Sink) -> None:
        try:
            with network.lock:
                final = last_stage.finish()
            sink.append(final.values, final.times)
        except StorageError:
            raise
        except Exception as error:  # noqa: BLE001  (the boundary around one clip)
            self.failure = f"the last stage of {network.name} failed on it: {error_message(error)}"

    def _commit(self, feature: FeatureInFlight) -> None:
        try:
            if feature.in_order and (rest := feature.in_order.rest()):
                feature.sink.append(rest.values, rest.times)
            feature.sink.commit(feature.fault.cause if feature.fault else None)
        except StorageError:
            raise
        except Error as error:
            self.failure = str(error)


def _append_in_order(feature: FeatureInFlight, network: Network, items: list[Item], values: list[np.ndarray]) -> None:
    if feature.in_order is None:
        feature.in_order = RowsInOrder(keep_all=isinstance(network.needs, Frames) and bool(network.needs.count))
    for item, rows in zip(items, values):
        final = feature.in_order.push(_timed_rows([item], [rows]), len(rows))
        feature.sink.append(final.values, final.times)


def _timed_rows(items: list[Item], values: list[np.ndarray]) -> Features:
    """Joins the rows of each item, without those that start after the clip's end."""
    if all(len(rows) == 1 for rows in values):
        return Features(np.concatenate(values), whole_times(items))
    times = [item.times(len(rows)) for item, rows in zip(items, values)]
    kept = [rows[: len(row_times)] for rows, row_times in zip(values, times)]
    return Features(np.concatenate(kept), np.concatenate(times))


def _cause_of_refusal(refused: dict[str, str], kept: list[str]) -> str | None:
    if not refused:
        return None
    causes = "; ".join(dict.fromkeys(refused.values()))
    if kept:
        return f"{causes} (it lacks {', '.join(refused)}, and has {', '.join(kept)})"
    return causes
