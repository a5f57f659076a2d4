"""Checks a VNNI form of the int8 layer on a CPU that may lack it: `vnni.py FEATURE CPU`.

Prints how often the instruction comes up when compiled for that CPU, and then the layer's error
here, with the instruction spelled out as Intel's manual defines it.
"""

import re
import sys

import numpy as np
from llvmlite import binding, ir
from numba import njit

from flyrank.core import simd
from flyrank.core.runtime import device

feature, cpu = sys.argv[1:]
device.cpu_has = lambda name: name == feature
real_call, calls = simd.Simd.call, []


def call(self, name, result, *operands):
    if "vpdpbusd" not in name:
        return real_call(self, name, result, *operands)
    calls.append((name, result, [operand.type for operand in operands]))
    total, unsigned, signed = operands
    wide = ir.VectorType(simd.I32, 4 * result.count)
    products = self.builder.mul(
        self.builder.zext(self.view(unsigned, simd.I8), wide),
        self.builder.sext(self.view(signed, simd.I8), wide),
    )
    for place in range(4):
        lanes = list(range(place, wide.count, 4))
        total = self.builder.add(total, self.pick(products, products, lanes))
    return total


def assembly():
    module = ir.Module()
    for number, (name, result, kinds) in enumerate(calls):
        function = ir.Function(module, ir.FunctionType(result, kinds), f"call{number}")
        builder = ir.IRBuilder(function.append_basic_block())
        builder.ret(real_call(simd.Simd(builder), name, result, *function.args))
    parsed = binding.parse_assembly(str(module))
    parsed.verify()
    return binding.Target.from_default_triple().create_target_machine(cpu).emit_assembly(parsed)


def error():
    from flyrank.core.models.native import dense

    values, weights = np.random.default_rng(0).standard_normal((2, 48, 384), np.float32)
    values[:16], out = weights[:16], np.empty((45, 48), np.float32)
    unchanged = np.array([[1], [0]], np.float32).repeat(384, axis=1)
    layer = dense.Dense(dense.pack(weights, values[0, :48]), unchanged, np.empty(0, np.float32))
    njit(dense.multiply.py_func)(values[:45], layer, dense.STORE, out, 1)
    exact = values[:45] @ weights.T + values[0, :48]
    return np.linalg.norm(out - exact) / np.linalg.norm(exact)


simd.Simd.call = call
found = error()
print(len(re.findall(r"vpdpbusd\s+%[yz]mm", assembly())), found)
