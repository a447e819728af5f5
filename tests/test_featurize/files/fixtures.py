"""Fixtures for tests that download, or that damage the cache."""

import shutil

import huggingface_hub.constants  # noqa: F401  (reads $HF_ENDPOINT once, which must be before a test sets it)
import pytest

from featurize.files import downloads
from test_featurize.files.serving import serving


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """An empty cache. It is deleted afterwards, because a compiled network can take a gigabyte."""
    monkeypatch.setenv("FEATURIZE_CACHE", str(tmp_path / "cache"))
    yield tmp_path / "cache"
    shutil.rmtree(tmp_path / "cache", ignore_errors=True)


@pytest.fixture
def server(own_cache, monkeypatch):
    """A server on loopback that stands in for the Hub too."""
    monkeypatch.setattr(downloads, "RETRIES", 0)  # each waits a second or more
    monkeypatch.setenv("HF_HUB_CACHE", str(own_cache / "hub"))
    with serving() as running:
        monkeypatch.setenv("HF_ENDPOINT", running.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield running


@pytest.fixture
def impatient(monkeypatch):
    """Gives up on the silent server of a plain URL in a moment."""
    monkeypatch.setattr(downloads, "TIMEOUT_SECONDS", 0.2)


def flip_bit(path, offset=None, bit=0):
    """Damage a file in place, by default in its middle."""
    with path.open("r+b") as file:
        offset = path.stat().st_size // 2 if offset is None else offset
        file.seek(offset)
        flipped = file.read(1)[0] ^ (1 << bit)
        file.seek(offset)
        file.write(bytes([flipped]))
