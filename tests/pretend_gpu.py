"""A pretend GPU. Tensors keep their values on the CPU, and their storage is marked as lying on the card.

It finds what a card would refuse, such as mixed devices. It shows nothing of a card's kernels, speed or memory.
"""

import collections
import contextlib
import threading
from dataclasses import dataclass, field
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

from featurize.engines.gpu_trial import Gpu

MAY_MIX = {"copy_", "__set__", "view_as", "expand_as", "reshape_as", "_has_compatible_shallow_copy_type"}
PACKING = ("_pack_padded_sequence", "_pad_packed_sequence")
TAKES_LENGTHS = (*PACKING, "lstm")  # as the second argument, which stays on the CPU
WAITS = {"item", "tolist", "nonzero", "unique", "bincount", "__bool__", "__int__", "__float__", "__index__"}
# Under autocast a card gives float32 from these, where a CPU keeps 16 bits.
WIDENED = {"layer_norm", "group_norm", "softmax", "log_softmax", "sum", "cumsum", "pow", "exp", "log", "rsqrt", "norm"}
CUDNN_MAX_GRIDS = 65_535


@dataclass
class Card:
    kind: str
    has_bfloat16: bool
    memory: int
    waits: collections.Counter = field(default_factory=collections.Counter)  # reads that wait for the card


def _storage(tensor):
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):  # transformers builds some masks under vmap
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def _is_on_card(tensor):
    return not tensor.is_mkldnn and getattr(_storage(tensor), "is_on_card", False)


def _tensors(tree):
    """Of an operation's arguments or results. PyTorch's own `tree_leaves` would take most of these tests' time."""
    if isinstance(tree, torch.Tensor):
        return [tree]
    if isinstance(tree, tuple | list):
        return [tensor for branch in tree for tensor in _tensors(branch)]
    return []


def _widened(value):
    return value.float() if isinstance(value, torch.Tensor) and value.is_floating_point() else value


class _OnCard(TorchFunctionMode):
    def __init__(self, card):
        super().__init__()
        self.card = card

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = getattr(func, "__name__", "")
        tensors = _tensors((*args, *kwargs.values()))
        uses_card = any(map(_is_on_card, tensors))
        if name == "__get__" and uses_card:
            kind = self.card.kind
            answers = {"device": torch.device(kind, 0), f"is_{kind}": True, "is_cpu": False}
            attribute = getattr(func.__self__, "__name__", "")
            if attribute in answers:
                return answers[attribute]
        if name in ("_parse_to", "device") or name in MAY_MIX:
            return func(*args, **kwargs)
        if name in ("to", "cpu", "cuda", "type_as") and tensors:
            return self._move(name, func, args, kwargs)
        if name == "pin_memory":
            if uses_card:
                raise RuntimeError("cannot pin a tensor that is on the card")
            return args[0].clone()

        kwargs.pop("pin_memory", None)
        if kwargs.get("device") is not None:
            if torch.device(kwargs["device"]).type != self.card.kind:
                return func(*args, **kwargs)
            result = func(*args, **kwargs | {"device": "cpu"})
            return self._mark(result.clone() if name in ("as_tensor", "asarray") else result)
        if not uses_card:
            return func(*args, **kwargs)
        self._check(name, args, kwargs, tensors)
        self._count(name, tensors)
        if name in WIDENED and torch.is_autocast_enabled("cpu") and "dtype" not in kwargs:
            args = [_widened(value) for value in args]
            kwargs = {key: _widened(value) for key, value in kwargs.items()}
        result = func(*args, **kwargs)
        if name in PACKING:
            return self._mark(result[0]), result[1]
        return self._mark(result)

    def _mark(self, result):
        for tensor in _tensors(result):
            if self.card.kind == "mps" and tensor.dtype == torch.float64:
                raise TypeError("the MPS framework doesn't support float64")
            _storage(tensor).is_on_card = True
        return result

    def _check(self, name, args, kwargs, tensors):
        if name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError(f"can't convert {self.card.kind}:0 device type tensor to numpy")
        if name == "grid_sample" and len(tensors[0]) > CUDNN_MAX_GRIDS:
            raise RuntimeError(f"cuDNN takes no grid_sample of {len(tensors[0])} pictures")
        if name in PACKING and _is_on_card(args[1]):
            raise RuntimeError("'lengths' argument should be a 1D CPU int64 tensor")
        if name in ("__getitem__", "__setitem__") and _is_on_card(args[0]):  # indices may be on the CPU
            tensors = _tensors(args[2:])
        lengths = args[1] if name in TAKES_LENGTHS else None
        for tensor in tensors:
            if tensor.ndim and tensor is not lengths and not _is_on_card(tensor):
                raise RuntimeError(f"Expected all tensors to be on the same device, in {name}: {tuple(tensor.shape)}")

    def _count(self, name, tensors):
        is_masked = name == "__getitem__" and any(index.dtype == torch.bool for index in tensors[1:])
        if name in WAITS or is_masked:
            self.card.waits[name] += 1

    def _move(self, name, func, args, kwargs):
        source, *rest = args
        was_on_card = _is_on_card(source)
        goes_to_card = {"cpu": False, "cuda": True}.get(name, was_on_card)
        dtype = source.dtype
        for value in (*rest, *kwargs.values()):
            if isinstance(value, torch.Tensor):
                dtype = value.dtype
                goes_to_card = _is_on_card(value)
            elif isinstance(value, torch.dtype):
                dtype = value
            elif isinstance(value, str | torch.device):
                if torch.device(value).type == "meta":
                    return func(*args, **kwargs)
                goes_to_card = torch.device(value).type == self.card.kind
        self.card.waits["to cpu"] += was_on_card and not goes_to_card
        result = source.to(dtype, copy=goes_to_card != was_on_card or kwargs.get("copy", False))
        return self._mark(result) if goes_to_card else result


@contextlib.contextmanager
def pretend_gpu(kind="cuda", has_bfloat16=True, memory=24 << 30):
    """Gives the Card, which every thread of this process sees. `kind` is "cuda" or "mps".

    The card's autocast is played by the CPU's, and by WIDENED.
    """
    card = Card(kind, has_bfloat16, memory)
    run_thread = threading.Thread.run
    init_autocast = torch.autocast.__init__
    init_scaler = torch.amp.GradScaler.__init__

    def run_on_card(thread):
        with _OnCard(card):
            run_thread(thread)

    patches = {
        "threading.Thread.run": run_on_card,
        "torch.autocast.__init__": lambda self, device_type, *rest, **named: init_autocast(self, "cpu", *rest, **named),
        "torch.amp.GradScaler.__init__": lambda self, *_, **__: init_scaler(self, "cpu", enabled=False),
        "torch.nn.RNNBase.flatten_parameters": lambda self: None,
        "torch.cuda.is_bf16_supported": lambda including_emulation=True: has_bfloat16 or including_emulation,
        "torch.cuda.get_rng_state": torch.get_rng_state,
        "torch.cuda.set_rng_state": lambda state: None,
        "torch.cuda.is_current_stream_capturing": lambda: False,
        "torch.cuda.mem_get_info": lambda *_: (card.memory, card.memory),
        "torch.Event": mock.Mock(),  # nothing is ever waited for
        "torch.mps.recommended_max_memory": lambda: card.memory,
        "torch.mps.current_allocated_memory": lambda: 0,
        "torch.cuda.memory_reserved": lambda *_: 0,
        "torch.cuda.memory_allocated": lambda *_: 0,
        "featurize.engines.devices._has_driver": lambda: kind == "cuda",
        "featurize.engines.devices._is_apple_silicon": lambda: kind == "mps",
        "featurize.engines.devices._try_card": lambda _: Gpu("a pretend card", None, card.memory),
        "featurize.engines.devices._apple_gpu": lambda: Gpu("a pretend Apple GPU", None, card.memory, speedup=5),
    }
    with contextlib.ExitStack() as stack:
        for target, value in patches.items():
            stack.enter_context(mock.patch(target, value))
        # oneDNN's LSTM has no float16 on most processors.
        stack.callback(setattr, torch.backends.mkldnn, "enabled", torch.backends.mkldnn.enabled)
        torch.backends.mkldnn.enabled = False
        stack.enter_context(_OnCard(card))
        yield card
