"""Read a checkpoint's tensors safely, and load them into a network."""

import pickle
import struct
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from featurize.errors import InputError, some
from featurize.extractors.old_format import as_zip_format, is_old_format
from featurize.files.downloads import Weights

if TYPE_CHECKING:
    import torch

State = dict[str, "torch.Tensor"]
WRAPPER_KEYS = ("state_dict", "model_state", "model")
UNREADABLE = (pickle.UnpicklingError, struct.error, RuntimeError, EOFError, LookupError, ValueError)


def load_weights_only(path: Path) -> Any:
    """`torch.load` with `weights_only`, also for the old format that the newest torch refuses."""
    import torch

    try:
        return torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError:
        if not is_old_format(path):
            raise
    return torch.load(as_zip_format(path), map_location="cpu", weights_only=True)


def read_state(path: Path) -> State:
    """A checkpoint's tensors by name, out of the usual wrappers. Nothing but tensors is unpickled.

    Raises InputError for a file that is cut short, or that holds anything else.
    """
    import safetensors.torch
    import torch

    read = safetensors.torch.load_file if path.suffix == ".safetensors" else load_weights_only
    try:
        state: Any = read(path)
    except (*UNREADABLE, safetensors.SafetensorError) as error:
        raise InputError(f"{path} is not a whole checkpoint of plain tensors ({type(error).__name__}).") from error
    for wrapper in WRAPPER_KEYS:
        if isinstance(state, dict) and isinstance(state.get(wrapper), dict):
            state = state[wrapper]
    if not isinstance(state, dict):
        raise InputError(f"{path} holds no named tensors.")
    return {str(key).removeprefix("module."): value for key, value in state.items() if isinstance(value, torch.Tensor)}


def read_model_state(weights: Weights) -> State:
    """The tensors in a Hub model's folder, from all its shards. Raises InputError as `read_state` does."""
    state: State = {}
    for path in weights.tensor_files:
        state |= read_state(path)
    return state


def load_state(network: "torch.nn.Module", state: State, path: Path) -> "torch.nn.Module":
    """Give the network each of its tensors from `state`, which was read from `path`, and return it in eval mode.

    Raises InputError if one is missing or has another shape, because that would leave random weights.
    """
    loaded = {}
    wrong = []
    for key, own in network.state_dict().items():
        if key in state and state[key].shape == own.shape:
            if own.is_floating_point() and state[key].element_size() == 1:  # without its scales it means nothing
                raise InputError(f"{path} holds quantised weights, which this network cannot run. Name the original.")
            loaded[key] = state[key].to(own.dtype)
        elif key.endswith("num_batches_tracked"):  # old checkpoints lack it, and inference does not use it
            loaded[key] = own.new_zeros((), device="cpu")
        else:
            wrong.append(key)
    if wrong:
        raise InputError(f"{path} does not fit this network: {some(wrong, 3)} missing or of another shape.")
    network.load_state_dict(loaded, assign=True)
    return network.eval()
