"""Convolutions and fully connected layers, seen alike: weights with an input and an output axis, and a bias."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._graph import Array, Dialect, attr, const_of, operand
from onnx2tf_converter._passes.matching import is_op


@dataclass(frozen=True)
class WeightedLayer:
    node: ir.Node
    axis: int
    """The channel axis of its input and of its result."""
    inputs_first: bool
    """Whether the weights are [inputs, outputs / groups, ...] and not [outputs, inputs / groups, ...]."""

    @property
    def groups(self) -> int:
        return attr(self.node, "group", 1)

    @property
    def outputs(self) -> int:
        count = _graph.shape_of(self.node.inputs[1])[self.inputs_first]
        assert isinstance(count, int)
        return count * self.groups if self.inputs_first else count

    @property
    def takes_bias(self) -> bool:
        return self.node.op_type != "MatMul"

    @property
    def sees_every_input(self) -> bool:
        """Whether each weight always meets an element of the input, and never padding."""
        pads = any(attr(self.node, "pads", ())) or attr(self.node, "auto_pad", "NOTSET").startswith("SAME")
        return not pads and self.node.op_type != "ConvTranspose"

    @property
    def bias(self) -> Array | float:
        bias = const_of(operand(self.node, 2))
        return 0.0 if bias is None else bias.reshape(-1)

    def set_weights(self, weights: Array) -> None:
        self.node.replace_input_with(1, _graph.constant(weights))

    def set_bias(self, bias: Array) -> None:
        _graph.set_operand(self.node, 2, _graph.constant(np.broadcast_to(bias, self.outputs).copy()))

    def scaled(self, weights: Array, factors: Array, *, inputs: bool) -> Array:
        """The weights times a factor for each input channel, or for each output channel."""
        if factors.size == 1 or inputs == self.inputs_first:
            return weights * factors.reshape(-1, *(1,) * (weights.ndim - 1))
        by_group = weights.reshape(self.groups, -1, *weights.shape[1:])
        return (by_group * factors.reshape(self.groups, 1, -1, *(1,) * (weights.ndim - 2))).reshape(weights.shape)

    def response(self, weights: Array, levels: Array) -> Array:
        """What each output channel gives for an input that is constant in each channel, without the bias."""
        if self.inputs_first:
            return np.broadcast_to(levels, len(weights)) @ weights
        taps = weights.sum(tuple(range(2, weights.ndim))) if weights.ndim > 2 else weights
        by_group = np.broadcast_to(levels, self.groups * taps.shape[1]).reshape(self.groups, -1, 1)
        return (taps.reshape(self.groups, -1, taps.shape[1]) @ by_group).reshape(-1)


def as_layer(node: ir.Node | None, dialect: Dialect) -> WeightedLayer | None:
    """None for other nodes, and for a layer whose bias is not a constant for each channel."""
    if node is None or not is_op(node, "Conv", "ConvTranspose", "Dense", "Gemm", "MatMul"):
        return None
    shape, weights = _graph.sizes(node.outputs[0]), _graph.sizes(_graph.required(node, 1))
    if not shape or not weights or not all(isinstance(size, int) for size in weights) or attr(node, "activation"):
        return None
    if node.op_type.startswith("Conv"):
        layer = WeightedLayer(node, 1, inputs_first=node.op_type == "ConvTranspose")
    elif len(weights) != 2 or (attr(node, "alpha", 1), attr(node, "beta", 1), attr(node, "transA", 0)) != (1, 1, 0):
        return None
    else:
        layer = WeightedLayer(node, len(shape) - 1, inputs_first=node.op_type != "Dense" and not attr(node, "transB"))
    if (bias := operand(node, 2)) is not None:
        array = const_of(bias)
        if array is None or array.size != (array.shape or (1,))[-1]:
            return None
    return layer
