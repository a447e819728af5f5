"""Features in memory, without a store."""

import multiprocessing
import os
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from making import write_video, write_videos
from probes import Cells, Loudness

import featurize
from featurize import Clip, open_store


def test_python_calls(tmp_path):
    clip, pipeline = Clip("a", write_video(tmp_path / "a.mp4")), {"cells": Cells(), "loud": Loudness()}
    assert featurize.extract([clip], tmp_path / "s", pipeline, workers=0).done == 1
    for name, found in featurize.Featurizer(pipeline)(clip).items():
        stored = open_store(tmp_path / "s").read(name, "a")
        assert (found.values == stored.values).all() and (found.times == stored.times).all()


class KeepsABuffer(Cells):
    """Writes each batch into the same memory, as a compiled network does."""

    def load(self, runtime):
        buffer = np.empty((64, 48), np.float32)

        def compute(batch):
            buffer[: len(batch)] = batch.reshape(len(batch), -1)
            time.sleep(0.002)
            return buffer[: len(batch)]

        return compute


def test_threads_share_a_featurizer(tmp_path):
    videos = sorted(write_videos(tmp_path, 12, sound=False).iterdir())
    featurizer = featurize.Featurizer({"f": KeepsABuffer()})

    def values(video):
        return featurizer(video)["f"].values.tolist()

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(values, videos)) == list(map(values, videos))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_while_another_thread_computes(tmp_path):
    video = write_video(tmp_path / "a.mp4")
    featurizer = featurize.Featurizer({"f": Cells()})
    child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(len(featurizer(video)["f"])))
    with featurizer.networks["f"].lock:
        child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 4


def test_a_featurizer_can_be_sent_to_another_process(tmp_path):
    video = write_video(tmp_path / "a.mp4")
    featurizer = featurize.Featurizer({"f": Cells()})
    assert pickle.loads(pickle.dumps(featurizer))(video)["f"].values.tolist() == featurizer(video)["f"].values.tolist()


def test_each_keeps_the_order_and_names_what_failed(tmp_path):
    good = write_video(tmp_path / "a.mp4")
    results = list(featurize.Featurizer({"f": Cells()}).each([good, tmp_path / "absent.mp4", str(good)]))
    assert [clip.id for clip, _ in results] == ["a", "absent", "a"]
    assert [isinstance(result, featurize.ClipError) for _, result in results] == [False, True, False]


def test_its_engine_reaches_the_extractor_in_another_process_too(monkeypatch):
    engines = []
    monkeypatch.setattr(Cells, "load", lambda self, runtime: engines.append(runtime.engine))
    pickle.loads(pickle.dumps(featurize.Featurizer({"f": Cells()}, engine="torch")))
    assert engines == ["torch", "torch"]
