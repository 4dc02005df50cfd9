"""Kernels over channels-last images and volumes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from ai_edge_litert import schema_py_generated as schema

from onnx2tf_converter._graph import Size, attr, operand, required, shape_of
from onnx2tf_converter._tflite.kernels.common import FLOAT, activation
from onnx2tf_converter._tflite.writer import Kernel, SubgraphWriter, options


def _same_pads(size: Size, extent: int, stride: int) -> tuple[int, int] | None:
    """What SAME padding adds to an axis, if that is known."""
    if not isinstance(size, int) and stride > 1 and extent > 1:
        return None
    total = max(extent - ((size % stride or stride) if isinstance(size, int) else 1), 0)
    return total // 2, total - total // 2


def _padded(out: SubgraphWriter, node: ir.Node, kernel: Sequence[Size]) -> tuple[ir.Value, int]:
    """A convolution's input and padding mode. Pads other than SAME's become an operator of their own."""
    x, pads = required(node), attr(node, "pads")
    batch, *sizes, channels = shape_of(x)
    pairs = list(zip(pads[: len(sizes)], pads[len(sizes) :]))
    extents = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, attr(node, "dilations"))]  # type: ignore[operator]
    if not any(pads):
        return x, schema.Padding.VALID
    if pairs == list(map(_same_pads, sizes, extents, attr(node, "strides"))):
        return x, schema.Padding.SAME
    grown = [size + sum(pair) if isinstance(size, int) else None for size, pair in zip(sizes, pairs)]
    amounts = np.array([(0, 0), *pairs, (0, 0)], np.int32)
    return out.op("PAD", [x, amounts], [out.temp([batch, *grown, channels])]), schema.Padding.VALID


def _conv(out: SubgraphWriter, node: ir.Node) -> None:
    filters, channels = shape_of(node.outputs[0])[-1], shape_of(node.inputs[0])[-1]
    assert isinstance(filters, int)
    shape, group = shape_of(node.inputs[1]), attr(node, "group")
    x, padding = _padded(out, node, shape[:3] if len(shape) == 5 else shape[1:3])
    fields = {"padding": padding, "fusedActivationFunction": activation(node)}
    for axis, stride, dilation in zip("WHD", attr(node, "strides")[::-1], attr(node, "dilations")[::-1]):
        fields |= {f"stride{axis}": stride, f"dilation{axis}Factor": dilation}
    if len(shape) == 5:
        name, chosen = "CONV_3D", options("Conv3D", **fields)
    elif group > 1 and group == channels:
        name, chosen = "DEPTHWISE_CONV_2D", options("DepthwiseConv2D", depthMultiplier=filters // group, **fields)
    else:
        name, chosen = "CONV_2D", options("Conv2D", **fields)
    # The 2-D kernels raise without a bias.
    bias = operand(node, 2) or np.zeros(filters, np.float32)
    out.op(name, [x, node.inputs[1], bias], node.outputs, chosen)


KERNELS = {
    "Conv": Kernel(_conv, FLOAT, 5),
}
