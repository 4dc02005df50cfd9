"""Kernels over channels-last images and volumes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx2tf_converter._core.spatial import same_pads
from onnx2tf_converter._graph import attr, operand, required
from onnx2tf_converter._saved_model.writer import TensorFlowWriter, static_shape
from onnx2tf_converter._tf import tf


def _pairs(node: ir.Node) -> list[tuple[int, int]]:
    rank = len(attr(node, "strides"))
    pads = attr(node, "pads", [0] * 2 * rank)
    return list(zip(pads[:rank], pads[rank:]))


def _pad(x: Any, pairs: Sequence[tuple[Any, Any]], fill: float = 0) -> Any:
    if all(isinstance(amount, int) and amount == 0 for pair in pairs for amount in pair):
        return x
    return tf.pad(x, [(0, 0), *pairs, (0, 0)], constant_values=fill)


def _padded(x: Any, node: ir.Node, extents: Sequence[int], fill: float = 0) -> tuple[Any, str]:
    """The input and its padding mode. Pads other than SAME's become an operator of their own."""
    pairs = _pairs(node)
    same = [
        same_pads(size or 1, extent, stride) if size or stride == 1 else None
        for size, extent, stride in zip(x.shape[1:-1], extents, attr(node, "strides"))
    ]
    if attr(node, "auto_pad") == "SAME_UPPER" or (any(map(any, pairs)) and pairs == same):
        return x, "SAME"
    return _pad(x, pairs, fill), "VALID"


def _explicitly_padded(x: Any, node: ir.Node, extents: Sequence[int]) -> Any:
    if attr(node, "auto_pad") != "SAME_UPPER":
        return _pad(x, _pairs(node))
    axes = enumerate(zip(extents, attr(node, "strides")), 1)
    totals = [tf.maximum(extent - 1 - (tf.shape(x)[axis] - 1) % stride, 0) for axis, (extent, stride) in axes]
    return _pad(x, [(total // 2, total - total // 2) for total in totals])


def _biased(out: TensorFlowWriter, node: ir.Node, x: Any) -> Any:
    bias = operand(node, 2)
    if bias is None:
        return x
    # TensorFlow fuses a BiasAdd into the convolution, and without oneDNN the fused kernel raises on groups.
    is_grouped = x.op.type == "Conv2D" and attr(node, "group") > 1
    return x + out.tensor(bias) if is_grouped else tf.nn.bias_add(x, out.tensor(bias))


def conv(out: TensorFlowWriter, node: ir.Node) -> Any:
    x, strides, dilations = out.tensor(required(node)), attr(node, "strides"), attr(node, "dilations")
    shape: Any = static_shape(required(node, 1))
    group = attr(node, "group")
    convolve: Callable[..., Any]
    if len(shape) == 5:
        convolve, weights, is_native = tf.raw_ops.Conv3D, out.filter(node, range(5)), max(dilations) == 1
    elif group > 1 and group == x.shape[-1]:
        weights = out.filter(node, (1, 2, 0, 3), [*shape[1:3], group, shape[3] // group])
        convolve, is_native = tf.raw_ops.DepthwiseConv2dNative, max(dilations) == 1 and len(set(strides)) == 1
    else:
        convolve, weights, is_native = tf.raw_ops.Conv2D, out.filter(node, (1, 2, 3, 0)), True
    convolve = functools.partial(convolve, filter=weights)
    extents = [(size - 1) * dilation + 1 for size, dilation in zip(weights.shape, dilations)]
    if is_native:
        x, padding = _padded(x, node, extents)
        result = convolve(input=x, strides=[1, *strides, 1], padding=padding, dilations=[1, *dilations, 1])
        return _biased(out, node, result)
    # These CPU kernels refuse dilation, or ignore it. Compute every position without it, and keep those that are due.
    dense = tf.nn.with_space_to_batch(
        _explicitly_padded(x, node, extents),
        list(dilations),
        "VALID",
        lambda spread, *_: convolve(input=spread, strides=[1] * len(shape), padding="VALID"),
    )
    return _biased(out, node, dense[:, *(slice(None, None, stride) for stride in strides)])


def conv_transpose(out: TensorFlowWriter, node: ir.Node) -> Any:
    x, strides, pairs = out.tensor(required(node)), attr(node, "strides"), _pairs(node)
    weights = out.filter(node, range(5) if x.shape.rank == 5 else (1, 2, 0, 3))
    # By how much each axis of the uncropped result is longer than the input's times the stride.
    surplus = np.array(weights.shape[:-2]) - strides + attr(node, "output_padding")
    sizes = tf.shape(x) if None in x.shape else np.array(x.shape)
    target = sizes * [1, *strides, 0] + [0, *surplus.tolist(), weights.shape[-2]]
    backward = tf.raw_ops.Conv3DBackpropInputV2 if x.shape.rank == 5 else tf.raw_ops.Conv2DBackpropInput
    whole = backward(
        input_sizes=tf.cast(target, tf.int32), filter=weights, out_backprop=x, strides=[1, *strides, 1], padding="VALID"
    )
    if any(map(any, pairs)):
        whole = whole[:, *(slice(before, -after or None) for before, after in pairs)]
    return _biased(out, node, whole)


def max_pool(out: TensorFlowWriter, node: ir.Node) -> Any:
    kernel = attr(node, "kernel_shape")
    x, padding = _padded(out.tensor(required(node)), node, kernel, -math.inf)
    return tf.nn.max_pool2d(x, kernel, attr(node, "strides"), padding)


def average_pool(out: TensorFlowWriter, node: ir.Node) -> Any:
    x, kernel, strides = out.tensor(required(node)), attr(node, "kernel_shape"), attr(node, "strides")
    if attr(node, "count_include_pad"):
        return tf.nn.avg_pool2d(_explicitly_padded(x, node, kernel), kernel, strides, "VALID")
    is_padded = attr(node, "auto_pad") == "SAME_UPPER" or any(map(any, _pairs(node)))
    return tf.nn.avg_pool2d(x, kernel, strides, "SAME" if is_padded else "VALID")


def resize(out: TensorFlowWriter, node: ir.Node) -> Any:
    images, size = out.operands(node)
    method = tf.raw_ops.ResizeNearestNeighbor if attr(node, "mode") == "nearest" else tf.raw_ops.ResizeBilinear
    grid = attr(node, "grid")
    return method(
        images=images, size=size, align_corners=grid == "align_corners", half_pixel_centers=grid == "half_pixel"
    )
