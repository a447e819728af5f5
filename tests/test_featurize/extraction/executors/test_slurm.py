"""`--cluster`, against stand-ins for SLURM's commands."""

import logging
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import dask
import pytest
import yaml
from making import contents

import featurize
from featurize.extraction.executors import slurm, squeue
from featurize.extraction.executors.slurm_settings import read_slurm_settings

from .fake_slurm import FakeSlurm
from .processes import CLIPS, PATIENCE_SECONDS, stored_clips, wait_for
from .strangers import assert_no_web_pages, assert_only_its_owner_can_run_code

pytest.importorskip("dask_jobqueue")
pytestmark = pytest.mark.needs("bash", "flock")


@pytest.fixture(autouse=True)
def fake(tmp_path, monkeypatch):
    fake = FakeSlurm(tmp_path / "slurm")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{fake.folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(slurm, "FIRST_PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(slurm, "MAX_PAUSE_SECONDS", 0.5)
    yield fake
    fake.end_running_jobs("CANCELLED")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Where the keys go. Its name would break a shell command that did not quote it."""
    folder = tmp_path / "Ann's home"
    folder.mkdir()
    monkeypatch.setenv("HOME", str(folder))
    return folder


@pytest.fixture
def logged(caplog, monkeypatch):
    """caplog, even after a command has taken featurize's log for itself."""
    monkeypatch.setattr(logging.getLogger("featurize"), "handlers", [caplog.handler])
    return caplog


@pytest.fixture
def cluster_file(tmp_path):
    def cluster_file(more):
        path = tmp_path / "slurm.yaml"
        path.write_text(f"{{cores: 1, memory: 2GB, {more}}}")
        return path

    return cluster_file


@pytest.fixture
def extract_on_slurm(videos, probes, store, cluster_file):
    def extract_on_slurm(more):
        return featurize.extract(featurize.find_clips(videos), store, probes, device="cpu", cluster=cluster_file(more))

    return extract_on_slurm


def key_folders(home):
    return list(home.glob(".featurize-keys-*"))


def test_other_users_can_neither_run_code_nor_read_the_keys(cluster_file, home, tmp_path):
    path = cluster_file("jobs: 1")
    settings = read_slurm_settings(path)
    with slurm.slurm_cluster(settings, path) as client:
        slurm.SlurmJobs(client.cluster, settings, path).submit()
        client.wait_for_workers(1, timeout=PATIENCE_SECONDS)
        wait_for(lambda: client.scheduler_info()["workers"])
        assert_only_its_owner_can_run_code(client, tmp_path)
        assert_no_web_pages(client)

        (folder,) = key_folders(home)
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        assert [stat.S_IMODE(file.stat().st_mode) for file in folder.iterdir()] == [0o600, 0o600]
        assert "PRIVATE KEY" not in client.cluster.job_script()
    assert key_folders(home) == []


def test_a_job_that_runs_out_of_time_is_submitted_again(extract_on_slurm, fake, store, clean, monkeypatch, logged):
    def end_the_first_job():
        wait_for(lambda: stored_clips(store))
        monkeypatch.delenv("PROBE_DELAY")
        fake.end_running_jobs("TIMEOUT")

    monkeypatch.setenv("PROBE_DELAY", "0.5")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(end_the_first_job)
        summary = extract_on_slurm("jobs: 1")
    assert (summary.done, summary.failed) == (CLIPS, 0)
    assert contents(store) == clean
    assert "(1 TIMEOUT). Submitting again, 1 of 3" in logged.text
    assert set(fake.lines_of("cancelled")) == {"1", "2"}


@pytest.mark.parametrize(
    ("more", "log_file", "jobs"),
    [("jobs: 2", "slurm-$id.out", 8), ("jobs: 2, resubmit: 0, log_directory: logs", "logs/dask-worker-$id.err", 2)],
)
def test_jobs_that_keep_failing_stop_the_run_with_the_cause(more, log_file, jobs, extract_on_slurm, fake, home):
    fake.set_job(f"echo FAILED > $id.state; printf 'starting\\npython: not found\\n' > ../{log_file}")
    with pytest.raises(featurize.Error, match=rf"{jobs} FAILED.*ends with: python: not found.*slurm\.yaml"):
        extract_on_slurm(more)
    assert len(fake.lines_of("submitted")) == jobs
    assert key_folders(home) == []


def test_it_waits_while_a_job_is_pending_or_squeue_fails_for_a_moment(extract_on_slurm, fake):
    fake.set_job("")
    fake.set_command(
        "squeue",
        """echo question >> questions
        case $(wc -l < questions) in
          1) echo 1 FAILED; echo 2 PENDING;;
          2) echo 'Socket timed out' >&2; exit 1;;
        esac""",
    )
    with pytest.raises(featurize.Error, match=r"1 ENDED, 2 ENDED.*sacct"):
        extract_on_slurm("jobs: 2, resubmit: 0")
    assert len(fake.lines_of("questions")) == 3


def test_an_squeue_that_keeps_failing_stops_the_run(extract_on_slurm, fake, monkeypatch):
    monkeypatch.setattr(slurm, "MAX_SQUEUE_FAILURES", 2)
    fake.set_job("")
    fake.set_command("squeue", "echo 'Unable to contact slurm controller' >&2; exit 1")
    with pytest.raises(featurize.Error, match="Unable to contact slurm controller"):
        extract_on_slurm("jobs: 1")
    assert fake.lines_of("cancelled") == ["1"]


@pytest.mark.parametrize(
    ("script", "state"),
    [
        ("echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1", "ENDED"),
        ("echo 7 COMPLETED; echo 7 RUNNING; echo 7 FAILED", "RUNNING"),
    ],
    ids=["forgotten", "an array"],
)
def test_the_state_of_a_job(script, state, fake):
    fake.set_command("squeue", script)
    assert squeue.job_states(["7"]) == {"7": state}


def test_when_sbatch_refuses_a_job_the_others_are_cancelled(extract_on_slurm, fake, home):
    fake.set_job("[ $id = 1 ] || { echo too many jobs >&2; exit 1; }")
    with pytest.raises(featurize.InputError, match="too many jobs"):
        extract_on_slurm("jobs: 2")
    assert fake.lines_of("cancelled") == ["1"]
    assert key_folders(home) == []


def test_a_folder_that_cannot_take_the_keys_is_named(extract_on_slurm, fake):
    with pytest.raises(featurize.InputError, match=r"TLS keys.*absent.*shared_temp_directory"):
        extract_on_slurm("jobs: 1, shared_temp_directory: absent")
    assert fake.lines_of("submitted") == []


@pytest.mark.parametrize("more", ["security: false", "protocol: tcp"])
def test_turning_tls_off_gets_a_warning(more, cluster_file, logged):
    assert not read_slurm_settings(cluster_file(f"jobs: 1, {more}")).uses_temporary_keys
    assert "can run code as you" in logged.text


def job_script(path):
    with slurm.slurm_cluster(read_slurm_settings(path), path) as client:
        return client.cluster.job_script()


@pytest.mark.parametrize("walltime", ["12:00:00", "30:00", "1-12:00:00", "90"])
def test_a_walltime_reaches_slurm_as_it_is_written(tmp_path, walltime):
    (tmp_path / "slurm.yaml").write_text(f"jobs: 1\ncores: 1\nmemory: 2GB\nwalltime: {walltime}\n")
    assert f"#SBATCH -t {walltime}\n" in job_script(tmp_path / "slurm.yaml")


@pytest.mark.parametrize("walltime", ["12:00:00", "30:00", "1800"])
def test_so_does_a_walltime_in_dasks_own_file(tmp_path, cluster_file, monkeypatch, walltime):
    site = tmp_path / "dask"
    site.mkdir()
    (site / "a.yaml").write_text("jobqueue:\n  slurm:\n    walltime: 30:00\n")
    (site / "jobqueue.yaml").write_text(f"jobqueue:\n  slurm:\n    walltime: {walltime}\n")
    (site / "other.yaml").write_text("jobqueue:\n")
    monkeypatch.setattr(dask.config, "paths", [str(site)])
    with dask.config.set({"jobqueue.slurm.walltime": yaml.safe_load(walltime)}):
        assert f"#SBATCH -t {walltime}\n" in job_script(cluster_file("jobs: 1"))


def test_the_earlier_names_of_dask_jobqueues_lists_count_too(cluster_file):
    path = cluster_file("jobs: 1, job_extra: ['--gres=gpu:2'], env_extra: [module load cuda]")
    options = read_slurm_settings(path).cluster_options()
    assert (options["processes"], options["job_script_prologue"][-1]) == (2, "module load cuda")


def test_the_sites_own_settings_are_kept(cluster_file):
    site = {"job-script-prologue": ["module load cuda"], "worker-extra-args": ["--lifetime", "1h"], "interface": "lo"}
    with dask.config.set({f"jobqueue.slurm.{key}": value for key, value in site.items()}):
        script = job_script(cluster_file("jobs: 1, job_script_prologue: [source mine]"))
    assert script.index("module load cuda") < script.index("source mine")
    assert "--lifetime 1h" in script
    assert "--interface lo" in script
    assert "--host" not in script


@pytest.mark.parametrize(
    ("directive", "workers"),
    [
        ("--gres=gpu:2", 2),
        ("--gres=tmp:9G,gpu:a100:4", 4),
        ("--gres=gpu:a100", 1),
        ("--gres=gpu", 1),
        ("--gpus-per-node=v100:3", 3),
        ("--gpus 2", 2),
        ("-G2", 2),
        ("--gres=gpumem:9G", 8),
        ("--mem-per-gpu=9G", 8),
    ],
)
def test_a_job_has_a_worker_for_each_gpu_or_else_for_each_core(tmp_path, directive, workers):
    (tmp_path / "slurm.yaml").write_text(f"{{jobs: 1, cores: 8, memory: 2GB, job_extra_directives: ['{directive}']}}")
    options = read_slurm_settings(tmp_path / "slurm.yaml").cluster_options()
    assert (options["processes"], options["job_cpu"]) == (workers, 8)


def test_each_worker_of_a_job_puts_its_own_card_first(cluster_file):
    path = cluster_file("jobs: 1, processes: 2, job_script_prologue: ['export CUDA_VISIBLE_DEVICES=4,6']")
    settings = read_slurm_settings(path)
    with slurm.slurm_cluster(settings, path) as client:
        slurm.SlurmJobs(client.cluster, settings, path).submit()
        client.wait_for_workers(2, timeout=PATIENCE_SECONDS)
        assert sorted(client.run(os.getenv, "CUDA_VISIBLE_DEVICES").values()) == ["4,6", "6,4"]
