"""SmolVLM on our own layers, against transformers."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers

import featurize
from featurize.extractors.encoder_layers import encoder_sizes
from featurize.extractors.text.generation import TransformersWriter
from featurize.extractors.text.smolvlm import load_smolvlm
from featurize.extractors.text.smolvlm_network import VisionTower
from featurize.files.downloads import Weights
from test_featurize.engines.networks import assert_close, pictures
from test_featurize.extractors.text import tiny

PROMPTS = ["what", "what colour is it and what is under the ball", "a dog"]


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return Weights(tiny.save_tiny(tmp_path_factory.mktemp("smolvlm"), tiny.smolvlm), "tiny")


@pytest.mark.parametrize(("size", "no_repeat"), [(32, 0), (16, 0), (32, 2)])
def test_it_writes_what_transformers_does(weights, size, no_repeat):
    request = (pictures(3, (2, size, size, 3)), PROMPTS, 12, lambda ids: False, no_repeat)
    runtime = featurize.Runtime(engine="torch")
    ours = load_smolvlm(weights, size, runtime).write(*request)
    assert ours == TransformersWriter(weights, size, runtime).write(*request)
    assert len({tuple(ids) for ids in ours}) == len(PROMPTS)


@pytest.mark.parametrize("side", range(4, 33, 4))
def test_a_smaller_frame_gets_the_same_positions(side):
    config = transformers.SmolVLMVisionConfig(**tiny.LAYERS, image_size=32, patch_size=1)
    theirs = transformers.SmolVLMVisionTransformer(config).eval()
    ours = VisionTower({"encoder": encoder_sizes(config), "image_size": 32, "patch_size": 1, "scale_factor": 1}, 32)
    ours.proj = torch.nn.Identity()
    ours.load_state_dict({name.removeprefix("embeddings."): value for name, value in theirs.state_dict().items()})
    pixels = torch.zeros(1, 3, side, side)
    with torch.no_grad():
        assert_close(ours(pixels).numpy(), theirs(pixels).last_hidden_state.numpy())


def test_a_setting_that_it_does_not_know_is_left_to_transformers(tmp_path):
    path = tiny.save_tiny(tmp_path, tiny.smolvlm) / "generation_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"repetition_penalty": 1.3}))
    assert load_smolvlm(Weights(tmp_path, "tiny"), tiny.SIZE, featurize.Runtime()) is None


def test_a_later_process_needs_no_transformers(weights):
    settings = {"extractor": "captioner", "weights": str(weights.path), "size": tiny.SIZE, "max_tokens": 4}
    clips = np.full((1, 4, tiny.SIZE, tiny.SIZE, 3), np.arange(tiny.SIZE)[:, None], np.uint8)
    (expected,) = featurize.load_pipeline({"text": settings})["text"].load(featurize.Runtime())(clips)
    program = f"""
import sys, featurize, numpy as np
write = featurize.load_pipeline({{"text": {settings}}})["text"].load(featurize.Runtime())
print(*write(np.full({clips.shape}, np.arange({tiny.SIZE})[:, None], np.uint8)), "transformers" in sys.modules)
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert printed == f"{expected} False\n"
