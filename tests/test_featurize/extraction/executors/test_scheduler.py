"""Joining a cluster that the user has started."""

import dataclasses
import socket
import sys

import pytest
from distributed import Security
from making import contents, counts
from probes import Cells

import featurize
from featurize.extraction.executors import on_worker
from featurize.extraction.extraction_job import ExtractionJob
from featurize.extraction.job import code_version
from featurize.extraction.options import ExtractOptions

from .processes import CLIPS, message_of, stored_clips, summary_of, wait_for

DASK = [sys.executable, "-m", "dask"]
ON_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture
def tls_variables(tmp_path):
    """Dask's own settings for TLS, as a user would give them to every process."""
    keys = Security.temporary()
    (tmp_path / "ca.pem").write_text(keys.tls_ca_file)
    (tmp_path / "key.pem").write_text(keys.tls_client_key + keys.tls_client_cert)
    variables = {"DASK_DISTRIBUTED__COMM__TLS__CA_FILE": str(tmp_path / "ca.pem"), "DASK_LOGGING__DISTRIBUTED": "error"}
    for role in ("CLIENT", "SCHEDULER", "WORKER"):
        variables[f"DASK_DISTRIBUTED__COMM__TLS__{role}__CERT"] = str(tmp_path / "key.pem")
    return variables


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_workers_of_a_tls_cluster_are_checked_and_may_come_and_go(spawn, start_extract, tls_variables, store, clean):
    port = free_port()
    address = f"tls://127.0.0.1:{port}"
    spawn(*DASK, "scheduler", "--port", port, "--protocol", "tls", *ON_LOOPBACK, **tls_variables)

    def start_worker(**variables):
        return spawn(
            *DASK, "worker", address, "--nthreads", 1, "--no-nanny", *ON_LOOPBACK, **tls_variables, **variables
        )

    without_the_extractors = start_worker(PYTHONPATH="")
    assert "cannot take part" in message_of(start_extract("--scheduler", address, **tls_variables))
    without_the_extractors.kill()

    first = start_worker(PROBE_DELAY="0.5")
    process = start_extract("--scheduler", address, **tls_variables)
    wait_for(lambda: stored_clips(store))
    first.kill()
    start_worker()
    assert counts(summary_of(process)) == [CLIPS, 0, 0, 0]
    assert contents(store) == clean


@pytest.fixture
def job(videos, store):
    featurize.extract(featurize.find_clips(videos, limit=1), store, {"cells": Cells()}, workers=0, device="cpu")
    options = ExtractOptions(device="cpu")
    return ExtractionJob(
        store=str(store), pipeline={"cells": Cells()}, recipes={"cells": Cells().recipe()}, options=options
    )


def test_a_worker_that_agrees_with_the_client_passes_its_check(job, videos):
    assert on_worker.check(job, code_version(), [str(videos / "v000.mp4")]) is None


def test_a_worker_that_differs_from_the_client_says_how(job, tmp_path):
    with pytest.raises(featurize.InputError, match="runs featurize"):
        on_worker.check(job, "0", [])
    with pytest.raises(featurize.InputError, match="cannot see the video"):
        on_worker.check(job, code_version(), [str(tmp_path / "absent.mp4")])
    with pytest.raises(featurize.InputError, match="no store"):
        on_worker.check(dataclasses.replace(job, store=str(tmp_path / "absent.zarr")), code_version(), [])
    with pytest.raises(featurize.InputError, match="fps"):
        on_worker.check(dataclasses.replace(job, pipeline={"cells": Cells(fps=1)}), code_version(), [])
