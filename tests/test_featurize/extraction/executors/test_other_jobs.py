"""The executors run a job that is no extraction, and has no store."""

import dataclasses
import os

import pytest

from featurize import Clip
from featurize.extraction.executors.launch import launch
from featurize.extraction.job import Job, Work, Worker
from featurize.extraction.options import ComputeOptions
from featurize.extraction.summary import Outcome, Summary


def naming_job(workers):
    """The classes are made here, so that they go to a worker by value."""

    class NamingWorker(Worker):
        def run(self, group, report, heartbeat):
            for work in group:
                cause = "it is bad" if work.clip.id == "bad" else None
                report(Outcome(work.clip.id, cause, result={"name": work.clip.id.upper(), "process": os.getpid()}))
            return {"name": 1.0}

    @dataclasses.dataclass(frozen=True, kw_only=True)
    class NamingJob(Job):
        activity = "Naming"

        def start(self, turn):
            return NamingWorker()

    return NamingJob(options=ComputeOptions(workers=workers))


@pytest.mark.parametrize("workers", [0, 1])
def test_each_clip_gives_its_result_once(workers):
    summary = Summary("nowhere")
    outcomes = []
    launch(naming_job(workers), [Work(Clip(name)) for name in ("a", "bad", "c")], summary, outcomes.append)
    assert sorted(outcome.result["name"] for outcome in outcomes) == ["A", "BAD", "C"]
    assert {outcome.result["process"] == os.getpid() for outcome in outcomes} == {workers == 0}
    assert (summary.done, summary.failures) == (2, {"bad": "it is bad"})
