"""A factor and a shift for each channel of an image, which one integer kernel can do.

    x * a + b    ->    DepthwiseConv(x, a, b)

That rounds once, keeps each factor exact, and takes half the time on XNNPACK, whose int8 MUL is slow.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._graph import Array, attr, shape_of
from onnx2tf_converter._passes.matching import along_axis, producer_of, with_constant

# With fewer, the convolution's vectors are mostly empty.
_MIN_CHANNELS = 8


class ChannelScaling(NamedTuple):
    product: ir.Node
    operand: ir.Value
    factors: Array
    shifts: Array


def channel_scalings(integer_nodes: Collection[ir.Node]) -> dict[ir.Node, ChannelScaling]:
    """By the node that adds the shift."""
    found = {node: _ending_in(node) for node in integer_nodes if node.op_type == "Add"}
    return {node: scaling for node, scaling in found.items() if scaling and scaling.product in integer_nodes}


def _ending_in(node: ir.Node) -> ChannelScaling | None:
    shape, shifted = shape_of(node.outputs[0]), with_constant(node)
    sizes = [size for size in shape if isinstance(size, int) and size]
    if len(shape) != 4 or len(sizes) != 4 or sizes[3] < _MIN_CHANNELS or shifted is None:
        return None
    product = producer_of(shifted[0], "Mul")
    if product is None or attr(product, "activation") or _graph.only_reader(shifted[0]) is not node:
        return None
    scaled = with_constant(product)
    if scaled is None or shape_of(scaled[0]) != shape:
        return None
    factors, shifts = (along_axis(array, scaled[0], 3) for array in (scaled[1], shifted[1]))
    if factors is None or shifts is None or not factors.all():
        return None
    return ChannelScaling(product, scaled[0], np.broadcast_to(factors, sizes[3]), np.broadcast_to(shifts, sizes[3]))
