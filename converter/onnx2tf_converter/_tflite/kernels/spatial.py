"""Kernels over channels-last images and volumes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir
from ai_edge_litert import schema_py_generated as schema

from onnx2tf_converter._core import I8, I16, U8, DType
from onnx2tf_converter._core.spatial import skips_elements
from onnx2tf_converter._graph import Array, Size, attr, constant, operand, required, shape_of
from onnx2tf_converter._tflite.integer_rules import (
    KEEPS_SCALE,
    KEEPS_SCALE_UNCLAMPED,
    IntegerRule,
    Scaling,
    overflowing_sum,
)
from onnx2tf_converter._tflite.kernels.common import ARITHMETIC, FLOAT, Write, activation
from onnx2tf_converter._tflite.quantization import Quantization, quantization_of, with_quantization
from onnx2tf_converter._tflite.writer import Kernel, KernelInput, SubgraphWriter, options

# In pixels.
_MAX_DRIFT = 0.05


def _same_pads(size: Size, extent: int, stride: int) -> tuple[int, int] | None:
    """What SAME padding adds to an axis, if that is known."""
    if not isinstance(size, int) and stride > 1 and extent > 1:
        return None
    total = max(extent - ((size % stride or stride) if isinstance(size, int) else 1), 0)
    return total // 2, total - total // 2


def _pad_pairs(node: ir.Node) -> list[tuple[int, int]]:
    rank = len(shape_of(node.inputs[0])) - 2
    pads = attr(node, "pads", [0] * 2 * rank)
    return list(zip(pads[:rank], pads[rank:]))


def _pad(out: SubgraphWriter, node: ir.Node, fill: float = 0) -> ir.Value:
    """The input, with the node's pads written out."""
    x, pairs = required(node), _pad_pairs(node)
    if not any(map(any, pairs)):
        return x
    batch, *sizes, channels = shape_of(x)
    grown = [size + sum(pair) if isinstance(size, int) else None for size, pair in zip(sizes, pairs)]
    amounts, result = np.array([(0, 0), *pairs, (0, 0)], np.int32), out.resized(x, [batch, *grown, channels])
    if fill == 0:
        return out.op("PAD", [x, amounts], [result])
    assert x.dtype is not None
    filler = with_quantization(constant(np.array(fill, x.dtype.numpy())), quantization_of(x))
    return out.op("PADV2", [x, amounts, filler], [result])


def _padded(out: SubgraphWriter, node: ir.Node, kernel: Sequence[Size], fill: float = 0) -> tuple[ir.Value, int]:
    """A node's input and padding mode. Pads other than SAME's become an operator of their own."""
    x, pairs = required(node), _pad_pairs(node)
    dilations = attr(node, "dilations", [1] * len(kernel))
    extents = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations)]  # type: ignore[operator]
    same = list(map(_same_pads, shape_of(x)[1:-1], extents, attr(node, "strides")))
    risky = node.op_type == "Conv" and skips_elements(extents, attr(node, "strides"))
    if attr(node, "auto_pad") == "SAME_UPPER" or (any(map(any, pairs)) and pairs == same and not risky):
        return x, schema.Padding.SAME
    return _pad(out, node, fill), schema.Padding.VALID


def _window_fields(node: ir.Node, padding: int) -> dict[str, int]:
    strides = {f"stride{axis}": stride for axis, stride in zip("WHD", attr(node, "strides")[::-1])}
    return {"padding": padding, "fusedActivationFunction": activation(node), **strides}


def _conv(out: SubgraphWriter, node: ir.Node) -> None:
    filters, channels = shape_of(node.outputs[0])[-1], shape_of(node.inputs[0])[-1]
    assert isinstance(filters, int)
    shape, group = shape_of(node.inputs[1]), attr(node, "group")
    x, padding = _padded(out, node, shape[:3] if len(shape) == 5 else shape[1:3])
    fields = _window_fields(node, padding)
    fields |= {f"dilation{axis}Factor": dilation for axis, dilation in zip("WHD", attr(node, "dilations")[::-1])}
    if len(shape) == 5:
        name, chosen = "CONV_3D", options("Conv3D", **fields)
    elif group > 1 and group == channels:
        name, chosen = "DEPTHWISE_CONV_2D", options("DepthwiseConv2D", depthMultiplier=filters // group, **fields)
    else:
        name, chosen = "CONV_2D", options("Conv2D", **fields)
    # The 2-D kernels raise without a bias.
    bias = operand(node, 2) or np.zeros(filters, np.float32)
    out.op(name, [x, node.inputs[1], bias], node.outputs, chosen)


def _conv_transpose(out: SubgraphWriter, node: ir.Node) -> None:
    """The builtins take the result's shape, and crop as SAME does or not at all. Other pads are sliced off after."""
    shape, strides, pairs = shape_of(node.inputs[1]), attr(node, "strides"), _pad_pairs(node)
    kernel = np.array(shape[:3] if len(shape) == 5 else shape[1:3])
    before, after = np.array(pairs).T
    # By how much each axis of the uncropped result is longer than the input's times the stride.
    surplus = kernel - strides + attr(node, "output_padding")
    cropped = surplus - before - after
    same = all((cropped <= 0) & (-cropped < strides) & (before == (kernel - strides - cropped) // 2))
    if out.model.target.gpu:
        # To the accelerator, SAME is the input's size times the stride, cropped as a convolution of that input pads.
        assumed = map(_same_pads, shape_of(node.inputs[0])[1:-1], kernel, strides)
        same = same and not cropped.any() and all(pair and pair[0] == own for pair, own in zip(assumed, before))
    if not any(map(any, pairs)):
        _write_transposed(out, node, schema.Padding.VALID, surplus, node.outputs[0])
    elif same:
        _write_transposed(out, node, schema.Padding.SAME, cropped, node.outputs[0])
    else:
        batch, *sizes, channels = shape_of(node.outputs[0])
        grown = [size + sum(pair) if isinstance(size, int) else None for size, pair in zip(sizes, pairs)]
        whole = out.resized(node.outputs[0], [batch, *grown, channels])
        _write_transposed(out, node, schema.Padding.VALID, surplus, whole)
        _crop(out, whole, [(0, 0), *pairs, (0, 0)], node.outputs[0])


def _write_transposed(out: SubgraphWriter, node: ir.Node, padding: int, surplus: Array, result: ir.Value) -> ir.Value:
    x, shape = required(node), shape_of(result)
    target: KernelInput
    if all(isinstance(size, int) for size in shape):
        target = np.array(shape, np.int32)
    else:
        target = out.shape(x)
        for name, numbers in (("MUL", [1, *attr(node, "strides"), 0]), ("ADD", [0, *surplus, shape[-1]])):
            sizes = out.temp([len(shape)], ir.DataType.INT32)
            target = out.op(name, [target, np.array(numbers, np.int32)], [sizes], options(name.title()))
    bias, fields = operand(node, 2), _window_fields(node, padding)
    operands = [target, node.inputs[1], x, *([] if bias is None else [bias])]
    if len(shape) == 4:
        return out.op("TRANSPOSE_CONV", operands, [result], options("TransposeConv", **fields))
    fields |= {f"dilation{axis}Factor": 1 for axis in "WHD"}
    return out.op("CONV_3D_TRANSPOSE", operands, [result], options("Conv3D", **fields))


def _crop(out: SubgraphWriter, x: ir.Value, pairs: Sequence[tuple[int, int]], result: ir.Value) -> None:
    before, after = np.array(pairs, np.int32).T.copy()
    if all(isinstance(size, int) for size in shape_of(result)):
        out.op("SLICE", [x, before, np.array(shape_of(result), np.int32)], [result])
    else:
        chosen = options("StridedSlice", endMask=sum(1 << axis for axis, (_, end) in enumerate(pairs) if not end))
        out.op("STRIDED_SLICE", [x, before, -after, np.ones_like(before)], [result], chosen)


def _write_pool(out: SubgraphWriter, node: ir.Node, name: str, x: ir.Value, padding: int) -> None:
    height, width = attr(node, "kernel_shape")
    chosen = options("Pool2D", filterHeight=height, filterWidth=width, **_window_fields(node, padding))
    out.op(name, [x], node.outputs, chosen)


def _max_pool(out: SubgraphWriter, node: ir.Node) -> None:
    # XNNPACK takes PAD and not PADV2, and after a rectifier zero is as low as any value.
    source = required(node).producer()
    rectified = source is not None and (source.op_type == "Relu" or attr(source, "activation") in ("RELU", "RELU6"))
    dtype, quantization = required(node).dtype, quantization_of(required(node))
    assert dtype is not None
    rectified |= isinstance(quantization, Quantization) and quantization.range[0] == 0
    fill = 0 if rectified else float(dtype.min)
    _write_pool(out, node, "MAX_POOL_2D", *_padded(out, node, attr(node, "kernel_shape"), fill))


def _average_pool(out: SubgraphWriter, node: ir.Node) -> None:
    if attr(node, "count_include_pad"):
        x = _pad(out, node)
        # The GPU accelerator would merge the PAD into the pool, which then leaves it out of the count.
        x = out.duplicate(x) if out.on_gpu(x) and x is not node.inputs[0] else x
        _write_pool(out, node, "AVERAGE_POOL_2D", x, schema.Padding.VALID)
    else:
        x, padding = _padded(out, node, attr(node, "kernel_shape"))
        assert x is node.inputs[0], "only SAME's pads can be left out of the count"
        _write_pool(out, node, "AVERAGE_POOL_2D", x, padding)


def _resize(out: SubgraphWriter, node: ir.Node) -> None:
    grid = attr(node, "grid")
    flags = {"alignCorners": grid == "align_corners", "halfPixelCenters": grid == "half_pixel"}
    if attr(node, "mode") == "nearest":
        out.op("RESIZE_NEAREST_NEIGHBOR", node.inputs, node.outputs, options("ResizeNearestNeighbor", **flags))
    else:
        out.op("RESIZE_BILINEAR", node.inputs, node.outputs, options("ResizeBilinear", **flags))


def _blocks(name: str) -> Write:
    return lambda out, node: out.op(
        name, node.inputs, node.outputs, options(node.op_type, blockSize=attr(node, "blocksize"))
    )


def _filter_axis(node: ir.Node) -> int:
    return 3 if attr(node, "group", 1) > 1 and attr(node, "group") == shape_of(node.inputs[0])[-1] else 0


def _picks_pixels(node: ir.Node) -> bool:
    return bool(attr(node, "mode") == "nearest")


def _pool_obstacle(node: ir.Node, dtype: DType) -> str | None:
    return overflowing_sum(attr(node, "kernel_shape"), dtype)


def _resize_obstacle(node: ir.Node, dtype: DType) -> str | None:
    if _picks_pixels(node):
        return None
    if dtype == I16:
        return "the int16 kernel is inexact"
    axes = zip(shape_of(node.inputs[0])[1:3], shape_of(node.outputs[0])[1:3])
    if any(_drift(size, resized, attr(node, "grid")) > _MAX_DRIFT for size, resized in axes):
        return "off XNNPACK, the int8 kernel is inexact unless the ratio of the sizes is fixed and simple"
    return None


def _drift(size: Size, resized: Size, grid: str) -> float:
    """How far from its place the integer kernel reads the last pixel. It holds the ratio of the sizes in 10 bits."""
    if not isinstance(size, int) or not isinstance(resized, int):
        return math.inf
    if grid == "align_corners" and resized > 1:
        size, resized = size - 1, resized - 1
    return abs(round(1024 * size / max(resized, 1)) * resized / 1024 - size)


_CONVOLVES = IntegerRule(Scaling.PRODUCT, rank=4, filter_axis=_filter_axis)
_MOVES_BLOCKS = IntegerRule(Scaling.KEPT, int16=False)

KERNELS = {
    "AveragePool": Kernel(_average_pool, FLOAT, 4, replace(KEEPS_SCALE_UNCLAMPED, obstacle=_pool_obstacle)),
    "Conv": Kernel(_conv, FLOAT, 5, _CONVOLVES),
    "ConvTranspose": Kernel(_conv_transpose, FLOAT, 5, _CONVOLVES),
    "DepthToSpace": Kernel(_blocks("DEPTH_TO_SPACE"), ARITHMETIC | {I8, U8}, 4, _MOVES_BLOCKS),
    "MaxPool": Kernel(_max_pool, FLOAT, 4, KEEPS_SCALE),
    "Resize": Kernel(
        _resize, FLOAT, 4, IntegerRule(Scaling.KEPT, clamps_early=_picks_pixels, obstacle=_resize_obstacle)
    ),
    "SpaceToDepth": Kernel(_blocks("SPACE_TO_DEPTH"), ARITHMETIC | {I8, U8}, 4, _MOVES_BLOCKS),
}
