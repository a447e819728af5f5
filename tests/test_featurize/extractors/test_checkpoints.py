"""Checkpoints that must be refused."""

import pickle

import pytest
import torch

from featurize import InputError, Runtime
from test_featurize.extractors.generating import make


class Trap:
    """Makes a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def assert_refused(path, message):
    with pytest.raises(InputError, match=message):
        make("vggish", weights=path).load(Runtime())


def test_the_weights_of_another_network(tmp_path):
    torch.save({"features.0.weight": torch.zeros(1)}, tmp_path / "weights.pth")
    assert_refused(tmp_path / "weights.pth", "does not fit")


def test_a_pickle_with_code(tmp_path):
    (tmp_path / "weights.pth").write_bytes(pickle.dumps(Trap(tmp_path / "ran"), protocol=2))
    assert_refused(tmp_path / "weights.pth", "plain tensors")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["weights.pth", "weights.safetensors"])
@pytest.mark.parametrize("text", ["", "<html>"])
def test_a_file_that_is_no_checkpoint(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert_refused(tmp_path / name, "plain tensors")
