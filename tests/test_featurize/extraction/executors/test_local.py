"""The cluster that a run starts on this machine."""

import json
import os
import sys
import threading
from types import SimpleNamespace

import dask
import psutil
import pytest
from distributed import Status
from making import contents, counts

import featurize
from featurize.engines import gpu_trial
from featurize.extraction.executors import dask_settings, local
from featurize.extraction.executors.local import local_cluster, worker_environments
from featurize.files.downloads import Weights

from .processes import CLIPS, listening_addresses, summary_of, wait_for
from .strangers import assert_no_web_pages, assert_only_its_owner_can_run_code


def test_a_cluster_is_closed_to_other_users_and_its_workers_get_our_malloc_settings(tmp_path):
    with local_cluster(1, "cpu") as client:
        (pid,) = client.run(os.getpid).values()
        worker = psutil.Process(pid)
        addresses = listening_addresses([psutil.Process(), worker])
        assert {address.ip for address in addresses} == {"127.0.0.1"}
        assert_only_its_owner_can_run_code(client, tmp_path)
        assert_no_web_pages(client)

        at_start = worker.environ()
        assert {name: int(at_start[name]) for name in dask_settings.MALLOC} == dask_settings.MALLOC


def test_a_worker_that_is_slow_to_restart_is_not_given_up():
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "1ms"}), local_cluster(1, "cpu") as client:
        ((first_address, pid),) = client.run(os.getpid).items()
        psutil.Process(pid).kill()
        wait_for(lambda: client.nthreads().keys() - {first_address})
        assert [nanny.status for nanny in client.cluster.workers.values()] == [Status.running]


def test_each_worker_gets_its_own_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5, 2")
    assert [variables["CUDA_VISIBLE_DEVICES"] for variables in worker_environments(3, 2)] == ["5", "2", "5"]


@pytest.mark.parametrize(
    ("gpus", "cores", "memory_gib", "card_gib", "weights_gib", "workers"),
    [
        (1, 16, 128, 78, 1, 4),
        (2, 16, 128, 78, 1, 4),
        (1, 2, 128, 78, 1, 1),
        (1, 64, 512, 139, 0, 8),
        (1, 32, 128, 24, 0, 2),
        (1, 32, 128, 78, 30, 1),
        (1, 32, 12, 78, 1, 2),
        (4, 64, 512, 0, 1, 4),
    ],
)
def test_workers_share_a_gpu_as_far_as_cores_and_memory_allow(
    tmp_path, monkeypatch, gpus, cores, memory_gib, card_gib, weights_gib, workers
):
    monkeypatch.setattr(local, "CPU_COUNT", cores)
    monkeypatch.setattr(local, "MEMORY_LIMIT", memory_gib << 30)
    monkeypatch.setattr(local, "cuda_devices", lambda: gpus)
    monkeypatch.setattr(local, "find_gpus", lambda: {"shareable_bytes": card_gib << 30})
    with (tmp_path / "model.safetensors").open("wb") as sparse:
        sparse.truncate(weights_gib << 30)
    network = SimpleNamespace(checkpoint=lambda: Weights(tmp_path, "a folder"))
    pipeline = {"early": network, "late": network, "mfcc": SimpleNamespace(checkpoint=lambda: None)}
    assert local.default_workers("cuda", pipeline) == workers


@pytest.mark.parametrize(("values", "workers"), [(1 << 20, 8), (1 << 30, 2), (1 << 33, 1)])
def test_a_cpu_worker_needs_room_for_its_weights_as_float32(tmp_path, monkeypatch, values, workers):
    monkeypatch.setattr(local, "CPU_COUNT", 16)
    monkeypatch.setattr(local, "MEMORY_LIMIT", 12 << 30)
    header = json.dumps({"w": {"dtype": "BF16", "shape": [values]}}).encode()
    (tmp_path / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    network = SimpleNamespace(checkpoint=lambda: Weights(tmp_path, "a folder"))
    assert local.default_workers("cpu", {"f": network}) == workers


@pytest.mark.parametrize(("modes", "expected"), [([0, 0], 20), ([0, 3], 0)])
def test_a_gpu_in_exclusive_mode_is_not_shared(monkeypatch, modes, expected):
    def get_device(device, index):
        device._obj.value = index

    def get_attribute(mode, attribute, device):
        mode._obj.value = modes[device.value]

    driver = SimpleNamespace(cuDeviceGet=get_device, cuDeviceGetAttribute=get_attribute)
    cuda = SimpleNamespace(
        device_count=lambda: 2,
        mem_get_info=lambda index: (70, 80),
        get_device_properties=lambda index: SimpleNamespace(total_memory=[80, 20][index]),
    )
    monkeypatch.setattr(gpu_trial.ctypes, "CDLL", lambda name: driver)
    assert gpu_trial._shareable_bytes(cuda) == expected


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

    monkeypatch.setattr(local._NannyWithoutMain, "instantiate", dies)
    with pytest.raises(featurize.Error, match="workers could not be started"), local_cluster(1, "cpu"):
        pass
