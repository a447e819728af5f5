"""Disks that are full or read-only."""

import resource
import subprocess

import pytest
from making import contents, write_video

import featurize

from .processes import message_of, summary_of


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    mounting = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=160k", "tmpfs", folder], capture_output=True)
    if mounting.returncode:
        pytest.skip("mounting a small disk needs root")
    yield folder
    subprocess.run(["umount", "-l", folder], check=True)


def remount(folder, options):
    subprocess.run(["mount", "-o", f"remount,{options}", folder], check=True)


@pytest.mark.needs("mount")
def test_a_full_disk_and_a_read_only_one(start_extract, small_disk, clean):
    store = small_disk / "s.zarr"
    assert "No space left" in message_of(start_extract("--workers", 1, out=store))
    assert contents(store).items() < clean.items()
    assert featurize.verify(store) == []

    remount(small_disk, "ro,size=9m")
    assert "Read-only" in message_of(start_extract("--workers", 1, out=store))

    remount(small_disk, "rw")
    summary_of(start_extract("--workers", 0, out=store))
    assert contents(store) == clean


def test_a_write_that_fails_half_way(start_extract, store, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # Python would keep a module's bytecode, cut off at the limit

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    video = write_video(tmp_path / "long.mp4", frames=400)
    assert "too large" in message_of(start_extract("--workers", 0, source=video, preexec_fn=limit_file_size))
    assert contents(store) == {}
