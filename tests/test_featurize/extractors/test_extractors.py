"""Each extractor against an independent reference. Where the real weights cannot be had, on generated ones."""

import hashlib
import http.server
import json
import pickle
import threading
from functools import partial

import librosa
import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from making import A, extract, ffmpeg, from_hub, run, write_video
from torch import nn
from torch.nn import functional

import featurize
from featurize import Clip, Featurizer, InputError, Runtime
from featurize.engines.runtime import Normalization
from featurize.extractors import extractor_class
from featurize.extractors.audio import vggish
from featurize.extractors.video.inception_network import BLOCKS
from featurize.files import downloads as weights
from featurize.retrieval.text_embedding import embed_texts
from test_featurize.engines.test_engines import close, pictures, plain
from test_featurize.media.test_decode import their_samples


def make(name, **settings):
    return extractor_class(name)(**settings)


def generated(shapes, seed=0):
    """A state dict whose activations neither die nor blow up."""
    generator, state = torch.Generator().manual_seed(seed), {}
    for key, shape in shapes.items():
        uniform = torch.rand(shape, generator=generator)
        if len(shape) > 1:
            state[key] = uniform.sub_(0.5).mul_((24 / np.prod(shape[1:])) ** 0.5)
        else:
            state[key] = uniform / 2 + 0.5 if key.endswith(("running_var", "weight")) else (uniform - 0.5) / 5
    return state


def layers(**shapes):
    return {
        f"{name}.{part}": shape if part == "weight" else shape[:1]
        for name, shape in shapes.items()
        for part in ("weight", "bias")
    }


def generated_for(network):
    state = generated({key: value.shape for key, value in network.state_dict().items() if value.is_floating_point()})
    network.load_state_dict(state, strict=False, assign=True)
    return network.state_dict()


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEATURIZE_CACHE", str(tmp_path / "cache"))
    yield tmp_path / "cache"
    for path in (*tmp_path.rglob("*.npy"), *tmp_path.glob("*.pth")):  # gigabytes
        path.unlink()


def test_vgg16(tmp_path, own_cache):
    with torch.device("meta"):
        network = torchvision.models.vgg16(init_weights=False).eval()
    torch.save(generated_for(network), tmp_path / "w.pth")
    network.classifier, batch = network.classifier[:5], pictures(2, (224, 224, 3))
    close(make("vgg16", weights=str(tmp_path / "w.pth")).load(Runtime())(batch), plain(network, batch))


def c3d_reference(state, x, ceil):
    for name in ("1", "2", "3a", "3b", "4a", "4b", "5a", "5b"):
        x = functional.conv3d(x, state[f"conv{name}.weight"], state[f"conv{name}.bias"], padding=1).relu()
        if name == "5b":
            x = functional.pad(x, (0, 1, 0, 1) if ceil else (1, 1, 1, 1))
        if "a" not in name:
            x = functional.max_pool3d(x, (1, 2, 2) if name == "1" else 2)
    return functional.linear(x.flatten(1), state["fc6.weight"], state["fc6.bias"]).relu()


def test_c3d_in_both_layouts(tmp_path, own_cache):
    names, widths = ["1", "2", "3a", "3b", "4a", "4b", "5a", "5b"], [3, 64, 128, 256, 256, 512, 512, 512, 512]
    convolutions = {f"conv{name}": (widths[n + 1], widths[n], 3, 3, 3) for n, name in enumerate(names)}
    state, batch = generated(layers(**convolutions, fc6=(4096, 8192))), pictures(1, (16, 112, 112, 3))
    renamed = {
        key.replace("1.", "1a.").replace("2.", "2a.").replace(".", ".conv." if "conv" in key else "."): v
        for key, v in state.items()
    }
    torch.save(renamed, tmp_path / "mmaction.pth")
    torch.save(state, tmp_path / "port.pth", _use_new_zipfile_serialization=False)
    theirs = plain(partial(c3d_reference, state, ceil=False), batch, Normalization((104, 117, 128), (1, 1, 1)))
    close(make("c3d", weights=str(tmp_path / "mmaction.pth")).load(Runtime())(batch), theirs)
    port = make("c3d", weights=str(tmp_path / "port.pth"), channels="bgr", pool5="ceil")
    close(
        port.load(Runtime(engine="torch"))(batch),
        plain(partial(c3d_reference, state, ceil=True), batch, Normalization((0, 0, 0), (1, 1, 1), True)),
    )
    assert port.recipe().settings == {
        "fps": 24,
        "resize": "squash",
        "channels": "bgr",
        "mean": [0, 0, 0],
        "pool5": "ceil",
    }


def test_i3d(tmp_path, own_cache):
    from pytorchvideo.models.hub import i3d_r50

    network, batch, pooled = i3d_r50().eval(), pictures(1, (8, 224, 224, 3)), []
    torch.save({"model_state": generated_for(network)}, tmp_path / "w.pth")
    network.blocks[6].pool.register_forward_hook(lambda module, given, output: pooled.append(output.flatten(1).numpy()))
    plain(network, batch, Normalization.of_unit_range([0.45] * 3, [0.225] * 3))
    extractor = make("i3d", weights=str(tmp_path / "w.pth"))
    close(extractor.load(Runtime())(batch), pooled[0])
    assert pooled[0].shape == (1, extractor.width()) and extractor.needs().fps == 30 / 8


def test_inception_i3d(tmp_path, own_cache):
    units, before = (
        {"Conv3d_1a_7x7": (64, 3, 7), "Conv3d_2b_1x1": (64, 64, 1), "Conv3d_2c_3x3": (192, 64, 3)},
        192,
    )
    for name, (a, b, c, d, e, f) in BLOCKS.items():
        branches = {
            "b0": (a, before, 1),
            "b1a": (b, before, 1),
            "b1b": (c, b, 3),
            "b2a": (d, before, 1),
            "b2b": (e, d, 3),
            "b3b": (f, before, 1),
        }
        units, before = (
            units | {f"Mixed_{name}.{branch}": size for branch, size in branches.items()},
            a + c + e + f,
        )
    shapes = {f"{unit}.conv3d.weight": (out, into, k, k, k) for unit, (out, into, k) in units.items()}
    shapes |= {
        f"{unit}.bn.{part}": size[:1]
        for unit, size in units.items()
        for part in ("weight", "bias", "running_mean", "running_var")
    }
    state = generated(shapes | layers(**{"logits.conv3d": (400, 1024, 1, 1, 1)}))
    assert len(state) == 287
    torch.save(state, tmp_path / "w.pth")

    def unit(x, name, stride=1):
        x = functional.pad(x, (2, 3) * 3) if stride == 2 else x
        x = functional.conv3d(x, state[f"{name}.conv3d.weight"], None, stride, "same" if stride == 1 else 0)
        return functional.batch_norm(
            x, *(state[f"{name}.bn.{p}"] for p in ("running_mean", "running_var", "weight", "bias")), eps=1e-3
        ).relu()

    def reference(x):
        pool = partial(functional.max_pool3d, ceil_mode=True)  # for even sizes, SAME padding falls at the end alone
        x = pool(unit(x, "Conv3d_1a_7x7", 2), (1, 3, 3), (1, 2, 2))
        x = pool(unit(unit(x, "Conv3d_2b_1x1"), "Conv3d_2c_3x3"), (1, 3, 3), (1, 2, 2))
        for name in BLOCKS:
            m = f"Mixed_{name}.b"
            x = torch.cat(
                [
                    unit(x, m + "0"),
                    *(unit(unit(x, f"{m}{n}a"), f"{m}{n}b") for n in "12"),
                    unit(pool(x, 3, 1, 1), m + "3b"),
                ],
                1,
            )
            x = pool(x, {"3c": 3, "4f": 2}[name], 2) if name in ("3c", "4f") else x
        return x.mean((3, 4)).transpose(1, 2)

    extractor, batch = (
        make("inception-i3d", weights=str(tmp_path / "w.pth"), frames=16),
        pictures(1, (16, 64, 64, 3)),
    )
    close(
        extractor.load(Runtime(engine="torch"))(batch),
        plain(reference, batch, Normalization((127.5,) * 3, (127.5,) * 3)),
    )
    found = Featurizer({"i3d": extractor})(Clip("a", str(write_video(tmp_path / "a.mp4", frames=2))))["i3d"]
    assert found.values.shape == (1, 1024) and found.times.tolist() == [[0, 0.25]]
    assert plain(extractor.classifier(), batch).shape == (1, 400)


@pytest.mark.parametrize(
    ("model", "head", "shape"),
    [
        ("r2plus1d_18", "fc", (4, 32, 32)),
        ("s3d", "classifier.1", (16, 224, 224)),
        ("swin3d_t", "head", (4, 32, 32)),
        ("mvit_v1_b", "head.1", (16, 224, 224)),
    ],
)
def test_torchvision_video(tmp_path, own_cache, model, head, shape):
    network, before_head = torchvision.models.get_model(model).eval(), []
    torch.save(network.state_dict(), tmp_path / "w.pth")
    extractor, batch = (
        make("torchvision-video", model=model, weights=str(tmp_path / "w.pth")),
        pictures(1, (*shape, 3)),
    )
    network.get_submodule(head).register_forward_hook(
        lambda module, given, output: before_head.append(given[0].flatten(1).numpy())
    )
    plain(network, batch, extractor.normalization())
    close(extractor.load(Runtime(engine="torch"))(batch), before_head[0])
    assert before_head[0].shape == (1, extractor.width())


def test_vggish(tmp_path, own_cache):
    widths = dict(zip((0, 3, 6, 8, 11, 13), [(64, 1), (128, 64), (256, 128), (256, 256), (512, 256), (512, 512)]))
    dense = {"embeddings.0": (4096, 12288), "embeddings.2": (4096, 4096), "embeddings.4": (128, 4096)}
    state = generated(layers(**{f"features.{n}": (*size, 3, 3) for n, size in widths.items()}, **dense))
    torch.save(state, tmp_path / "w.pth")
    sound = np.random.default_rng(0).uniform(-1, 1, (1, 15_600)).astype("f4")
    magnitude = np.abs(librosa.stft(np.pad(sound[0], 56), n_fft=512, win_length=400, hop_length=160, center=False))
    edges, bins = (
        np.linspace(*librosa.hz_to_mel([125, 7500], htk=True), 66),
        librosa.hz_to_mel(np.arange(257) * 31.25, htk=True),
    )
    mels = np.log([np.interp(bins, edges[band : band + 3], [0, 1, 0]) @ magnitude + 0.01 for band in range(64)]).T
    close(vggish.log_mel(sound)[0], mels)
    x = torch.tensor(mels, dtype=torch.float32)[None, None]
    for n in widths:
        x = functional.conv2d(x, state[f"features.{n}.weight"], state[f"features.{n}.bias"], padding=1).relu()
        x = x if n in (6, 11) else functional.max_pool2d(x, 2)
    x = x.permute(0, 2, 3, 1).reshape(1, -1)
    for name in dense:
        x = functional.linear(x, state[f"{name}.weight"], state[f"{name}.bias"]).relu()
    close(make("vggish", weights=str(tmp_path / "w.pth")).load(Runtime())(sound), x.numpy())


@pytest.mark.needs("ffmpeg")
def test_mfcc(tmp_path):
    compute = Featurizer({"mfcc": make("mfcc")})
    path = ffmpeg("-f lavfi -i anoisesrc=r=44100:d=2.2:seed=1", tmp_path / "noise.wav")
    padded = np.pad(their_samples(path), (0, 40_400 - 35_200))
    power = librosa.feature.melspectrogram(y=padded, sr=16_000, n_fft=800, hop_length=400, n_mels=40, center=False)
    theirs = librosa.feature.mfcc(S=librosa.power_to_db(power, top_db=None), n_mfcc=13).T.reshape(5, 260)
    found = compute(Clip("a", str(path)))["mfcc"]
    close(found.values, theirs)
    assert found.times[[0, -1]].tolist() == [[0, 0.525], [2, 2.2]]
    for options, rows in [(f"{A} -af volume=0", 4), (f"{A} -t 0.01", 1)]:
        values = compute(Clip("a", str(ffmpeg(options, tmp_path / "a.wav"))))["mfcc"].values
        assert values.shape == (rows, 260) and np.isfinite(values).all()


def test_timm_with_real_weights(monkeypatch):
    extractor, batch = make("timm", model="resnet18.a1_in1k", resize="crop"), pictures(3, (224, 224, 3))
    network = timm.create_model("resnet18", checkpoint_path=from_hub(extractor)).eval()
    network.fc = nn.Identity()
    close(extractor.load(Runtime())(batch), theirs := plain(network, batch))
    assert (
        extractor.needs().view == featurize.View((224, 224), 235, "bicubic")
        and len(extractor.recipe().notes["revision"]) == 40
    )
    monkeypatch.setattr("featurize.engines.cpu.target.Target.has_bfloat16", True)
    rounded = Runtime(precision="fast").module(extractor.network(), extractor.normalization())(batch[:1])[0]
    assert 0.995 < rounded @ theirs[0] / np.linalg.norm(rounded) / np.linalg.norm(theirs[0]) < 1 - 1e-7
    with pytest.raises(InputError, match="Did you mean resnet18"):
        make("timm", model="resnte18.a1_in1k").recipe()


TINY = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}


def tiny_model(folder, kind):
    vision = TINY | {"image_size": 32, "patch_size": 16}
    if kind == "Dinov2":
        config = transformers.Dinov2Config(**vision)
    else:
        vision |= {"mit_hidden_size": 512, "mit_intermediate_size": 8} if kind == "XCLIP" else {}
        config = getattr(transformers, f"{kind}Config")(vision_config=vision, text_config=TINY)
    model = getattr(transformers, f"{kind}Model")(config).eval()
    model.save_pretrained(folder)
    sizes = {
        "size": {"shortest_edge": 36},
        "crop_size": {"height": 32, "width": 32},
        "image_mean": [0.5] * 3,
        "image_std": [0.25] * 3,
    }
    (folder / "preprocessor_config.json").write_text(json.dumps(sizes))
    return model


@pytest.mark.parametrize("kind", ["Siglip", "CLIP", "Dinov2"])
def test_hugging_face_images(tmp_path, kind):
    model, batch = tiny_model(tmp_path, kind), pictures(2, (32, 32, 3))
    extractor = make("hf-image", model="tiny", weights=str(tmp_path), resize="crop")
    embed = model if kind == "Dinov2" else model.get_image_features
    theirs = plain(lambda x: embed(pixel_values=x).pooler_output, batch, Normalization((127.5,) * 3, (63.75,) * 3))
    close(extractor.load(Runtime())(batch), theirs)
    assert theirs.shape[1] == extractor.width() and extractor.view() == featurize.View((32, 32), 36, "bicubic")


def test_xclip(tmp_path):
    model, batch = tiny_model(tmp_path, "XCLIP"), pictures(2, (8, 32, 32, 3))
    whole, frames = (make("xclip", weights=str(tmp_path), rows=rows) for rows in ("window", "frames"))
    theirs = plain(
        lambda x: model.get_video_features(pixel_values=x.transpose(1, 2)).pooler_output, batch, whole.normalization()
    )
    close(whole.load(Runtime())(batch), theirs)
    found = Featurizer({"x": frames})(Clip("a", str(write_video(tmp_path / "a.mp4", frames=16))))["x"]
    assert found.values.shape == (8, 512) and found.times[1].tolist() == [0.25, 0.5]


def test_whisper_with_real_weights(tmp_path):
    from making import items

    extractor, video = make("whisper"), write_video(tmp_path / "a.mp4", frames=9)
    folder, sound = from_hub(extractor), items(video, extractor.needs())[0][0]
    mels = transformers.WhisperFeatureExtractor.from_pretrained(folder)(
        sound, sampling_rate=16_000, return_tensors="pt"
    )
    with torch.no_grad():
        states = (
            transformers.WhisperForConditionalGeneration.from_pretrained(folder).get_encoder()(**mels).last_hidden_state
        )
    found = Featurizer({"w": extractor})(Clip("a", str(video)))["w"]
    close(found.values, states[0, :75].reshape(3, 25, 384).mean(1).numpy())
    assert found.times[:, 0].tolist() == [0, 0.5, 1]


def test_retrieval_in_a_real_joint_space(tmp_path):
    import caption

    extractor, colours = (
        make("xclip"),
        {"red": (220, 0, 0), "green": (0, 200, 0), "blue": (0, 0, 220), "white": (250, 250, 250)},
    )
    from_hub(extractor)
    clips = [
        Clip(
            name,
            str(write_video(tmp_path / f"{name}.mp4", colour=colour)),
            "val" if name == "white" else "train",
            (f"a {name} screen",),
        )
        for name, colour in colours.items()
    ]
    featurize.extract(clips, tmp_path / "s", {"xclip": extractor}, workers=0)
    rows = np.stack([featurize.open_store(tmp_path / "s").read("xclip", name).values.mean(0) for name in colours])
    texts = embed_texts(extractor.model, None, [clip.captions[0] for clip in clips], "cpu").astype("f4")
    assert (rows @ (texts / np.linalg.norm(texts, axis=1, keepdims=True)).T).argmax(1).tolist() == [0, 1, 2, 3]
    caption.train(
        tmp_path / "s",
        tmp_path / "run",
        preset="best",
        features="xclip",
        retrieval={"siglip": 0},
        epochs=3,
        hidden=16,
    )
    describer = caption.load(tmp_path / "run", consensus=8)
    assert describer.caption(clips[0].video) == describer.decode(tmp_path / "s", ids=["red"])[0].text
    # One sample and one beam give two sentences at most. The rest are the retrieved captions that keep the limits.
    (white,) = caption.load(tmp_path / "run", consensus=1, beam=1, retrieved_share=1).decode(tmp_path / "s", "val")
    assert {text for text, _ in white.alternatives} >= {"a red screen", "a green screen", "a blue screen"}
    (short,) = caption.load(tmp_path / "run", consensus=1, max_words=2).decode(tmp_path / "s", "val")
    assert max(len(text.split()) for text, _ in short.alternatives) <= 2


def test_downloads(tmp_path, own_cache):
    (tmp_path / "w.bin").write_bytes(b"weights")
    with http.server.HTTPServer(
        ("127.0.0.1", 0), partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/w.bin"
        assert str(own_cache) in run("featurize", "fetch", "--pipeline", "kim", "--weights", f"i3d={url}").stdout
        server.shutdown()
    assert weights.from_file(url, hashlib.sha256(b"weights").hexdigest()).path.read_bytes() == b"weights"
    with pytest.raises(InputError, match="SHA-256 differs"):
        weights.from_file(url, "0123")
    message = extract(
        write_video(tmp_path / "a.mp4"),
        "--pipeline",
        "kim",
        "--weights",
        f"i3d={url}2",
        "--out",
        tmp_path / "s",
        status=2,
    )
    assert f"{url}2" in message and str(own_cache) in message and not (tmp_path / "s").exists()


def test_wrong_checkpoints_are_refused(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save({"features.0.weight": torch.zeros(1)}, tmp_path / "other.pth")
    (tmp_path / "trap.pth").write_bytes(pickle.dumps(Trap(), protocol=2))
    (tmp_path / "page.pth").write_text("<html>")
    for name, message in [("other", "does not fit"), ("trap", "plain tensors"), ("page", "plain tensors")]:
        with pytest.raises(InputError, match=message):
            make("vggish", weights=str(tmp_path / f"{name}.pth")).load(Runtime())
    assert not (tmp_path / "ran").exists()


def test_doctor_and_list(data):
    from_hub(make("timm", model="resnet18.a1_in1k"))
    report = run("featurize", "doctor", data / "msvd/videos/J---aiyznGQ_0_6.avi", "--pipeline", "light").stdout
    assert "resnet18 classes" in report and "FAILED" not in report
    assert (
        "FAILED i3d weights"
        in run("featurize", "doctor", "--pipeline", "kim", "--weights", "i3d=absent.pt", status=1).stdout
    )
    listed = json.loads(run("featurize", "list", "--json").stdout)
    assert all(featurize.load_pipeline(name) for name in listed["pipelines"]) and "cells" in listed["extractors"]
