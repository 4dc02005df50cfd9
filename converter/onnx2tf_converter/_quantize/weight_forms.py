"""Write a node with smaller weights, and with float operands and results."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._core import I8
from onnx2tf_converter._errors import ConversionError
from onnx2tf_converter._graph import Array, attr, const_of, shape_of
from onnx2tf_converter._quantize import nodes
from onnx2tf_converter._quantize.rewriting import Rewriter
from onnx2tf_converter._quantize.weights import BLOCK_SIZE, Rounded, Rounding, memory_key
from onnx2tf_converter._tflite.quantization import (
    BlockQuantization,
    ChannelQuantization,
    Quantization,
    quantized_constant,
)

_FLOAT16_MAX = float(np.finfo(np.float16).max)
_FLOAT16_TINY = float(np.finfo(np.float16).tiny)
_MEASURED_ROWS = 64
# A smaller operand of a product is more likely a table of coefficients than a weight.
_MIN_MATRIX_ELEMENTS = 1024


def weight_position(node: ir.Node) -> int | None:
    """Which operand is a stored weight, if one is."""
    if nodes.table_of(node) is not None:
        return 0
    if node.op_type not in nodes.PRODUCTS:
        return None
    first, second = map(const_of, node.inputs[:2])
    if (first is None) == (second is None):
        return None
    if node.op_type in nodes.LAYERS:
        return 1 if second is not None and second.size else None
    position, matrix = (0, first) if second is None else (1, second)
    return position if matrix is not None and matrix.size >= _MIN_MATRIX_ELEMENTS else None


def stored_weights(node: ir.Node) -> Array:
    position = weight_position(node)
    assert position is not None
    weights = const_of(node.inputs[position])
    assert weights is not None
    return weights


@dataclass(frozen=True)
class WeightForms:
    mode: str
    rounding: Rounding
    tables: Collection[Hashable]
    """The memory of the embedding tables. A layer that shares one shares its integers too."""

    def write(self, out: Rewriter, node: ir.Node) -> None:
        weights = stored_weights(node)
        if self.mode == "float16":
            self._widened(out, node, _graph.constant(self._halved(node, weights)))
        elif node.op_type == "Gather":
            self._lookup(out, node, weights)
        elif node.op_type == "Dense" and self._suits_int4(weights):
            self._dense_in_blocks(out, node, self.rounding.to_int4(weights))
        elif node.op_type == "Dense":
            self._dense(out, node, self.rounding.to_int8(weights, 0))
        else:
            axis = _channel_axis(node, weights)
            levels, scales = self.rounding.to_int8(weights, axis)
            stored = quantized_constant(levels, ChannelQuantization(scales.reshape(-1), axis))
            # XNNPACK has hybrid kernels for no other convolution, but unpacks their weights ahead of time.
            if node.op_type == "Conv" and weights.ndim == 4 and attr(node, "group") == 1:
                self._hybrid(out, node, stored)
            else:
                self._widened(out, node, stored)

    def _halved(self, node: ir.Node, weights: Array) -> Array:
        halved = self.rounding.to_float16(weights)
        if max(weights.max(), -weights.min()) > _FLOAT16_MAX and np.isinf(halved).sum() > np.isinf(weights).sum():
            raise ConversionError(
                f"its weights have values beyond float16's largest, {_FLOAT16_MAX:g}",
                hint="Name it in keep_float, or use dynamic_int8.",
                node=node.name,
                op_type=node.doc_string,
            )
        return halved

    def _suits_int4(self, weights: Array) -> bool:
        if self.mode != "dynamic_int4" or memory_key(weights) in self.tables:
            return False
        # The scales of the blocks are float16.
        usual = np.abs(weights[:: len(weights) // _MEASURED_ROWS or 1]).mean()
        fits = usual > 2 * _FLOAT16_TINY and max(weights.max(), -weights.min()) < _FLOAT16_MAX
        return weights.shape[1] % BLOCK_SIZE == 0 and bool(fits)

    def _with_weights(self, out: Rewriter, node: ir.Node, weights: ir.Value) -> None:
        position = weight_position(node)
        out.copy(node, [weights if at == position else x and out.real(x) for at, x in enumerate(node.inputs)])

    def _hybrid(self, out: Rewriter, node: ir.Node, stored: ir.Value) -> None:
        """The kernel quantizes its operand as it runs."""
        self._with_weights(out, node, stored)

    def _widened(self, out: Rewriter, node: ir.Node, stored: ir.Value) -> None:
        """The kernel computes in float."""
        self._with_weights(out, node, out.shared(id(const_of(stored)), lambda: out.dequantize(stored)))

    def _dense(self, out: Rewriter, node: ir.Node, weights: Rounded) -> None:
        """The scales by channel go in a MUL of their own.

        Given them itself, FULLY_CONNECTED is silently wrong before TensorFlow 2.16, and the operator version that says
        so is one that 2.16 refuses.
        """
        stored, factors = _with_one_scale(weights)
        if factors is None:
            self._hybrid(out, node, stored)
            return
        (value,), bias, activation = node.outputs, _graph.operand(node, 2), attr(node, "activation")
        shape = shape_of(value)
        made = out.add("Dense", [out.real(_graph.required(node)), stored], shape)
        by_channel = _graph.constant(factors.reshape(-1))
        made = out.add("Mul", [made, by_channel], shape, activation=activation if bias is None else None)
        if bias is not None:
            made = out.add("Add", [made, out.real(bias)], shape, activation=activation)
        out.bind(value, made)

    def _dense_in_blocks(self, out: Rewriter, node: ir.Node, weights: Rounded) -> None:
        """Without XNNPACK, LiteRT 2.1.2 ignores a fused activation here, so that is an operator of its own."""
        (value,), bias = node.outputs, _graph.operand(node, 2)
        stored = quantized_constant(weights.levels, BlockQuantization(weights.scales, BLOCK_SIZE))
        made = out.add("Dense", [out.real(_graph.required(node)), stored, bias and out.real(bias)], shape_of(value))
        if (bounds := nodes.bounds_of(node)) != nodes.UNBOUNDED:
            limits = [_graph.constant(np.array(bound, np.float32)) for bound in bounds]
            made = out.add("Clip", [made, *limits], shape_of(value))
        out.bind(value, made)

    def _lookup(self, out: Rewriter, node: ir.Node, table: Array) -> None:
        """Only the rows that are read are widened. EMBEDDING_LOOKUP takes a scale by row only from TensorFlow 2.18."""
        axis, indices, (value,) = attr(node, "axis"), out.real(_graph.required(node, 1)), node.outputs
        weights = self.rounding.to_int8(table, axis)
        stored, factors = _with_one_scale(weights)
        quantization = Quantization(I8, float(weights.scales.max()))
        made = out.dequantize(out.add("Gather", [stored, indices], shape_of(value), quantization, axis=axis))
        if factors is not None:
            shape = [*factors.shape[:axis], *shape_of(indices), *factors.shape[axis + 1 :]]
            by_row = out.add("Gather", [_graph.constant(factors), indices], shape, axis=axis)
            made = out.add("Mul", [made, by_row], shape_of(value))
        out.bind(value, made)


def _with_one_scale(weights: Rounded) -> tuple[ir.Value, Array | None]:
    """The integers at the largest of their scales, and the factors that make up for it, if any are needed."""
    largest = float(weights.scales.max())
    factors = None if weights.scales.min() == largest else weights.scales / np.float32(largest)
    return quantized_constant(weights.levels, Quantization(I8, largest)), factors


def _channel_axis(node: ir.Node, weights: Array) -> int:
    """The axis of the weights that the product does not sum over."""
    if node.op_type == "BatchMatMul":
        is_last = not attr(node, "transB") if weight_position(node) else attr(node, "transA")
        return weights.ndim - (1 if is_last else 2)
    if weights.ndim == 5:
        return 4 if node.op_type == "Conv" else 3
    return nodes.filter_axis(node)
