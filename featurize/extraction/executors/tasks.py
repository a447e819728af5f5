"""The tasks that are sent to Dask workers, and how they are packed."""

import enum
import pickle
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
from distributed import Future

from featurize.errors import InputError
from featurize.extraction.job import Job, Work


class Phase(enum.StrEnum):
    """What a task does. A worker goes through these in order, and then gets one WORK after another."""

    FIND_PACKAGE = "installed"  # is featurize installed there?
    CHECK = "check"  # has it our code, weights, store and videos?
    LOAD = "load"
    WORK = "work"


@dataclass
class Task:
    """The one task that a worker has."""

    future: Future
    phase: Phase
    unfinished: dict[str, Work] = field(default_factory=dict)  # by clip id
    is_single_clip: bool = False  # it was sent with one clip, which is therefore to blame for what happens
    last_heard: float = field(default_factory=time.monotonic)

    @property
    def silent_seconds(self) -> float:
        """How long ago its worker last reported progress."""
        return time.monotonic() - self.last_heard


@dataclass
class _CallOnUnpickling:
    """Unpickles as the result of `function(*arguments)`."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


def pack_call(function: Callable[..., Any], *arguments: Any) -> bytes:
    """Bytes on which `pickle.loads` makes this call and returns its result.

    A task is then `pickle.loads` of these bytes, so a module that the worker lacks is an ordinary error of that task.
    If Dask unpickled the call itself, that would kill the worker.
    """
    return cloudpickle.dumps(_CallOnUnpickling(function, arguments))


def pack_job(job: Job) -> object:
    """Stands for `job` among the arguments of `pack_call`, and is pickled only once for all tasks.

    Extractor classes of a script or a notebook go by value. Raises InputError if an extractor cannot be pickled.
    """
    try:
        pickled = cloudpickle.dumps(job)
    except (pickle.PicklingError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"The pipeline cannot be sent to workers: {error}. An extractor keeps such an object, or uses a global one."
            " Create it in the extractor's load(), or work in this process with `workers=0`."
        ) from error
    return _CallOnUnpickling(pickle.loads, (pickled,))
