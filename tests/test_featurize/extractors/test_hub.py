"""The extractors of pictures that are built on transformers, on tiny models."""

import json

import pytest
import torch
import transformers
from making import write_video

from featurize import Clip, Featurizer, InputError, Runtime, View
from featurize.engines.runtime import EngineUse, Normalization
from test_featurize.engines.networks import assert_close, pictures, plain
from test_featurize.extractors.generating import make, tiny_model
from test_featurize.extractors.test_checkpoints import Trap
from test_featurize.extractors.text.tiny import make_tokenizer

NORMALIZATION = Normalization((127.5,) * 3, (63.75,) * 3)
BATCH = pictures(2, (32, 32, 3))


def embeddings(embed):
    return plain(lambda pixels: embed(pixel_values=pixels).pooler_output, BATCH, NORMALIZATION)


@pytest.mark.parametrize("kind", ["Siglip", "CLIP", "Dinov2"])
def test_image_encoders(tmp_path, kind):
    model = tiny_model(tmp_path, kind)
    extractor = make("hf-image", model="tiny", weights=tmp_path, resize="crop")
    runtime = Runtime(engine="torch")
    rows = extractor.load(runtime)(BATCH)
    assert_close(rows, embeddings(model if kind == "Dinov2" else model.get_image_features))
    assert rows.shape[1] == extractor.width()
    assert extractor.view() == View((32, 32), 36, "bicubic")
    assert runtime.used == [EngineUse("torch", "exact")]


def test_xclip_gives_a_row_for_the_window_or_for_each_frame(tmp_path):
    model = tiny_model(tmp_path, "XCLIP")
    batch = pictures(2, (8, 32, 32, 3))
    expected = plain(
        lambda pixels: model.get_video_features(pixel_values=pixels.transpose(1, 2)).pooler_output, batch, NORMALIZATION
    )
    assert_close(make("xclip", weights=tmp_path, rows="window").load(Runtime())(batch), expected)
    clip = Clip("a", str(write_video(tmp_path / "a.mp4", frames=16)))
    found = Featurizer({"xclip": make("xclip", weights=tmp_path)}, device="cpu")(clip)["xclip"]
    assert found.values.shape == (8, 32)
    assert found.times[1].tolist() == [0.25, 0.5]


@pytest.mark.parametrize("sharded", [False, True])
def test_a_model_in_pytorchs_own_format(tmp_path, server, sharded):
    folder = tmp_path / "model"
    model = tiny_model(folder, "CLIP")
    (folder / "model.safetensors").unlink()
    state = model.state_dict()
    if sharded:
        files = {key: f"pytorch_model-0000{1 + number % 2}-of-00002.bin" for number, key in enumerate(state)}
        (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    else:
        files = dict.fromkeys(state, "pytorch_model.bin")
    for name in set(files.values()):
        torch.save({key: tensor for key, tensor in state.items() if files[key] == name}, folder / name)
    server.files = {path.name: path.read_bytes() for path in folder.iterdir()}
    assert_close(make("hf-image", model="some/clip").load(Runtime())(BATCH), embeddings(model.get_image_features))


def test_no_code_in_a_models_pickle_runs(tmp_path):
    tiny_model(tmp_path, "Dinov2")
    (tmp_path / "model.safetensors").unlink()
    torch.save({"weight": Trap(tmp_path / "ran")}, tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match="plain tensors"):
        make("hf-image", model="tiny", weights=tmp_path).load(Runtime())
    assert not (tmp_path / "ran").exists()


def test_no_code_that_a_models_config_names_runs(tmp_path):
    model = tiny_model(tmp_path, "Dinov2")
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((tmp_path / "config.json").read_text())
    auto_map = dict.fromkeys(["AutoConfig", "AutoModel"], "own.Own")
    (tmp_path / "config.json").write_text(json.dumps(config | {"auto_map": auto_map}))
    extractor = make("hf-image", model="tiny", weights=tmp_path)
    assert_close(extractor.load(Runtime(engine="torch"))(BATCH), embeddings(model))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("change", [{"num_hidden_layers": 2}, {"patch_size": 8}], ids=["missing", "another shape"])
def test_weights_that_do_not_fit_their_config_are_refused(tmp_path, change):
    tiny_model(tmp_path, "Dinov2")
    config = json.loads((tmp_path / "config.json").read_text())
    del config["out_features"], config["out_indices"], config["stage_names"]
    (tmp_path / "config.json").write_text(json.dumps(config | change))
    with pytest.raises(InputError, match="does not fit Dinov2Model"):
        make("hf-image", model="tiny", weights=tmp_path).load(Runtime())


@pytest.mark.parametrize("name", ["xclip", "whisper"])
def test_a_model_of_another_type_is_refused_before_any_work(tmp_path, name):
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    (tmp_path / "model.safetensors").touch()
    extractor = make(name, model="some/bert", weights=tmp_path)
    for step in (extractor.recipe, extractor.width, lambda: extractor.load(Runtime())):
        with pytest.raises(InputError, match=f"of type bert, and the extractor {name} runs only"):
            step()


@pytest.mark.parametrize(("name", "kind"), [("xclip", "XCLIP"), ("hf-image", "CLIP")])
def test_a_processor_as_transformers_saves_it_today(tmp_path, name, kind):
    tiny_model(tmp_path, kind)
    before = make(name, model="tiny", weights=tmp_path, resize="crop")
    expected = (before.view(), pytest.approx(before.normalization().std))
    pictures_processor = transformers.CLIPImageProcessor.from_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").unlink()
    getattr(transformers, f"{kind}Processor")(pictures_processor, make_tokenizer()).save_pretrained(tmp_path)
    assert not (tmp_path / "preprocessor_config.json").exists()
    assert (before.view(), before.normalization().std) == expected
