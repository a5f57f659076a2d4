"""Puts the AVX2 kernel in the place of an OpenVINO graph's linear layers."""

from typing import Any

import openvino as ov
from openvino import opset13 as ops

from flyrank.core.models import int8_avx2


class PackedLinear(ov.Op):
    """Inputs: values, packed weights, whether GELU follows, and how many threads to use."""

    def __init__(self, inputs: Any = None) -> None:
        super().__init__(self, inputs)

    def validate_and_infer_types(self) -> None:
        *leading, _ = self.get_input_partial_shape(0)
        outputs = ov.Dimension(self.get_input_shape(1)[0] * int8_avx2.PANEL)
        self.set_output_type(0, ov.Type.f32, ov.PartialShape([*leading, outputs]))

    def clone_with_new_inputs(self, inputs: Any) -> "PackedLinear":
        return PackedLinear(inputs)

    def visit_attributes(self, _: Any) -> bool:
        return True

    def has_evaluate(self) -> bool:
        return True

    def evaluate(self, outputs: Any, inputs: Any) -> bool:
        values, packed, gelu, threads = (tensor.data for tensor in inputs)
        rows = values.reshape(-1, values.shape[-1])
        operands = rows, packed, bool(gelu[0]), outputs[0].data.reshape(len(rows), -1)
        if threads[0] > 1:
            int8_avx2.parallel_linear(*operands, int(threads[0]))
        else:
            int8_avx2.linear(*operands)
        return True


def pack_linear_layers(model: Any) -> None:
    """Rewrite a graph in place. It gains a last input, the number of threads."""
    threads = ops.parameter([1], ov.Type.i32)
    for product in model.get_ordered_ops():
        if product.get_type_name() != "MatMul" or not product.get_attributes()["transpose_b"]:
            continue
        weights = _constant_operand(product)
        last = _only_consumer(product, "Add")
        bias = None if last is None else _constant_operand(last)
        if weights is None or bias is None or not int8_avx2.fits(*weights.shape[-2:]):
            continue
        gelu = _only_consumer(last, "Gelu")
        fused = gelu is not None and gelu.get_attributes()["approximation_mode"] == "TANH"
        packed = int8_avx2.pack(weights.reshape(weights.shape[-2:]), bias.ravel())
        settings = [ops.constant(packed), ops.constant([int(fused)], ov.Type.i32), threads]
        layer = PackedLinear([product.input_value(0), *(node.output(0) for node in settings)])
        (gelu if fused else last).output(0).replace(layer.output(0))
    model.add_parameters([threads])


def _constant_operand(node: Any) -> Any:
    source = node.input_value(1).get_node()
    return source.data if source.get_type_name() == "Constant" else None


def _only_consumer(node: Any, kind: str) -> Any:
    consumers = [target.get_node() for target in node.output(0).get_target_inputs()]
    return consumers[0] if [each.get_type_name() for each in consumers] == [kind] else None
