import logging

import pytest

from .writing import stand_ins


@pytest.fixture
def videos(tmp_path):
    return stand_ins(tmp_path / "videos", "cat.mp4", "dog.mp4")


@pytest.fixture
def logged(caplog, monkeypatch):
    """caplog, even after a command has taken featurize's log for itself."""
    logger = logging.getLogger("featurize")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    monkeypatch.setattr(logger, "propagate", False)
    caplog.set_level(logging.INFO, "featurize")
    return caplog
