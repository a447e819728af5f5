"""The processor that kernels are compiled for, and LLVM as their compiler."""

import ctypes
import dataclasses
import functools
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

# Every kernel takes an array of pointers and a count.
Kernel = Callable[[Any, int], None]
KERNEL_TYPE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
NEON_LANES = 4
NARROW_BLOCK_ROWS = 8  # each row takes a register for its address
BEYOND_AVX2 = ("avx512", "avx10", "avxvnni", "amx", "evex")
L2_SIZE_FILE = Path("/sys/devices/system/cpu/cpu0/cache/index2/size")  # as in "1024K"
USUAL_L2_BYTES = 512 * 1024


def _l2_bytes() -> int:
    try:
        return 1024 * int(L2_SIZE_FILE.read_text().strip().removesuffix("K"))
    except (OSError, ValueError):
        return USUAL_L2_BYTES


@dataclass(frozen=True)
class Target:
    """A processor, with LLVM's name for it and list of its features, and the block that fills its registers."""

    cpu: str
    features: str
    lanes: int  # float32 values in a vector register
    rows: int  # a product is built in blocks of `rows` by `vectors` registers
    vectors: int
    l2_bytes: int = field(default_factory=_l2_bytes)  # a core's second-level cache

    @classmethod
    @functools.cache
    def host(cls) -> "Target":
        """This machine's processor. Like PyTorch, it keeps to AVX2 where ATEN_CPU_CAPABILITY says "avx2"."""
        cpu = llvm.get_host_cpu_name()
        available = llvm.get_host_cpu_features()
        if os.environ.get("ATEN_CPU_CAPABILITY") == "avx2":
            available.update({name: False for name in available if name.startswith(BEYOND_AVX2)})
        features = available.flatten()
        if "+avx512f" in features:
            return cls(cpu, features, lanes=16, rows=6, vectors=4)
        if llvm.get_process_triple().startswith(("aarch64", "arm64")):
            return cls(cpu, features, lanes=NEON_LANES, rows=6, vectors=4)
        return cls(cpu, features, lanes=8, rows=6, vectors=2)

    @property
    def columns(self) -> int:
        """The width of a block, in values."""
        return self.lanes * self.vectors

    def padded_width(self, channels: int) -> int:
        """The fewest channels, of so many or more, that fill whole blocks. A block of one vector is slow."""
        vectors = math.ceil(channels / self.lanes)
        while vectors > 1 and not any(vectors % block == 0 for block in range(2, self.vectors + 1)):
            vectors += 1
        return vectors * self.lanes

    def for_width(self, channels: int) -> "Target":
        """The same processor, with the widest block that divides a padded width. A narrower one has more rows."""
        vectors = max(block for block in range(1, self.vectors + 1) if channels % (block * self.lanes) == 0)
        return self if vectors == self.vectors else dataclasses.replace(self, vectors=vectors, rows=NARROW_BLOCK_ROWS)

    @property
    def usable(self) -> bool:
        """Without fused multiply-add in vectors, PyTorch's own kernels are the better choice."""
        return self._has("fma") or self.lanes == NEON_LANES

    def _has(self, *any_of: str) -> bool:
        return any(f"+{feature}" in self.features.split(",") for feature in any_of)

    @property
    def has_int16_products(self) -> bool:
        """They are up to twice as fast as those of float32, and read half as much memory."""
        return self._has("avx512bw") if self._has("avx512f") else self._has("avx2")

    @property
    def has_vnni(self) -> bool:
        """One instruction then multiplies and adds 16-bit or 8-bit integers."""
        return self._has("avx512vnni", "avxvnni")

    @property
    def has_bfloat16(self) -> bool:
        """Whether PyTorch's bfloat16 runs in hardware."""
        return self._has("avx512bf16", "amx-bf16")

    def _machine(self) -> Any:
        features = self.features
        if self.has_vnni:
            # Otherwise LLVM trades VNNI's one instruction for two with less latency, which our loops hide anyway.
            features += ",+fast-dpwssd"
        target = llvm.Target.from_triple(llvm.get_process_triple())
        return target.create_target_machine(cpu=self.cpu, features=features, opt=2, jit=True)

    def compile(self, module: ir.Module) -> bytes:
        """The module's machine code, as an object file."""
        machine = self._machine()
        parsed = llvm.parse_assembly(str(module))
        parsed.triple = machine.triple
        parsed.data_layout = str(machine.target_data)
        parsed.verify()
        # The kernels are written as they should run. They need only their variables moved into registers.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(parsed, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1)))
        return bytes(machine.emit_object(parsed))

    def link(self, code: bytes) -> Callable[[str], Kernel]:
        """Load an object file, and return a function that finds its kernels by name."""
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), self._machine())
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()

        def find_kernel(name: str) -> Kernel:
            function: Any = KERNEL_TYPE(engine.get_function_address(name))
            function.engine = engine  # the code lives as long as its engine
            return function

        return find_kernel


def call(kernel: Kernel, count: int, *arrays: np.ndarray) -> None:
    """Run a kernel on these contiguous arrays. Other threads run meanwhile."""
    addresses = [array.ctypes.data for array in arrays]
    kernel((ctypes.c_void_p * len(arrays))(*addresses), count)
