"""`--model`, against each model's own processor and forward pass."""

import json

import numpy as np
import pytest
import timm
import torch
import transformers
from making import downloaded, extract, ffmpeg, items, write_video

import featurize
from featurize import Featurizer, InputError, Sound, View, load_pipeline
from featurize.extractors.hub_pictures import measured_view
from featurize.files.downloads import Weights
from test_featurize.engines.networks import assert_close, pictures, plain
from test_featurize.extractors.generating import TINY, in_pytorch, tiny_model

SEEING = TINY | {"image_size": 32, "patch_size": 16}
SQUASHING = {"size": {"height": 32, "width": 32}}
CROPPING = {"size": {"shortest_edge": 36}, "crop_size": {"height": 32, "width": 32}}
WAV2VEC2 = TINY | {"conv_dim": [8] * 7, "num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}


def save(folder, kind, config, processor, **options):
    torch.manual_seed(0)
    kind = getattr(transformers, kind)
    model = kind(kind.config_class(**config), **options).eval()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model


def only(**choice):
    (extractor,) = load_pipeline(**choice).values()
    return extractor


def unscaled(processor, inputs):
    """The processor's output for pixels that are already of the model's size."""
    return processor(inputs, do_resize=False, do_center_crop=False, return_tensors="pt")


def class_token(output):
    return output.last_hidden_state[:, 0]


def mean_token(output):
    return output.last_hidden_state.mean(1)


def pooled(output):
    return output.pooler_output.flatten(1)


@pytest.mark.parametrize(
    ("kind", "config", "options", "embedding"),
    [
        ("ViTForImageClassification", SEEING, {}, class_token),
        ("ViTModel", SEEING, {"add_pooling_layer": False}, class_token),  # loading it makes a random pooler
        ("ViTMAEForPreTraining", SEEING | {"decoder_num_hidden_layers": 0}, {}, class_token),
        ("CLIPVisionModelWithProjection", SEEING, {}, lambda output: output.image_embeds),
        ("ResNetForImageClassification", {"embedding_size": 8, "hidden_sizes": [16], "depths": [1]}, {}, pooled),
    ],
)
@torch.no_grad()
def test_image_models(tmp_path, kind, config, options, embedding):
    processor = transformers.ViTImageProcessor(**SQUASHING, image_mean=[0.4, 0.5, 0.6], image_std=[0.2, 0.3, 0.4])
    model = save(tmp_path, kind, config, processor, **options)
    model.config.mask_ratio = 0.0
    batch = pictures(2, (32, 32, 3))
    extractor = only(model=tmp_path)
    rows = in_pytorch(extractor, batch)
    encoder = model if kind.endswith("WithProjection") else model.base_model
    assert_close(rows, embedding(encoder(**unscaled(processor, list(batch)))).numpy())
    assert extractor.row_type().shape == rows.shape[1:]


@pytest.mark.parametrize(
    ("kind", "processor", "embedding"),
    [
        ("VideoMAEForVideoClassification", "VideoMAEImageProcessor", mean_token),
        ("TimesformerForVideoClassification", "VideoMAEImageProcessor", class_token),
        ("VivitForVideoClassification", "VivitImageProcessor", class_token),  # which shifts its pixels
    ],
)
@torch.no_grad()
def test_video_models(tmp_path, kind, processor, embedding):
    processor = getattr(transformers, processor)(**CROPPING)
    model = save(tmp_path, kind, SEEING | {"num_frames": 4}, processor)
    extractor = only(model=tmp_path, count=2)
    assert extractor.needs() == featurize.Frames(View((32, 32), 36), count=2, window=4)
    batch = pictures(2, (4, 32, 32, 3))
    expected = embedding(model.base_model(**unscaled(processor, [list(window) for window in batch])))
    assert_close(in_pytorch(extractor, batch), expected.numpy())

    longer = only(model=tmp_path, window=6)
    if kind.startswith("VideoMAE"):  # its positions are computed, and not learnt
        assert in_pytorch(longer, pictures(1, (6, 32, 32, 3))).shape == (1, 32)
    else:
        with pytest.raises(InputError, match="has learnt the positions of 4 frames"):
            longer.recipe()


@pytest.mark.parametrize(
    ("processor", "options", "view"),
    [
        ("ViTImageProcessor", {}, View((224, 224), (224, 224))),
        ("ConvNextImageProcessor", {"size": {"shortest_edge": 224}, "resample": 3}, View((224, 224), 256, "bicubic")),
        ("DeiTImageProcessor", {}, View((224, 224), (256, 256), "bicubic")),
        ("DonutImageProcessor", {"size": {"height": 96, "width": 64}}, View((96, 64))),  # which pads
    ],
)
def test_how_a_processor_scales_and_crops(tmp_path, processor, options, view):
    getattr(transformers, processor)(**options).save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "vit"}')
    assert measured_view(Weights(tmp_path, "tiny"), "crop") == view


@torch.no_grad()
def test_speech_is_heard_without_padding(tmp_path):
    processor = transformers.Wav2Vec2FeatureExtractor()
    model = save(tmp_path / "speech", "Wav2Vec2ForCTC", WAV2VEC2, processor).base_model
    video = write_video(tmp_path / "a.mp4", frames=9)
    (padded,), times = items(video, Sound(16_000, 32_000, 32_000))
    inputs = processor(padded[: round(times[0, 1] * 16_000)], sampling_rate=16_000, return_tensors="pt")
    states = model(**inputs).last_hidden_state[0]
    pipeline = {
        "rows": only(model=tmp_path / "speech"),
        "states": only(model=tmp_path / "speech", pool="none"),
        "early": only(model=tmp_path / "speech", layer="feature_extractor"),
    }
    found = Featurizer(pipeline, device="cpu")(video)
    assert_close(found["rows"].values, np.stack([part.mean(0) for part in states.split(25)]))
    assert found["rows"].times[:, 0].tolist() == [0, 0.5, 1]
    assert_close(found["states"].values[: len(states)], states.numpy())
    assert found["states"].times[1].tolist() == [0.02, 0.04]
    assert_close(found["early"].values[0], model.feature_extractor(inputs.input_values)[0, :, :25].mean(1).numpy())


@pytest.mark.filterwarnings("ignore:At least one mel filter")
@torch.no_grad()
def test_patches_of_a_spectrogram_are_not_taken_for_steps_in_time(tmp_path):
    sizes = {"max_length": 46, "num_mel_bins": 26}
    processor = transformers.ASTFeatureExtractor(**sizes)
    model = save(tmp_path, "ASTModel", TINY | sizes, processor)
    sound = np.random.default_rng(0).normal(0, 0.1, (1, 7360)).astype(np.float32)
    tokens = model(**processor(list(sound), sampling_rate=16_000, return_tensors="pt")).last_hidden_state.numpy()
    for choice, expected in (({"layer": "layernorm"}, tokens.mean(1)), ({"pool": "none"}, tokens)):
        extractor = only(model=tmp_path, **choice)
        assert (extractor.rows_per_input(), extractor.row_type().shape) == (1, expected.shape[1:])
        assert_close(in_pytorch(extractor, sound), expected)


def test_a_folder_by_command_and_by_call(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny_model(tmp_path / "my dino v1.5", "Dinov2")
    write_video(tmp_path / "a.mp4", sound=False)
    summary = extract("a.mp4", "--model", "my dino v1.5/", "--count", 3, "--layer", "embeddings,layernorm")
    store = featurize.open_store("features.zarr")
    assert (summary["done"], sorted(store.features)) == (1, ["my-dino-v1.5-embeddings", "my-dino-v1.5-layernorm"])
    assert store.read("my-dino-v1.5-layernorm", "a").values.shape == (3, 32)
    again = featurize.extract("a.mp4", "features.zarr", model="./my dino v1.5", count=3, layer="layernorm", workers=0)
    assert again.skipped == 1


def test_a_folder_in_timms_layout(tmp_path):
    reference = timm.create_model("test_resnet", num_classes=5, pretrained_cfg_overlay={"mean": (0.1, 0.2, 0.3)}).eval()
    timm.models._hub.save_for_hf(reference, tmp_path, safe_serialization=True)
    reference.reset_classifier(0)
    extractor = only(model=tmp_path)
    assert extractor.normalization().mean == pytest.approx((25.5, 51, 76.5))
    batch = pictures(1, (32, 32, 3))
    assert_close(in_pytorch(extractor, batch), plain(reference, batch, extractor.normalization()))


@pytest.mark.parametrize(
    ("model", "feature", "extractor"),
    [
        ("timm/resnet18.a1_in1k", "resnet18.a1_in1k", "timm"),
        ("hf-hub:timm/resnet18.a1_in1k", "resnet18.a1_in1k", "timm"),
        ("r2plus1d_18", "r2plus1d_18", "torchvision-video"),
        ("x3d_s", "x3d_s", "x3d"),
        ("raft_small", "raft_small", "raft"),
        ("c3d", "c3d", "c3d"),
    ],
)
def test_names(model, feature, extractor):
    assert {name: each.name for name, each in load_pipeline(model=model).items()} == {feature: extractor}


def test_long_layers_that_end_alike_are_two_features():
    layers = [f"encoder.layer.{number}.transformer.layer.0.attention.attention.query" for number in (3, 4)]
    assert [each.layer for each in load_pipeline(model="c3d", layer=layers).values()] == layers


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "bert"} | TINY, "of type bert, which takes no pictures, video or sound"),
        (
            {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}},
            "Code that comes with a model is never run",
        ),
        ({}, "names no `model_type`"),
    ],
)
def test_a_model_that_cannot_run_is_refused_in_one_line_before_its_weights_come(
    tmp_path, server, own_cache, config, message
):
    server.files = {"config.json": json.dumps(config).encode(), "model.safetensors": b"large"}
    refusal = extract(write_video(tmp_path / "a.mp4"), "--model", "some/model", "--out", tmp_path / "s", status=2)
    assert message in refusal.strip().splitlines()[-1]
    assert not list(own_cache.rglob("*.safetensors"))


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"fps": 2}, "`fps=` needs `model=`"),
        ({"model": "c3d", "pipeline": "light"}, "not both"),
        ({"model": "vggish", "fps": 2}, "takes no `fps=`"),
        ({"model": "resnet18", "fps": 2, "count": 2}, "`fps` or `count`, not both"),
        ({"model": "./nowhere"}, "no folder at"),
        ({"model": __file__}, "is a file.*`weights="),
        ({"model": "hf-image"}, "runs many models"),
    ],
)
def test_mistakes(choice, message):
    with pytest.raises(InputError, match=message):
        load_pipeline(**choice)


def cosines(ours, theirs):
    found = torch.cosine_similarity(torch.as_tensor(ours), theirs, dim=-1)
    print(f"lowest cosine {found.min():.6f}")
    return found


@pytest.mark.models
@pytest.mark.needs("ffmpeg")
@pytest.mark.parametrize(
    ("name", "embed"),
    [
        ("google/vit-base-patch16-224", lambda model, inputs: class_token(model(**inputs))),
        ("facebook/dinov2-small", lambda model, inputs: pooled(model(**inputs))),
        ("google/siglip2-base-patch16-224", lambda model, inputs: pooled(model.get_image_features(**inputs))),
        ("microsoft/resnet-50", lambda model, inputs: pooled(model(**inputs))),
        ("facebook/vjepa2-vitl-fpc64-256", lambda model, inputs: model.get_vision_features(**inputs).mean(1)),
    ],
    ids=["vit", "dinov2", "siglip2", "resnet", "vjepa2"],
)
@torch.no_grad()
def test_real_models_of_pictures(tmp_path, name, embed):
    is_video = "vjepa2" in name
    extractor = only(model=name, count=1, window=2) if is_video else only(model=name, count=2)
    folder = downloaded(extractor)
    video = ffmpeg("-f lavfi -i mandelbrot=s=480x360:r=8 -t 1 -pix_fmt yuv444p", tmp_path / "a.mp4")
    rows = Featurizer({"x": extractor}, device="cpu")(video)["x"].values

    processor = getattr(transformers, "AutoVideoProcessor" if is_video else "AutoImageProcessor").from_pretrained(
        folder
    )
    model = transformers.AutoModel.from_pretrained(folder).eval()
    needs = extractor.needs()
    equal_pixels, _ = items(video, needs)
    assert cosines(rows, embed(model, unscaled(processor, list(equal_pixels)))).min() >= 0.999
    whole_frames, _ = items(video, featurize.Frames(View((360, 480)), count=needs.count, window=needs.window))
    assert cosines(rows, embed(model, processor(list(whole_frames), return_tensors="pt"))).min() >= 0.98


@pytest.mark.models
@torch.no_grad()
def test_the_real_wav2vec2(tmp_path):
    extractor = only(model="facebook/wav2vec2-base-960h")
    folder = downloaded(extractor)
    video = write_video(tmp_path / "a.mp4", frames=18)
    rows = Featurizer({"x": extractor}, device="cpu")(video)["x"].values
    (padded,), times = items(video, extractor.needs())
    processor = transformers.AutoFeatureExtractor.from_pretrained(folder)
    inputs = processor(padded[: round(times[0, 1] * 16_000)], sampling_rate=16_000, return_tensors="pt")
    states = transformers.AutoModel.from_pretrained(folder).eval()(**inputs).last_hidden_state[0]
    assert cosines(rows, torch.stack([part.mean(0) for part in states.split(25)])).min() >= 0.999
