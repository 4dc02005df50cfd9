"""Finish turning a dynamically quantized layer back into a plain one, which the hybrid kernel quantizes by itself.

The lowering gives such a layer's integer sums as its float product over the operand's run-time scale `s`:

    (x @ w) / s * (s * weight_scales)    ->    (x @ w) * weight_scales
"""

from __future__ import annotations

import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._passes.matching import producer_of, with_constant

_INTEGER_PRODUCTS = ("ConvInteger", "DynamicQuantizeMatMul", "MatMulInteger", "MatMulIntegerToFloat")


def cancel_dynamic_scales(graph: ir.Graph) -> None:
    for node in (node for inner in _graph.all_graphs(graph) for node in inner if node.op_type == "Mul"):
        for position in (0, 1):
            sums, factor = producer_of(node.inputs[position], "Div"), _graph.required(node, 1 - position)
            if sums is None or sums.doc_string not in _INTEGER_PRODUCTS or _graph.shape_of(sums.inputs[1]):
                continue
            product = producer_of(factor, "Mul")
            found = product and with_constant(product)
            if found and found[0] is sums.inputs[1]:
                node.replace_input_with(position, sums.inputs[0])
                node.replace_input_with(1 - position, _graph.constant(found[1]))
