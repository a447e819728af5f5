"""A thin layer over LLVM's builder, so that a kernel reads as loops over vectors of float32."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

INDEX, INT32, INT16, FLOAT = ir.IntType(64), ir.IntType(32), ir.IntType(16), ir.FloatType()
POINTER = ir.PointerType()
Value = Any


class Emitter:
    """Writes one kernel, `void name(float **arrays, int64 count)`. Offsets count 4-byte elements."""

    def __init__(self, module: ir.Module, name: str, arrays: int, lanes: int) -> None:
        self.module, self.lanes, self.vector = module, lanes, ir.VectorType(FLOAT, lanes)
        self.function = ir.Function(module, ir.FunctionType(ir.VoidType(), [POINTER, INDEX]), name)
        self.function.attributes.add("nounwind")
        self.b = ir.IRBuilder(self.function.append_basic_block())
        table, self.count = self.function.args
        self.arrays = [
            self.b.load(self.b.gep(table, [INDEX(index)], source_etype=POINTER), typ=POINTER) for index in range(arrays)
        ]

    def finish(self) -> None:
        self.b.ret_void()

    # Integers and pointers

    @staticmethod
    def index(value: Value) -> Value:
        return INDEX(value) if isinstance(value, int) else value

    def linear(self, value: Value, times: int = 1, plus: Value = 0) -> Value:
        return self.b.add(self.b.mul(self.index(value), INDEX(times)), self.index(plus))

    def least(self, a: Value, b: Value) -> Value:
        a, b = self.index(a), self.index(b)
        return self.b.select(self.b.icmp_signed("<", a, b), a, b)

    def divide(self, value: Value, by: int) -> tuple[Value, Value]:
        return self.b.udiv(value, INDEX(by)), self.b.urem(value, INDEX(by))

    def at(self, pointer: Value, offset: Value, times: int = 1) -> Value:
        offset = offset * times if isinstance(offset, int) else self.linear(offset, times)
        return self.b.gep(pointer, [self.index(offset)], source_etype=FLOAT)

    def look_up(self, table: Value, entry: Value, base: Value, outside: Value) -> Value:
        """`base` plus the table's entry, or `outside` for a negative entry."""
        offset = self.b.sext(self.b.load(self.at(table, entry), typ=INT32), INDEX)
        return self.b.select(self.b.icmp_signed("<", offset, INDEX(0)), outside, self.at(base, offset))

    @contextmanager
    def loop(self, start: Value, stop: Value, step: int = 1) -> Iterator[Value]:
        """Runs at least once."""
        before, body = self.b.block, self.function.append_basic_block()
        self.b.branch(body)
        self.b.position_at_end(body)
        counter = self.b.phi(INDEX)
        counter.add_incoming(self.index(start), before)
        yield counter
        following, after = self.b.add(counter, INDEX(step)), self.function.append_basic_block()
        counter.add_incoming(following, self.b.block)
        self.b.cbranch(self.b.icmp_signed("<", following, self.index(stop)), body, after)
        self.b.position_at_end(after)

    # Vectors

    def constant(self, value: float) -> Value:
        return ir.Constant(self.vector, [FLOAT(value)] * self.lanes)

    def variable(self, value: Value) -> Value:
        with self.b.goto_entry_block():
            slot = self.b.alloca(self.vector)
        self.b.store(value, slot)
        return slot

    def load(self, pointer: Value, offset: Value = 0) -> Value:
        return self.b.load(self.at(pointer, offset), typ=self.vector, align=4)

    def store(self, value: Value, pointer: Value, offset: Value = 0) -> None:
        self.b.store(value, self.at(pointer, offset), align=4)

    def broadcast(self, pointer: Value, offset: int) -> Value:
        return self.spread(self.b.load(self.at(pointer, offset), typ=FLOAT))

    def spread(self, scalar: Value) -> Value:
        first = self.b.insert_element(self.vector(ir.Undefined), scalar, INT32(0))
        return self.b.shuffle_vector(first, first, ir.VectorType(INT32, self.lanes)([0] * self.lanes))

    def _intrinsic(self, name: str, result: Any, *arguments: Value) -> Value:
        if name not in self.module.globals:
            ir.Function(self.module, ir.FunctionType(result, [argument.type for argument in arguments]), name)
        return self.b.call(self.module.globals[name], arguments)

    def fma(self, a: Value, b: Value, c: Value) -> Value:
        return self._intrinsic(f"llvm.fmuladd.v{self.lanes}f32", self.vector, a, b, c)

    def greatest(self, a: Value, b: Value) -> Value:
        """Gives `b` where it is NaN, so that a ReLU hides no fault."""
        return self.b.select(self.b.fcmp_ordered(">", a, b), a, b)

    def root_of_sum(self, vectors: list[Value], times: float) -> Value:
        """A scalar."""
        total = functools.reduce(self.b.fadd, vectors)
        while (half := total.type.count // 2) > 0:
            halves = (ir.VectorType(INT32, half)(list(range(at, at + half))) for at in (0, half))
            total = self.b.fadd(*(self.b.shuffle_vector(total, total, lanes) for lanes in halves))
        return self.b.fmul(
            self._intrinsic("llvm.sqrt.f32", FLOAT, self.b.extract_element(total, INT32(0))), FLOAT(times)
        )

    def prefetch(self, pointer: Value, offset: Value = 0) -> None:
        self._intrinsic("llvm.prefetch.p0", ir.VoidType(), self.at(pointer, offset), INT32(0), INT32(2), INT32(1))

    # Whole numbers, which travel in the same vectors

    def to_int16(self, value: Value, scale: Value) -> Value:
        """Half a vector. Adding 1.5 * 2**23 leaves the nearest whole number in a float's low bits."""
        bits = self.b.bitcast(self.fma(value, scale, self.constant(1.5 * 2**23)), ir.VectorType(INT32, self.lanes))
        return self.b.trunc(bits, ir.VectorType(INT16, self.lanes))

    def from_int32(self, value: Value) -> Value:
        return self.b.sitofp(self.b.bitcast(value, ir.VectorType(INT32, self.lanes)), self.vector)

    def add_pair_products(self, a: Value, b: Value, total: Value) -> Value:
        """In each lane, two int16 products added to an int32. With VNNI this is one instruction. x86 alone."""
        name = {8: "llvm.x86.avx2.pmadd.wd", 16: "llvm.x86.avx512.pmaddw.d.512"}[self.lanes]
        whole, pairs = ir.VectorType(INT32, self.lanes), ir.VectorType(INT16, 2 * self.lanes)
        products = self._intrinsic(name, whole, self.b.bitcast(a, pairs), self.b.bitcast(b, pairs))
        return self.b.bitcast(self.b.add(self.b.bitcast(total, whole), products), self.vector)
