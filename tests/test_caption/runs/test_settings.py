"""Settings, their layers, and presets."""

import json
import pickle
from pathlib import Path

import pytest

from caption.models import MODELS, model_class
from caption.runs.settings import (
    PRESETS,
    DataSettings,
    OptimizerSettings,
    SearchSettings,
    check_settings,
    resolve_settings,
    settings_class,
)
from featurize import InputError

ROOT = Path(__file__).parents[3]


def test_settings_survive_json_and_pickle():
    flat = {"model": "s2vt", "features": "a, b", "steps": 5, "epochs": 2, "heads": 3, "search.beam": 7}
    settings = resolve_settings(None, None, flat)
    assert settings.features == ("a", "b")
    assert settings.steps == 5
    assert settings.epochs == 2
    assert settings.search.beam == 7
    assert "heads" in settings.to_json() and "layers" not in settings.to_json()  # both are of another model
    assert pickle.loads(pickle.dumps(settings)) == settings
    assert check_settings(json.loads(json.dumps(settings.to_json()))) == settings


def test_later_layers_win(tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("epochs: 7\nhidden: 9\nglove: vectors.txt\n")
    settings = resolve_settings(
        "hori2017", config, {"hidden": 11, "search.no_repeat": 2}, base={"epochs": 1, "seed": 4}
    )
    assert (settings.seed, settings.epochs, settings.hidden) == (4, 7, 11)
    assert (settings.search.beam, settings.search.no_repeat) == (5, 2)
    assert settings.glove == str(tmp_path / "vectors.txt")
    assert resolve_settings(None, {"epochs": 7, "glove": config}, {}).glove == str(config)


@pytest.mark.parametrize(
    ("flat", "message"),
    [
        ({"dropuot": 0}, "Did you mean 'dropout'"),
        ({"model": "seq2sek"}, "Did you mean 'seq2seq'"),
        ({"model": "seq2seq", "heads": 0}, "heads"),
        ({"model": "transformer", "heads": 3}, "heads must divide hidden"),
        ({"select": "loss", "self_critical_epochs": 1}, "would keep none"),
        ({"features": "a,a"}, "named twice"),
        ({"search": {"beam": 0}}, r"search\.beam"),
    ],
)
def test_mistakes(flat, message):
    with pytest.raises(InputError, match=message):
        check_settings(flat)


@pytest.mark.parametrize("preset", sorted(path.stem for path in PRESETS.glob("*.yaml")))
@pytest.mark.parametrize("model", MODELS)
def test_every_preset_serves_every_model(preset, model):
    assert resolve_settings(preset, None, {"model": model}).model == model


def test_every_key_is_documented():
    page = (ROOT / "docs/settings.md").read_text()
    keys = [*settings_class("lora").model_fields, *SearchSettings.model_fields]
    assert [key for key in keys if f"`{key}`" not in page] == []


@pytest.mark.parametrize("model", MODELS)
def test_a_models_keys_are_its_own_and_have_defaults(model):
    """Keys are flat, so another group would take the value of a key that it shares, and leave the model its default."""
    fields = model_class(model).settings_class.model_fields
    taken = {"model", "search", *DataSettings.model_fields, *OptimizerSettings.model_fields}
    assert taken.isdisjoint(fields)
    assert not any(field.is_required() for field in fields.values())


def test_init_in_a_file_is_on_the_hub_unless_its_folder_is_beside_the_file(tmp_path):
    config = tmp_path / "train.yaml"
    config.write_text("init: someone/cooking@v2\nglove: vectors/glove.txt\n")
    data = resolve_settings(None, config, {})
    assert (data.init, data.glove) == ("someone/cooking@v2", str(tmp_path / "vectors/glove.txt"))
    (tmp_path / "someone").mkdir()
    assert resolve_settings(None, config, {}).init == str(tmp_path / "someone/cooking@v2")
