"""The cluster that a run starts on this machine."""

import logging
import os
import sys
import threading

import dask
import psutil
import pytest
from distributed import Status
from making import contents, counts

import featurize
from featurize.extraction.executors import dask_settings
from featurize.extraction.executors.local_cluster import _NannyWithoutMain, local_cluster
from featurize.extraction.worker_count import Workers

from .processes import CLIPS, listening_addresses, summary_of, wait_for
from .strangers import assert_no_web_pages, assert_only_its_owner_can_run_code


def test_a_cluster_is_closed_to_other_users_and_its_workers_get_our_malloc_settings(tmp_path):
    with local_cluster(Workers(1)) as client:
        (pid,) = client.run(os.getpid).values()
        worker = psutil.Process(pid)
        addresses = listening_addresses([psutil.Process(), worker])
        assert {address.ip for address in addresses} == {"127.0.0.1"}
        assert_only_its_owner_can_run_code(client, tmp_path)
        assert_no_web_pages(client)

        at_start = worker.environ()
        assert {name: int(at_start[name]) for name in dask_settings.MALLOC} == dask_settings.MALLOC


def test_a_worker_that_is_slow_to_restart_is_not_given_up():
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "1ms"}), local_cluster(Workers(1)) as client:
        ((first_address, pid),) = client.run(os.getpid).items()
        psutil.Process(pid).kill()
        wait_for(lambda: client.nthreads().keys() - {first_address})
        assert [nanny.status for nanny in client.cluster.workers.values()] == [Status.running]


def test_each_worker_has_its_own_card_and_threads_and_is_heard_here(monkeypatch, caplog):
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setattr(logging.getLogger("featurize"), "handlers", [caplog.handler])
    caplog.set_level(logging.INFO, "featurize")
    with local_cluster(Workers(2, threads=3, gpus=("5", "2"))) as client:
        seen = client.run(lambda: (os.environ["CUDA_VISIBLE_DEVICES"], os.environ["OMP_NUM_THREADS"]))
        client.run(lambda: logging.getLogger("featurize.engines.trial").info("Preparing %s", "vgg16"))
        wait_for(lambda: "Preparing vgg16" in caplog.text)
    assert sorted(seen.values()) == [("2", "3"), ("5", "3")]


def settings_of_this_process():
    return dict(os.environ), dask.config.get("distributed.scheduler.http.routes"), sys.modules["__main__"].__spec__


def test_two_threads_extract_at_once_and_leave_the_process_as_it_was(videos, probes, clean, tmp_path):
    def extract_into(store):
        featurize.extract(featurize.find_clips(videos), store, probes, workers=1, device="cpu")

    before = settings_of_this_process()
    stores = [tmp_path / "first.zarr", tmp_path / "second.zarr"]
    threads = [threading.Thread(target=extract_into, args=[store]) for store in stores]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [contents(store) for store in stores] == [clean, clean]
    assert settings_of_this_process() == before


def test_two_commands_write_one_store_at_once(start_extract, store, clean):
    processes = [start_extract("--workers", 1, PROBE_DELAY="0.05") for _ in range(2)]
    for process in processes:
        done, skipped, missing, failed = counts(summary_of(process))
        assert (done + skipped, missing, failed) == (CLIPS, 0, 0)
    assert contents(store) == clean
    assert featurize.verify(store) == []


def test_a_worker_that_dies_as_it_starts_is_a_clear_error(monkeypatch):
    async def dies(nanny):
        return Status.failed

    monkeypatch.setattr(_NannyWithoutMain, "instantiate", dies)
    with pytest.raises(featurize.Error, match="workers could not be started"), local_cluster(Workers(1)):
        pass
