"""Checkpoints in PyTorch's old format, and those that must be refused."""

import pickle

import pytest
import torch

from featurize import InputError, Runtime
from featurize.extractors.checkpoints import read_state
from featurize.extractors.old_format import as_zip_format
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


def save_in_old_format(content, path):
    torch.save(content, path, _use_new_zipfile_serialization=False)
    return path


def test_the_old_format_gives_the_same_tensors(tmp_path):
    matrix = torch.arange(12.0).reshape(3, 4)
    state = {str(dtype): matrix.to(dtype) for dtype in (torch.half, torch.double, torch.long, torch.uint8, torch.bool)}
    state |= {"matrix": matrix, "view": matrix.T[1:], "empty": torch.zeros(0), "scalar": torch.tensor(7)}
    state |= {f"layer{number}": torch.nn.Parameter(matrix + number) for number in range(60)}  # a memo of over 256
    path = save_in_old_format({"meta": {"epoch": 3, "note": None}, "state_dict": state}, tmp_path / "old.pth")
    repacked = torch.load(as_zip_format(path), weights_only=True)
    torch.testing.assert_close(repacked["state_dict"], state, rtol=0, atol=0)
    torch.testing.assert_close(read_state(path), state, rtol=0, atol=0)


def test_no_code_in_the_old_format_runs(tmp_path):
    path = save_in_old_format({"weight": torch.ones(2), "trap": Trap(tmp_path / "ran")}, tmp_path / "old.pth")
    assert_refused(path, "plain tensors")
    assert not (tmp_path / "ran").exists()


def test_the_old_format_cut_short_anywhere(tmp_path):
    path = save_in_old_format({"weight": torch.ones(4), "bias": torch.ones(2)}, tmp_path / "old.pth")
    whole = path.read_bytes()
    for size in range(1, len(whole), 5):
        path.write_bytes(whole[:size])
        with pytest.raises(InputError, match="not a whole checkpoint"):
            read_state(path)
