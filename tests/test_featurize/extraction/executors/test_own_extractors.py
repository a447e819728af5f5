"""Users' own extractors reach the workers from wherever they are defined."""

import subprocess
import sys
import threading

import pytest
from making import counts, write_video

import featurize

from .processes import PATIENCE_SECONDS, summary_of

EXTRACTOR = """
import os

import numpy as np

import featurize

OFFSET = 1000


def brightness(batch):
    return batch.reshape(len(batch), -1).mean(axis=1) + OFFSET


class Brightness(featurize.Extractor):
    name = "brightness"
    fps: float = 2

    def needs(self):
        return featurize.Frames(featurize.View((4, 4)), self.fps)

    def width(self):
        return 2

    def load(self, runtime):
        return lambda batch: np.stack([brightness(batch), np.full(len(batch), os.getpid())], axis=1)
"""

EXTRACTION = """
print(os.getpid())
featurize.extract(featurize.find_clips("a.mp4"), "s.zarr", {"light": Brightness()}, workers=1, device="cpu")
"""

# As in Jupyter: the main module has no file, and an event loop is running.
NOTEBOOK = f"""
import asyncio


async def run_cells():
    exec({EXTRACTOR!r}, globals())
    exec({EXTRACTION!r}, globals())


asyncio.run(run_cells())
"""


def assert_computed_by_a_worker(store, client_pid):
    rows = featurize.open_store(store).read("light", "a").values
    assert rows.shape == (2, 2)
    assert (rows[:, 0] > 1000).all()
    assert client_pid not in rows[:, 1]


@pytest.mark.parametrize(
    ("arguments", "stdin"), [(["script.py"], ""), (["-"], NOTEBOOK)], ids=["a script without a guard", "a notebook"]
)
def test_a_class_of_the_main_module(arguments, stdin, store, tmp_path):
    write_video(tmp_path / "a.mp4")
    (tmp_path / "script.py").write_text(EXTRACTOR + EXTRACTION)
    command = [sys.executable, *arguments]
    result = subprocess.run(
        command, input=stdin, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE_SECONDS
    )
    assert (result.returncode, result.stderr) == (0, "")
    (client_pid,) = result.stdout.split()  # so the script ran once
    assert_computed_by_a_worker(store, int(client_pid))


def test_a_class_in_a_file_beside_the_pipeline(start_extract, store, tmp_path):
    (tmp_path / "my_file.py").write_text(EXTRACTOR)
    (tmp_path / "own.yaml").write_text("features:\n  light: {extractor: 'my_file.py:Brightness'}\n")
    process = start_extract("--pipeline", tmp_path / "own.yaml", source=write_video(tmp_path / "a.mp4"))
    assert counts(summary_of(process)) == [1, 0, 0, 0]
    assert_computed_by_a_worker(store, process.pid)


def test_an_extractor_that_cannot_be_pickled_is_refused_with_a_way_on(store, tmp_path):
    lock = threading.Lock()

    class Locked(featurize.Extractor):
        name = "locked"

        def needs(self):
            return featurize.Frames(featurize.View((4, 4)), 1)

        def width(self):
            return 1

        def load(self, runtime):
            with lock:
                return lambda batch: batch[:, 0, 0, :1]

    clips = featurize.find_clips(write_video(tmp_path / "a.mp4"))
    with pytest.raises(featurize.InputError, match=r"cannot be sent to workers.*lock.*`workers=0`"):
        featurize.extract(clips, store, {"locked": Locked()}, workers=1, device="cpu")
