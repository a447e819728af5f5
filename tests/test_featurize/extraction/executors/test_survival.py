"""Real faults, injected into real processes."""

import contextlib
import json
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from making import FEATURIZE, contents, counts, extract, write_video, write_videos

import featurize
from featurize.extraction.executors.cluster import MALLOC, local_cluster, worker_environments

CLIPS = 24


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    return write_videos(tmp_path_factory.mktemp("videos"), CLIPS, frames=32)


@pytest.fixture
def clean(videos, pipeline, tmp_path):
    extract(videos, "--pipeline", pipeline, "--out", tmp_path / "clean.zarr")
    return contents(tmp_path / "clean.zarr")


@pytest.fixture
def spawn():
    started = []

    def start(*command, preexec_fn=None, **environment):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "preexec_fn": preexec_fn}
        started.append(
            psutil.Popen(list(map(str, command)), env=os.environ | environment, start_new_session=True, **pipes)
        )
        return started[-1]

    yield start
    for process in started:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def start(spawn, videos, pipeline, tmp_path):
    def start(*more, source=videos, out=tmp_path / "s.zarr", **options):
        return spawn(
            *FEATURIZE,
            "extract",
            source,
            "--pipeline",
            pipeline,
            "--out",
            out,
            "--json",
            "--workers",
            2,
            *more,
            **options,
        )

    return start


def finish(process, status=0):
    out, errors = process.communicate(timeout=90)
    assert process.returncode == status and "Traceback" not in errors, errors
    return json.loads(out) if status in (0, 1) else errors


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def stored(tmp_path):
    return len(list(tmp_path.glob("s.zarr/cells/*/zarr.json")))


def alive(processes):
    def running(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    return list(filter(running, processes))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_loopback_one_load_each_and_a_killed_worker(start, tmp_path, clean):
    log = tmp_path / "loads"
    process = start(PROBE_DELAY="0.4", PROBE_LOG=str(log))
    wait_for(lambda: stored(tmp_path) and len(log.read_text().split()) == 2)
    family = [process, *process.children(recursive=True)]
    assert {c.laddr.ip for member in family for c in member.net_connections() if c.status == "LISTEN"} == {"127.0.0.1"}
    os.kill(int(log.read_text().split()[0]), signal.SIGKILL)
    assert counts(finish(process)) == [CLIPS, 0, 0, 0] and contents(tmp_path / "s.zarr") == clean
    assert len(set(log.read_text().split())) == len(log.read_text().split())


def as_in_a_terminal():
    """A shell's background job ignores Ctrl-C, and its children inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_stopped_in_every_way(start, tmp_path, clean):
    random = np.random.default_rng(0)
    ways = [
        (os.killpg, signal.SIGINT, 130),
        (os.kill, signal.SIGTERM, 143),
        (os.kill, signal.SIGKILL, -9),
        (os.killpg, signal.SIGKILL, -9),
    ]
    for send, number, status in ways:
        before, process = stored(tmp_path), start(PROBE_DELAY="1", preexec_fn=as_in_a_terminal)
        wait_for(lambda: stored(tmp_path) > before)  # noqa: B023
        time.sleep(random.uniform(0, 0.05))
        family = process.children(recursive=True)
        send(process.pid, number)
        finish(process, status)
        wait_for(lambda: not alive(family))  # noqa: B023
        assert contents(tmp_path / "s.zarr").items() <= clean.items()
    assert finish(start())["skipped"] > 0
    assert contents(tmp_path / "s.zarr") == clean and not list(tmp_path.glob("s.zarr/_featurize/drafts/*"))


def test_only_the_guilty_clips_fail(start, videos, tmp_path, clean):
    folder = shutil.copytree(videos, tmp_path / "videos")
    write_video(folder / "crash.mp4", colour=(255, 0, 0), frames=32)
    write_video(folder / "hang.mp4", colour=(0, 0, 255), frames=32)
    summary = finish(start("--timeout", 4, source=folder), status=1)
    assert counts(summary) == [CLIPS, 0, 0, 2] and contents(tmp_path / "s.zarr") == clean
    assert "crashed" in summary["failures"]["crash"] and "hung" in summary["failures"]["hang"]


def test_two_runs_at_once(start, tmp_path, clean):
    for process in [start("--workers", 1, PROBE_DELAY="0.1") for _ in range(2)]:
        summary = finish(process)
        assert summary["failed"] == 0 and "compute cells" in summary["seconds"]
    assert contents(tmp_path / "s.zarr") == clean and featurize.verify(tmp_path / "s.zarr") == []


@contextlib.contextmanager
def small_disk(folder):
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=160k", "tmpfs", folder], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        yield lambda options: subprocess.run(["mount", "-o", f"remount,{options}", folder], check=True)
    finally:
        subprocess.run(["umount", "-l", folder], check=True)


@pytest.mark.needs("mount")
def test_a_full_disk_and_a_read_only_one(start, tmp_path, clean):
    with small_disk(tmp_path / "disk") as remount:
        store = tmp_path / "disk/s.zarr"
        assert "No space left" in finish(start(out=store), status=2)
        assert contents(store).items() < clean.items() and featurize.verify(store) == []
        remount("ro,size=9m")
        assert "Read-only" in finish(start(out=store), status=2)
        remount("rw")
        finish(start(out=store))
        assert contents(store) == clean


def test_a_write_that_fails_half_way(start, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    video = write_video(tmp_path / "long.mp4", frames=400)
    assert "too large" in finish(start("--workers", 0, source=video, preexec_fn=limit), status=2)
    assert contents(tmp_path / "s.zarr") == {}


def test_each_worker_gets_its_own_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,2")
    assert [env["CUDA_VISIBLE_DEVICES"] for env in worker_environments(3, 2)] == ["5", "2", "5"]


def test_joining_a_tls_cluster(spawn, start, tmp_path, clean):
    from distributed import Security

    keys, port = Security.temporary(), free_port()
    (tmp_path / "ca.pem").write_text(keys.tls_ca_file)
    (tmp_path / "key.pem").write_text(keys.tls_client_key + keys.tls_client_cert)
    tls = {
        f"DASK_DISTRIBUTED__COMM__TLS__{role}__CERT": str(tmp_path / "key.pem")
        for role in ("CLIENT", "SCHEDULER", "WORKER")
    }
    tls |= {
        "DASK_DISTRIBUTED__COMM__TLS__CA_FILE": str(tmp_path / "ca.pem"),
        "DASK_LOGGING__DISTRIBUTED": "error",
    }
    address, dask = f"tls://127.0.0.1:{port}", [sys.executable, "-m", "dask"]
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    spawn(*dask, "scheduler", "--port", port, "--protocol", "tls", *local, **tls)

    def worker(**environment):
        return spawn(*dask, "worker", address, "--nthreads", 1, "--no-nanny", *local, **tls, **environment)

    stranger = worker(PYTHONPATH="")  # it lacks the extractors
    assert "cannot take part" in finish(start("--scheduler", address, **tls), status=2)
    stranger.kill()
    first = worker(PROBE_DELAY="1")
    process = start("--scheduler", address, **tls)
    wait_for(lambda: stored(tmp_path))
    first.kill()
    worker()
    assert counts(finish(process)) == [CLIPS, 0, 0, 0] and contents(tmp_path / "s.zarr") == clean


@pytest.fixture
def slurm(tmp_path):
    """Stand-ins for SLURM's commands. Gives the options and the environment of a run that uses them."""

    def with_sbatch(sbatch):
        for name, script in {"sbatch": sbatch, "scancel": f"echo $1 >> {tmp_path}/cancelled"}.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)
        (tmp_path / "slurm.yaml").write_text("{jobs: 2, cores: 1, memory: 2GB}")
        return ["--cluster", tmp_path / "slurm.yaml"], {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}

    return with_sbatch


def test_slurm_jobs_are_submitted_and_cancelled(start, slurm, tmp_path, clean):
    options, path = slurm('bash -c "$(cat $1)" >/dev/null 2>&1 &\necho Submitted batch job $!')
    assert counts(finish(start(*options, **path))) == [CLIPS, 0, 0, 0] and contents(tmp_path / "s.zarr") == clean
    assert len(set((tmp_path / "cancelled").read_text().split())) == 2


def test_slurm_refuses_a_job(start, slurm, tmp_path):
    options, path = slurm(f"mkdir {tmp_path}/first && echo job 7 || {{ echo too many jobs >&2; exit 1; }}")
    assert "too many jobs" in finish(start(*options, **path), status=2)
    assert (tmp_path / "cancelled").read_text() == "7\n"


def test_workers_start_with_our_malloc_settings():
    with local_cluster(1, "cpu") as client:
        (pid,) = client.run(os.getpid).values()
        at_start = psutil.Process(pid).environ()
    assert {key: int(at_start[key]) for key in MALLOC} == MALLOC
    assert not os.environ.keys() & MALLOC.keys()


def test_a_worker_is_checked(tmp_path, videos):
    from probes import Cells

    from featurize.extraction import worker
    from featurize.extraction.job import Job, code_version

    featurize.extract(featurize.find_clips(videos, limit=1), tmp_path / "s", {"cells": Cells()}, workers=0)

    def check(version=None, store="s", video="v000.mp4", fps=4):
        settings = "cpu", "exact", "auto", "float32", False, 1, None
        job = Job(
            "id",
            str(tmp_path / store),
            {"cells": Cells(fps=fps)},
            {"cells": Cells().recipe()},
            frozenset(),
            *settings,
        )
        worker.check(job, version or code_version(), [str(videos / video)])

    check()
    for wrong, message in [
        ({"version": "0"}, "runs featurize"),
        ({"store": "t"}, "no store"),
        ({"video": "x"}, "cannot see"),
        ({"fps": 1}, "fps"),
    ]:
        with pytest.raises(featurize.InputError, match=message):
            check(**wrong)


def test_training_killed_while_it_writes(spawn, world, trained, tmp_path):
    from making import SMALL

    import caption

    # The process kills itself between writing a file and putting it in place: the n-th time for that file.
    code = """import json, os, pathlib, sys, caption
name, left, real = sys.argv[1], [int(sys.argv[2])], pathlib.Path.replace
def replace(source, target):
    left[0] -= target.name == name
    return real(source, target) if left[0] else os.kill(os.getpid(), 9)
pathlib.Path.replace = replace
caption.train(sys.argv[3], sys.argv[4], **json.loads(sys.argv[5]))"""
    for name, when in [("state.safetensors", 3), ("weights.safetensors", 3)]:
        assert spawn(sys.executable, "-c", code, name, when, world, tmp_path / "run", json.dumps(SMALL)).wait(240) == -9
        assert len(caption.load(tmp_path / "run").decode(world)) == 18
    caption.train(world, tmp_path / "run", **SMALL)
    assert (tmp_path / "run/weights.safetensors").read_bytes() == (trained / "weights.safetensors").read_bytes()
    assert not list(tmp_path.glob("run/.*partial"))
