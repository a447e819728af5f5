"""Measure what a forward pass asks of a GPU, by watching the tensors that it makes.

This works on any device, and on "meta". Unlike a card's own counter, it leaves the user's statistics alone.
"""

import weakref
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

MAX_VALUES = 2**31 - 1  # in one tensor: many kernels count them in 32 bits
MAX_GRIDS = 65_535  # in one call of cuDNN's grid_sample. RAFT has a grid for each 8x8 pixels


class Footprint(TorchDispatchMode):
    """Run the network on one input within this context. `inputs_that_fit` then gives the size of a batch."""

    def __init__(self) -> None:
        super().__init__()
        self.live_bytes = 0
        self.peak_bytes = 1
        self.most_values = 1
        self.most_grids = 1

    def inputs_that_fit(self, room_bytes: int) -> int:
        """At least one."""
        by_memory = room_bytes // self.peak_bytes
        return max(1, min(by_memory, MAX_VALUES // self.most_values, MAX_GRIDS // self.most_grids))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if "grid_sampler" in func.name():
            self.most_grids = max(self.most_grids, len(args[0]))
        given = {id(tensor.untyped_storage()) for tensor in _tensors((args, kwargs))}
        for tensor in _tensors(result):
            if id(tensor.untyped_storage()) not in given:  # a view, or the result of work in place, takes no room
                self._add(tensor)
        return result

    def _add(self, tensor: torch.Tensor) -> None:
        storage = tensor.untyped_storage()
        self.live_bytes += storage.nbytes()
        self.peak_bytes = max(self.peak_bytes, self.live_bytes)
        self.most_values = max(self.most_values, tensor.numel())
        weakref.finalize(storage, self._remove, storage.nbytes())

    def _remove(self, size: int) -> None:
        self.live_bytes -= size


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]
