"""Carry out the plans of one extraction, and start on the first while the rest are still being made.

Nothing is written until it is certain that the run will not be refused. Most runs know that after their first batch.
"""

import contextlib
import dataclasses
import logging
import threading
import time
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime

from featurize.engines.runtime import Runtime
from featurize.errors import InputError, StorageError, counted, some
from featurize.extraction.continuation import add_extractors, fit_to_store
from featurize.extraction.estimate import estimate
from featurize.extraction.extraction_job import ExtractionJob
from featurize.extraction.job import Work
from featurize.extraction.misread import CHECKED_MARK, READING_NOTE
from featurize.extraction.options import ExtractOptions
from featurize.extraction.plan import Array, Plan, Planner, PlanningStopped, in_shard
from featurize.extraction.summary import Outcome, Summary
from featurize.extraction.upkeep import ARRAYS_BETWEEN_LISTINGS, suggest_packing
from featurize.extraction.work_queue import WorkQueue
from featurize.files.progress_bar import LOG_SECONDS
from featurize.inputs.clip_list import ClipList
from featurize.pipeline import Pipeline
from featurize.reading import READING
from featurize.store.store import Store

log = logging.getLogger(__name__)
RECORDED_OPTIONS = ("device", "precision", "engine", "dtype")
CLIPS_TO_START_WITH = 1024  # with so many to do, any machine starts all the workers that it would for more


class ExtractionRun:
    """One call of `extract`, which uses up its resolved `clips`. Making it raises InputError as `extract` does."""

    def __init__(
        self, clips: ClipList, store: Store, pipeline: Pipeline, options: ExtractOptions, started: float
    ) -> None:
        store.check_format()
        for batch in clips.unlisted_batches() if store.manifest else ():
            store.check_ids(batch)
        self._store = store
        self._options = options
        self._started = started
        self._fitted = fit_to_store(pipeline, store, options.recompute, options.dry_run)
        self._job = ExtractionJob(
            store=store.location, pipeline=dict(self._fitted.pipeline), recipes=self._fitted.recipes, options=options
        )
        self._clips = in_shard(clips, options.shard) if options.shard else clips
        self._is_whole_set = len(self._clips) == len(clips)
        if options.shard:
            clips.clear()
        self._summary = Summary(store.location)

        self._planner = Planner(self._clips, self._job, store, self._fitted)
        self._plans = self._counted(self._planner.plans())
        self._waiting: deque[Plan] = deque()  # made, and not yet carried out
        self._checked_clips = 0
        self._clips_to_do = 0
        self._features: set[str] = set()  # those that some clip lacks
        self._queue = WorkQueue()
        self._displaced: set[Array] = set()
        self._left_stale: list[Array] = []  # set aside, and not computed again by this run

    def run(self) -> Summary:
        """Raises as `extract` does."""
        self._plan_ahead()
        self._check_missing()
        add_extractors(self._fitted, {*self._features, *self._fitted.replaced}, self._store)
        self._job = dataclasses.replace(self._job, pipeline=self._fitted.pipeline)
        self._summary.seconds["plan"] = time.perf_counter() - self._started
        if self._options.dry_run:
            self._summary.estimate = estimate(self._job, list(self._waiting_work()))
            return self._summary

        self._check_extractors()
        self._store.create()
        while self._waiting:
            self._carry_out(self._waiting.popleft())
        if self._checked_clips == len(self._clips):
            self._finish_planning()
        with self._recorded():
            self._replace_features()
            self._add_features()
            if self._queue.total:
                self._compute()
                self._store.sweep()
            if self._displaced:
                self._bring_back_unaffected()
            self._clips.clear()
            self._planner.close()
        suggest_packing(self._store, self._features, self._summary.done)
        return self._summary

    # Before anything is written

    def _counted(self, plans: Iterator[Plan]) -> Iterator[Plan]:
        logged_at = time.monotonic()
        for plan in plans:
            self._checked_clips += len(plan.rows)
            self._clips_to_do += len(plan.work)
            self._features |= plan.work.features
            self._summary.skipped += plan.skipped
            self._summary.missing += len(plan.missing)
            self._summary.missing_ids += plan.missing
            if time.monotonic() - logged_at > LOG_SECONDS and not self._queue.total:
                logged_at = time.monotonic()
                log.info("Checked %s of %s", f"{self._checked_clips:,}", counted(len(self._clips), "clip"))
            yield plan

    def _plan_ahead(self) -> None:
        """Make plans until the work can start."""
        for plan in self._plans:
            self._waiting.append(plan)
            if self._can_start_early():
                return

    def _can_start_early(self) -> bool:
        """Whether the plans that are still to come can neither refuse the run, nor change what its workers load."""
        fitted = self._fitted
        may_be_refused = self._options.max_missing is not None or fitted.changed_code
        needs_all_plans = self._options.dry_run or fitted.replaced or self._planner.checked
        if may_be_refused or needs_all_plans:
            return False
        loads_everything = self._features == fitted.pipeline.keys() == fitted.upstream.keys()
        return loads_everything and self._clips_to_do >= CLIPS_TO_START_WITH

    def _waiting_work(self) -> Iterator[Work]:
        for plan in self._waiting:
            yield from plan.work

    def _check_missing(self) -> None:
        missing = self._summary.missing_ids
        count = len(self._clips)
        if missing and len(missing) == count and self._is_whole_set:
            first = self._clips[0].without_secrets()
            example = f", such as {first.video}" if first.video else ""
            raise InputError(
                f"None of the {counted(count, 'video')} was found{example}. Check `root=`, `videos=` or the paths."
            )
        allowed = self._options.max_missing
        if allowed is not None and len(missing) > (allowed * count if allowed < 1 else allowed):
            raise InputError(
                f"{len(missing):,} of {count:,} videos are missing ({some(missing)}): more than `max_missing=` allows."
            )

    def _check_extractors(self) -> None:
        for name, change in self._fitted.changed_code.items():
            from featurize.extraction.same_rows import check_same_rows  # seldom needed, and it loads the decoder

            arriving = {item.clip.id for item in self._waiting_work() if name in item.features}
            check_same_rows(name, change, self._job, self._store, self._clips, arriving)
        # A wrong checkpoint must not cost the user the feature that it was meant to replace, or what is made of that.
        for name in self._fitted.replaced:
            self._job.pipeline[name].load(Runtime(engine="torch"))

    # Each plan

    def _carry_out(self, plan: Plan) -> None:
        """Stale rows go before any work on their clips, so that no failure or kill leaves them in sight."""
        self._store.set_aside([*plan.displaced, *plan.stale])
        self._store.bring_back(plan.returned)
        self._planner.comparison.sources.save()
        if plan.unlisted:
            self._store.add_clips(list(plan.unlisted))
        self._displaced.update(plan.displaced)
        if plan.stale:
            arriving = {item.clip.id: item.features for item in plan.work}
            self._left_stale += [
                (name, clip_id) for name, clip_id in plan.stale if name not in arriving.get(clip_id, ())
            ]
        self._queue.put(plan.work)
        if not self._planner.comparison.linked:  # or else `_bring_back_unaffected` may go through the clips again
            self._clips.forget(plan.rows)

    def _finish_planning(self) -> None:
        self._planner.comparison.misreadings.save()
        for feature in self._planner.checked:
            self._store.add_mark(feature, CHECKED_MARK)
        if self._left_stale:
            clip_ids = dict.fromkeys(clip_id for _, clip_id in self._left_stale)
            log.warning(
                "The video or span of %s has changed (%s), or this release reads it differently."
                " Until you extract it again, the store has no %s for it.",
                counted(len(clip_ids), "clip"),
                some(clip_ids, 3),
                some(dict.fromkeys(feature for feature, _ in self._left_stale)),
            )
        self._queue.close()

    def _plan_the_rest(self) -> None:
        """Runs in a thread of its own. What it raises is raised where the executor next takes work."""
        try:
            for plan in self._plans:
                self._carry_out(plan)
            log.info(
                "Checked all %s: %s to do, %s already in the store, %s missing",
                counted(len(self._clips), "clip"),
                *(f"{count:,}" for count in (self._clips_to_do, self._summary.skipped, self._summary.missing)),
            )
            self._finish_planning()
        except PlanningStopped:
            self._queue.close()
        except BaseException as error:  # noqa: BLE001  (it is raised again)
            self._queue.close(error)

    # The work

    def _replace_features(self) -> None:
        """Delete those that are begun anew. The arrays that were computed from them are set aside first."""
        store = self._store
        names = self._fitted.replaced
        downstream = {feature for name in names for feature in store.downstream_of(name)}.difference(names)
        displaced = [(feature, clip_id) for feature in sorted(downstream) for clip_id in store.ids(feature)]
        store.set_aside(displaced)
        self._displaced.update(displaced)
        for name in reversed(names):  # so that no kill leaves rows without the upstream that tells that they are stale
            store.remove_feature(name)

    def _add_features(self) -> None:
        names = {*self._fitted.named, *self._fitted.replaced, *self._features}
        for name, recipe in self._job.recipes.items():
            if name in names and name in self._job.pipeline:
                notes = recipe.notes | {"dtype": self._options.dtype, READING_NOTE: READING}
                self._store.add_feature(name, dataclasses.replace(recipe, notes=notes))
        self._store.renew_upstream_notes()

    def _compute(self) -> None:
        from featurize.extraction.executors.launch import launch  # a run with nothing to do need not load Dask

        # No worker loads a network that no clip needs.
        pipeline = {name: extractor for name, extractor in self._job.pipeline.items() if name in self._features}
        job = dataclasses.replace(self._job, pipeline=pipeline)
        planning = threading.Thread(target=self._plan_the_rest, name="planning", daemon=True)
        try:
            if not self._queue.is_closed:
                planning.start()
            launch(job, self._queue, self._summary, self._note_outcome)
        finally:
            self._planner.stop()
            if planning.is_alive():
                planning.join()

    def _note_outcome(self, outcome: Outcome) -> None:
        if not outcome.cause and self._summary.done % ARRAYS_BETWEEN_LISTINGS == 0:
            self._store.list_written()

    def _bring_back_unaffected(self) -> None:
        """An upstream feature that was computed again may have the rows that it had. Warn of the rest."""
        store = self._store
        features = store.features
        kept = [name for name in self._fitted.upstream if name in features]
        settled = dataclasses.replace(self._fitted, kept=kept, replaced=[])
        for plan in Planner(self._clips, self._job, store, settled).plans():
            store.bring_back(plan.returned)
        left = []
        for feature in sorted({feature for feature, _ in self._displaced}):
            clip_ids = sorted(clip_id for name, clip_id in self._displaced if name == feature)
            entries = store.entries(feature, expected=len(clip_ids)).of(clip_ids)
            left += [(feature, clip_id) for clip_id, entry in zip(clip_ids, entries) if entry is None]
        if left:
            lacking = dict.fromkeys(clip_id for _, clip_id in left)
            log.warning(
                "What %s is computed from has changed. Until you extract it again, the store lacks it for %s (%s).",
                some(dict.fromkeys(feature for feature, _ in left)),
                counted(len(lacking), "clip"),
                some(lacking, 3),
            )

    @contextlib.contextmanager
    def _recorded(self) -> Iterator[None]:
        """Leave a record of the run in the store, however it ends, unless the store itself is what failed."""
        began = datetime.now(UTC)

        def record(ending: str) -> None:
            with contextlib.suppress(StorageError):
                self._store.flush(quickly=ending == "stopped")
            self._summary.seconds["wall"] = time.perf_counter() - self._started
            options = {name: getattr(self._options, name) for name in RECORDED_OPTIONS}
            facts = {"ended": ending, **options, **dataclasses.asdict(self._summary)}
            with contextlib.suppress(StorageError):
                self._store.add_run(self._job.id, began, facts)

        try:
            yield
        except StorageError:
            raise
        except BaseException:
            record("stopped")
            raise
        record("finished")
