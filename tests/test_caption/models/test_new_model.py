"""The model of docs/models.md, added as that page says."""

import json
import re
from pathlib import Path

import pytest
from making import SMALL

import caption
from caption.models import MODELS
from caption.runs.settings import settings_class
from featurize import InputError
from test_caption.stores import share_right

PAGE = Path(__file__).parents[3] / "docs/models.md"


@pytest.fixture
def mean_pool(tmp_path, monkeypatch):
    (source,) = re.findall(r"^```python.*?\n(.*?)^```", PAGE.read_text(), re.M | re.S)
    (tmp_path / "mean_pool.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(MODELS, "mean-pool", "mean_pool:MeanPool")
    yield
    settings_class.cache_clear()


@pytest.mark.usefixtures("mean_pool")
def test_a_model_is_one_file_and_one_line(small, tmp_path):
    folder = tmp_path / "run"
    caption.train(small.store, folder, model="mean-pool", video_size=7, **SMALL | {"epochs": 25})
    assert share_right(small.store, folder) == 1
    assert json.loads((folder / "run.json").read_text())["settings"]["video_size"] == 7
    with pytest.raises(InputError, match="video_size"):
        caption.train(small.store, tmp_path / "other", model="mean-pool", video_size=0)
