"""The processor that kernels are compiled for, and LLVM as their compiler."""

import ctypes
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

# Every kernel takes an array of pointers and a count.
Kernel = Callable[[Any, int], None]


@dataclass(frozen=True)
class Target:
    cpu: str
    features: str
    lanes: int  # float32 values in a vector register
    rows: int  # a product is built in blocks of `rows` by `vectors` registers
    vectors: int

    @classmethod
    @functools.cache
    def host(cls) -> "Target":
        features = llvm.get_host_cpu_features().flatten()
        if "+avx512f" in features:
            block = (16, 6, 4)
        elif llvm.get_process_triple().startswith(("aarch64", "arm64")):
            block = (4, 6, 4)
        else:
            block = (8, 6, 2)
        return cls(llvm.get_host_cpu_name(), features, *block)

    @property
    def columns(self) -> int:
        return self.lanes * self.vectors

    @property
    def usable(self) -> bool:
        """Without fused multiply-add in vectors, PyTorch's own kernels are the better choice."""
        return self._has("fma") or self.lanes == 4

    def _has(self, *any_of: str) -> bool:
        return any(f"+{feature}" in self.features.split(",") for feature in any_of)

    @property
    def has_vnni(self) -> bool:
        """Products of 16-bit integers are then twice as fast as those of float32."""
        return self._has("avx512vnni", "avxvnni")

    @property
    def has_bfloat16(self) -> bool:
        return self._has("avx512bf16", "amx-bf16")

    @property
    def has_tiles(self) -> bool:
        """Intel's AMX, which PyTorch uses for bfloat16 and our kernels do not."""
        return self._has("amx-bf16")

    def _machine(self) -> Any:
        # Without this hint LLVM trades VNNI's one instruction for two with less latency, which our loops hide anyway.
        features = self.features + ",+fast-dpwssd" * self.has_vnni
        target = llvm.Target.from_triple(llvm.get_process_triple())
        return target.create_target_machine(cpu=self.cpu, features=features, opt=2, jit=True)

    def compile(self, module: ir.Module) -> bytes:
        machine, parsed = self._machine(), llvm.parse_assembly(str(module))
        parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
        parsed.verify()
        # The kernels are written as they should run. They need only their variables moved into registers.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(parsed, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1)))
        return bytes(machine.emit_object(parsed))

    def link(self, code: bytes) -> Callable[[str], Kernel]:
        """Load compiled code, and give the means to look up its kernels."""
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), self._machine())
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()

        def kernel(name: str) -> Kernel:
            function: Any = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(engine.get_function_address(name))
            function.engine = engine  # the code lives as long as its engine
            return function

        return kernel


def call(kernel: Kernel, count: int, *arrays: Any) -> None:
    kernel((ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays)), count)
