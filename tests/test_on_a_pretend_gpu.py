"""Every extractor and every caption model, on a pretend GPU. Both lists come from the registries."""

import math
import sys

import numpy as np
import pytest
import torch
import transformers
from making import SMALL, write_video
from pretend_gpu import pretend_gpu
from test_caption.finetuning.conftest import TUNING, extract_tokens, save_tiny_model
from test_featurize.extractors.audio.speech.speaking import save_tiny_whisper
from test_featurize.extractors.generating import tiny_model
from test_featurize.extractors.test_by_name import CROPPING, SEEING, WAV2VEC2, save
from test_featurize.extractors.text import tiny
from test_featurize.extractors.text.test_sentence_embedding import save_sentence_model

import caption
import featurize
from caption.models import MODELS
from featurize.extractors import BUILT_IN, checkpoints, extractor_class
from featurize.extractors.audio.speech import recognizer
from featurize.extractors.audio.speech.voice_activity import VoiceActivity

LOAD_STATE = checkpoints.load_state
# These have one size of network. They get generated weights, and as few and as small pictures as they take.
FIXED_NETWORKS = {
    "c3d": {"count": 1},
    "i3d": {"count": 1, "window": 2},
    "inception-i3d": {"count": 1, "window": 16},
    "inception-i3d-flow": {"count": 1, "window": 16},
    "raft": {"count": 2, "model": "raft_small", "size": 128, "iterations": 1},
    "slowfast": {"count": 1, "window": 4},
    "timm": {"count": 2, "model": "test_resnet"},
    "torchvision-video": {"count": 1, "window": 2, "model": "r2plus1d_18"},
    "vgg16": {"count": 2, "layer": "pool5"},
    "vggish": {},
    "x3d": {"count": 1, "window": 2, "model": "x3d_xs"},
}
HAVE_INSTALLED_WEIGHTS = {"ocr"}
RUN_AT_A_SERVER = {"served-captioner"}
TAKE_SMALL_PICTURES = {"inception-i3d", "inception-i3d-flow", "slowfast", "torchvision-video", "vgg16", "x3d"}


def save_video_model(folder):
    save(folder, "VideoMAEModel", SEEING | {"num_frames": 4}, transformers.VideoMAEImageProcessor(**CROPPING))


def save_sound_model(folder):
    save(folder, "Wav2Vec2Model", WAV2VEC2, transformers.Wav2Vec2FeatureExtractor())


CAPTIONING = {"size": tiny.SIZE, "frames": 2, "max_tokens": 3}
# For each of these, the ways to save a tiny model into a folder, with its settings.
TINY_MODELS = {
    "captioner": [
        (lambda folder: tiny.save_tiny(folder, tiny.smolvlm), CAPTIONING),
        (lambda folder: tiny.save_tiny(folder, tiny.llava), CAPTIONING),
    ],
    "hf-audio": [(save_sound_model, {"model": "tiny"})],
    "hf-image": [(lambda folder: tiny_model(folder, "Siglip"), {"model": "tiny", "count": 2})],
    "hf-video": [(save_video_model, {"model": "tiny"})],
    "sentence-embedding": [(save_sentence_model, {"of": "words"})],
    "transcript": [(save_tiny_whisper, {"language": "en"})],
    "vision-tokens": [(save_tiny_model, {"size": 32, "count": 2})],
    "whisper": [(save_tiny_whisper, {})],
    "xclip": [(lambda folder: tiny_model(folder, "XCLIP"), {})],
}
CARDS = [
    ("cuda", "exact", {}),
    ("cuda", "fast", {}),
    ("cuda", "fast", {"has_bfloat16": False}),
    ("mps", "exact", {}),
]


class Words(featurize.Extractor):
    name = "words"

    def needs(self):
        return featurize.Frames(featurize.View((4, 4)), count=2)

    def row_type(self):
        return featurize.TextRow()

    def load(self, runtime):
        return lambda batch: ["a red ball"] * len(batch)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("pretend") / "a.mp4")


def generate_state(network, state, path):
    """Stands in for `load_state`. One row of each weight is repeated, which is quick even for VGG-16."""
    generated = {}
    for key, own in network.state_dict().items():
        row = torch.rand(own.shape[1:]) / math.prod(own.shape[1:]) if own.ndim > 1 else torch.ones(())
        generated[key] = row.to(own.dtype).expand(own.shape)
    return LOAD_STATE(network, generated, path)


def with_generated_weights(name, folder, monkeypatch):
    kind = extractor_class(name)
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("featurize.extractors.") and vars(module).get("load_state") is LOAD_STATE:
            monkeypatch.setattr(module, "load_state", generate_state)
    if name in TAKE_SMALL_PICTURES:
        monkeypatch.setattr(kind, "view", lambda self: featurize.View((32, 32)))
    torch.save({}, folder / "weights.pt")
    return kind(weights=str(folder / "weights.pt"), **FIXED_NETWORKS[name])


def rows_on(device, precision, extractor, video, **card):
    """Fails unless each of its networks has run there."""
    with pretend_gpu(device, **card):
        featurizer = featurize.Featurizer({"f": extractor, "words": Words()}, device=device, precision=precision)
        rows = featurizer(video)["f"].values
    assert {use["device"] for use in featurizer.networks["f"].engines} == {device}, featurizer.networks["f"].engines
    return rows


@pytest.mark.parametrize("name", sorted(BUILT_IN.keys() - TINY_MODELS.keys() - RUN_AT_A_SERVER))
def test_an_extractor_of_one_size(name, video, tmp_path, monkeypatch):
    kind = extractor_class(name)
    if name in FIXED_NETWORKS:
        extractor = with_generated_weights(name, tmp_path, monkeypatch)
    else:
        needs_no_download = kind.checkpoint is featurize.Extractor.checkpoint or name in HAVE_INSTALLED_WEIGHTS
        assert needs_no_download, f"give {name} a line in this file"
        extractor = kind()
    rows = rows_on("cuda", "exact", extractor, video)
    assert rows.dtype.kind == "T" or (len(rows) and np.isfinite(rows).all())


@pytest.mark.parametrize(
    ("name", "save_model", "settings"), [(name, *way) for name, ways in TINY_MODELS.items() for way in ways]
)
def test_a_tiny_model_on_each_kind_of_gpu(name, save_model, settings, video, tmp_path, monkeypatch):
    monkeypatch.setattr(VoiceActivity, "find_speech", lambda self, frames: np.ones(len(frames)))
    monkeypatch.setattr(recognizer, "TOKENS_PER_SECOND", 2)  # a random Whisper never ends its text
    save_model(tmp_path)
    extractor = extractor_class(name)(weights=str(tmp_path), **settings)
    expected = featurize.Featurizer({"f": extractor, "words": Words()}, device="cpu", engine="torch")(video)["f"].values
    for device, precision, card in CARDS:
        rows = rows_on(device, precision, extractor, video, **card)
        if rows.dtype.kind != "T":
            tolerance = 0.1 if precision == "fast" else 1e-4
            assert np.linalg.norm(rows - expected) <= tolerance * np.linalg.norm(expected)
        elif precision == "exact":
            assert rows.tolist() == expected.tolist()
        else:
            assert all(rows.tolist())


@pytest.fixture(scope="module")
def tokens(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokens")
    for number in range(13):
        write_video(folder / "videos" / f"v{number:02d}.mp4", number, frames=2, sound=False)
    return extract_tokens(folder / "videos", save_tiny_model(folder / "model"), folder / "store")


@pytest.mark.parametrize("device", ["cuda", "mps"])
@pytest.mark.parametrize("model", MODELS)
def test_a_caption_model_trains_and_decodes(model, device, request, tmp_path):
    if model == TUNING["model"]:
        store = request.getfixturevalue("tokens")
        settings = TUNING | {"epochs": 1, "mixed_precision": True, "search.max_words": 3}
    else:
        store = request.getfixturevalue("world")
        settings = SMALL | {"model": model, "epochs": 1, "batch_size": 32, "search.max_words": 3}
        settings["self_critical_epochs"] = int(device == "cuda")
    with pretend_gpu(device) as card:
        caption.train(store, tmp_path / "run", device=device, **settings)
        captions = caption.load(tmp_path / "run", device=device).decode(store)
    assert len(captions) == len(featurize.open_store(store).clips("test"))
    assert card.waits["to cpu"], "nothing has run on the card"


def test_the_pretend_gpu_refuses_what_a_card_refuses():
    with pretend_gpu():
        on_card = torch.nn.Linear(2, 2).to("cuda")(torch.ones(2, device="cuda")).detach()
        assert on_card.device.type == "cuda"
        assert on_card.cpu().numpy().shape == (2,)
        with pytest.raises(RuntimeError, match="same device"):
            on_card + torch.ones(2)
        with pytest.raises(TypeError, match="numpy"):
            on_card.numpy()
    with pretend_gpu("mps"), pytest.raises(TypeError, match="float64"):
        torch.ones(2, device="mps").double()
