"""Vector instructions for Numba kernels, where LLVM would not find them by itself."""

import os
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.extending import intrinsic

I8, I16, I32, F32 = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.FloatType()
CACHE_LINE = 64

# A query moves from process to process, so threads that spin on when done would slow the next one.
# Under a millisecond of spinning still keeps each on a core of its own between a model's layers.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("GOMP_SPINCOUNT", "30000")
# Left to itself, Numba borrows OpenVINO's copy of TBB, and the pair deadlock at exit.
config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]


class Simd:
    """Builds the body of an intrinsic whose arguments come in pairs: an array, then an offset.

    `pointers` holds where each pair points. Every offset counts its array's own elements.
    """

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.builder = builder
        self.pointers = [
            self.at(context.make_array(kind)(context, builder, array).data, offset)
            for kind, array, offset in zip(
                signature.args[::2], arguments[::2], arguments[1::2], strict=False
            )
        ]

    def at(self, pointer: Any, offset: Any, stride: int = 1) -> Any:
        index = I32(offset) if isinstance(offset, int) else offset
        return self.builder.gep(pointer, [self.builder.mul(index, index.type(stride))])

    def load(self, pointer: Any, offset: int, element: Any, lanes: int) -> Any:
        kind = ir.VectorType(element, lanes)
        typed = self.builder.bitcast(self.at(pointer, offset), kind.as_pointer())
        return self.builder.load(typed, align=1, typ=kind)

    def store(self, value: Any, pointer: Any, offset: int) -> None:
        typed = self.builder.bitcast(self.at(pointer, offset), value.type.as_pointer())
        self.builder.store(value, typed, align=1)

    def pick(self, first: Any, second: Any, lanes: list[int]) -> Any:
        """The given lanes of two vectors laid end to end."""
        return self.builder.shuffle_vector(first, second, ir.VectorType(I32, len(lanes))(lanes))

    def repeat(self, vector: Any, times: int) -> Any:
        return self.pick(vector, vector, list(range(vector.type.count)) * times)

    def spread(self, scalar: Any, lanes: int) -> Any:
        single = self.builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, I32(0))
        return self.repeat(single, lanes)

    def view(self, vector: Any, element: Any) -> Any:
        bits = vector.type.count * vector.type.element.width
        return self.builder.bitcast(vector, ir.VectorType(element, bits // element.width))

    def call(self, name: str, result: Any, *operands: Any) -> Any:
        kind = ir.FunctionType(result, [operand.type for operand in operands])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, operands)

    def prefetch(self, pointer: Any) -> None:
        address = self.builder.bitcast(pointer, I8.as_pointer())
        for_reading, into_level_2, as_data = I32(0), I32(2), I32(1)
        self.call("llvm.prefetch.p0", ir.VoidType(), address, for_reading, into_level_2, as_data)


def filled(like: Any, value: float) -> Any:
    return like.type([value] * like.type.count)


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start loading a cache line. An offset past the array's end is harmless."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        simd = Simd(context, builder, signature, arguments)
        simd.prefetch(simd.pointers[0])

    return types.void(array, offset), build
