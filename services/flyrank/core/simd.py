"""Vector instructions for Numba kernels, where LLVM would not find them by itself."""

import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from flyrank.core import numba_setup  # noqa: F401
from flyrank.core.runtime.device import cpu_has

I8, I16, I32, I64, F32 = *map(ir.IntType, (8, 16, 32, 64)), ir.FloatType()
CACHE_LINE = 64

# For kernels that allocate nothing. They skip Numba's reference counts, which are atomic.
inner = njit(nogil=True, error_model="numpy", _nrt=False)


class Simd:
    """LLVM's builder, and what kernels keep asking of it. Offsets count a pointer's elements."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def at(self, pointer: Any, offset: Any, stride: int = 1) -> Any:
        index = I64(offset) if isinstance(offset, int) else offset
        return self.builder.gep(pointer, [self.builder.mul(index, index.type(stride))])

    def load(self, pointer: Any, offset: Any, element: Any, lanes: int) -> Any:
        kind = ir.VectorType(element, lanes)
        typed = self.builder.bitcast(self.at(pointer, offset), kind.as_pointer())
        return self.builder.load(typed, align=1, typ=kind)

    def load_halves(self, pointer: Any, offset: Any, lanes: int) -> Any:
        """Finite float16 values as float32. Numba has no such type, so they lie in integers."""
        builder, reals = self.builder, ir.VectorType(F32, lanes)
        if cpu_has("f16c") or platform.machine() in ("arm64", "aarch64"):
            return builder.fpext(self.load(pointer, offset, ir.HalfType(), lanes), reals)
        bits = builder.sext(self.load(pointer, offset, I16, lanes), ir.VectorType(I32, lanes))
        bits = builder.and_(builder.shl(bits, filled(bits, 13)), filled(bits, -0x70002000))
        tiny = builder.bitcast(bits, reals)
        return builder.fmul(tiny, filled(tiny, 2.0**112))  # the gap between the exponent biases

    def store(self, value: Any, pointer: Any, offset: Any) -> None:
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
        bits = vector.type.count * _bits(vector.type.element)
        return self.builder.bitcast(vector, ir.VectorType(element, bits // _bits(element)))

    def fold(self, vector: Any, combine: Callable[[Any, Any], Any], lanes: int) -> Any:
        """Combine a vector's halves until it has `lanes` lanes."""
        while (count := vector.type.count) > lanes:
            low = self.pick(vector, vector, list(range(count // 2)))
            vector = combine(low, self.pick(vector, vector, list(range(count // 2, count))))
        return vector

    def reduce(self, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
        return self.builder.extract_element(self.fold(vector, combine, 1), I32(0))

    def larger(self, first: Any, second: Any) -> Any:
        return self.builder.select(self.builder.fcmp_ordered(">", first, second), first, second)

    def multiply_add(self, first: Any, second: Any, term: Any) -> Any:
        return self.call(f"llvm.fmuladd.v{term.type.count}f32", term.type, first, second, term)

    def power_of_two(self, exponents: Any) -> Any:
        """Right to 1 part in 10,000, for exponents up to 127. Those below -100 count as that."""
        builder = self.builder
        exponents = self.larger(exponents, filled(exponents, -100))
        nearest = self.call(f"llvm.rint.v{exponents.type.count}f32", exponents.type, exponents)
        rest, power = builder.fsub(exponents, nearest), None
        for coefficient in (0.05517167, 0.24261113, 0.69326099, 0.99992807):
            term = filled(rest, coefficient)
            power = term if power is None else self.multiply_add(power, rest, term)
        whole = builder.fptosi(nearest, ir.VectorType(I32, nearest.type.count))
        scaled = builder.add(self.view(power, I32), builder.shl(whole, filled(whole, 23)))
        return self.view(scaled, F32)

    def variable(self, value: Any) -> Any:
        return cgutils.alloca_once_value(self.builder, value)

    def update(self, variable: Any, change: Callable[..., Any], *operands: Any) -> None:
        """`variable = change(*operands, variable)`."""
        self.builder.store(change(*operands, self.builder.load(variable)), variable)

    @contextmanager
    def loop(self, count: Any) -> Iterator[Any]:
        with cgutils.for_range(self.builder, I64(count) if isinstance(count, int) else count) as it:
            yield it.index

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


def zeros(element: Any, lanes: int) -> Any:
    return ir.VectorType(element, lanes)(None)


def _bits(element: Any) -> int:
    return 32 if element == F32 else int(element.width)


def vectorised(returns: Any = types.void) -> Callable[[Callable[..., Any]], Any]:
    """Make `body(simd, ...)`, which builds instructions, into a function that kernels can call.

    A kernel passes each array with an offset behind it, and `body` gets the two as one pointer.
    """

    def decorate(body: Callable[..., Any]) -> Any:
        def declare(_: Any, *kinds: Any) -> Any:
            def build(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
                simd, operands = Simd(builder), []
                given = zip(kinds, cgutils.unpack_tuple(builder, packed[0]), strict=True)
                for kind, value in given:
                    if isinstance(kind, types.Array):
                        start = context.make_array(kind)(context, builder, value).data
                        operands.append(simd.at(start, next(given)[1]))
                    else:
                        operands.append(value)
                return body(simd, *operands)

            return returns(types.StarArgTuple.from_types(kinds)), build

        declare.__name__ = body.__name__
        return intrinsic(declare)

    return decorate


@vectorised()
def prefetch(simd: Simd, pointer: Any) -> None:
    """Start loading a cache line. An offset past the array's end is harmless."""
    simd.prefetch(pointer)


@vectorised(types.int64)
def unsigned_at(simd: Simd, pointer: Any, size: Any) -> Any:
    """The integer in `size` bytes. Four must be readable."""
    builder = simd.builder
    word = builder.zext(builder.extract_element(simd.load(pointer, 0, I32, 1), I32(0)), I64)
    return builder.and_(word, builder.sub(builder.shl(I64(1), builder.mul(size, I64(8))), I64(1)))
