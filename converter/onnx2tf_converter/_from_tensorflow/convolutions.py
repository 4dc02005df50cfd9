"""Convolutions: plain, depthwise, transposed and dilated."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from onnx2tf_converter._errors import ConversionError
from onnx2tf_converter._from_tensorflow import shapes
from onnx2tf_converter._from_tensorflow.builder import OnnxBuilder, PartialSize, TensorFlowNode, Value
from onnx2tf_converter._from_tensorflow.indexing import END, take_spans
from onnx2tf_converter._from_tensorflow.windows import (
    Window,
    channels_first,
    in_onnx_layout,
    window_of,
)
from onnx2tf_converter._graph import permuted

_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")


def _onnx_filter(g: OnnxBuilder, weights: Value) -> Value:
    return g.transpose(weights, [weights.rank - 1, weights.rank - 2, *range(weights.rank - 2)])


def Conv2D(
    g: OnnxBuilder,
    x: Value,
    weights: Value,
    *,
    data_format: str,
    strides: Sequence[int],
    padding: str,
    dilations: Sequence[int],
    explicit_paddings: Sequence[int] = (),
) -> Value:
    window = window_of(weights.dims[:-2], data_format, strides, padding, explicit_paddings, dilations)
    channels, per_group = x.dims[data_format.index("C")], weights.dims[-2]
    if channels is None or per_group is None:
        raise ConversionError("the number of its channels is unknown", hint="Set it with tf.ensure_shape.")
    options = {"group": channels // per_group, "dilations": window.dilations}
    return in_onnx_layout(g, x, data_format, lambda x: window.slide(g, "Conv", x, _onnx_filter(g, weights), **options))


def DepthwiseConv2dNative(
    g: OnnxBuilder,
    x: Value,
    weights: Value,
    *,
    data_format: str,
    strides: Sequence[int],
    padding: str,
    dilations: Sequence[int],
    explicit_paddings: Sequence[int] = (),
) -> Value:
    height, width, channels, multiplier = g.sizes(weights)
    x = x.with_shape(tuple(weights.dims[2] if letter == "C" else None for letter in data_format))
    grouped = g.reshape(weights, [height, width, 1, channels * multiplier])
    options = {"strides": strides, "padding": padding, "dilations": dilations, "explicit_paddings": explicit_paddings}
    return Conv2D(g, x, grouped, data_format=data_format, **options)  # type: ignore[arg-type]


def Conv2DBackpropInput(
    g: OnnxBuilder,
    result_sizes: Value,
    weights: Value,
    x: Value,
    *,
    data_format: str,
    strides: Sequence[int],
    padding: str,
    dilations: Sequence[int],
    explicit_paddings: Sequence[int] = (),
) -> Value:
    window = window_of(weights.dims[:-2], data_format, strides, padding, explicit_paddings, dilations)
    return _transposed_convolution(g, g.entries(result_sizes), weights, x, data_format, window)


def _transposed_convolution(
    g: OnnxBuilder, sizes: list[PartialSize], weights: Value, x: Value, data_format: str, window: Window
) -> Value:
    group = 1
    if len(sizes) == len(data_format):
        _, channels, *sizes = permuted(sizes, channels_first(data_format))
        group = channels // (weights.dims[-2] or channels) if isinstance(channels, int) else 1
    pads = window.pads(g, sizes)
    # The input of the forward convolution may end with elements that no window reached.
    spare = [
        (size + before + after - extent) % stride
        for size, (before, after), extent, stride in zip(sizes, pads, window.extents, window.strides)
    ]

    def compute(x: Value) -> Value:
        operands = x, _onnx_filter(g, weights)
        options = {"strides": window.strides, "dilations": window.dilations, "group": group}
        if all(isinstance(size, int) for size in sizes):
            flat = [pair[side] for side in (0, 1) for pair in pads]
            return g.ConvTranspose(*operands, pads=flat, output_padding=spare, **options)
        whole = g.ConvTranspose(*operands, output_padding=[stride - 1 for stride in window.strides], **options)
        spans = [(before, before + size, 1) for size, (before, _) in zip(sizes, pads)]
        return take_spans(g, whole, dict(enumerate(spans, 2)))

    return in_onnx_layout(g, x, data_format, compute)


def DepthwiseConv2dNativeBackpropInput(
    g: OnnxBuilder,
    result_sizes: Value,
    weights: Value,
    x: Value,
    *,
    data_format: str,
    strides: Sequence[int],
    padding: str,
    dilations: Sequence[int],
    explicit_paddings: Sequence[int] = (),
) -> Value:
    height, width, channels, multiplier = g.sizes(weights)
    sizes = g.entries(result_sizes)
    sizes[data_format.index("C")] = channels
    grouped = g.reshape(weights, [height, width, 1, channels * multiplier])
    window = window_of(grouped.dims[:-2], data_format, strides, padding, explicit_paddings, dilations)
    return _transposed_convolution(g, sizes, grouped, x, data_format, window)


def BatchToSpaceND(g: OnnxBuilder, x: Value, block_shape: Value, crops: Value) -> Value:
    blocks, amounts = block_shape.known("block shape"), g.entries(crops)
    whole = _dilated_convolution(g, x, blocks) or shapes.batch_to_space(g, x, blocks)
    stops = [
        (0 - crop or END) if isinstance(crop, int) else g.Where(g.Equal(crop, 0), END, 0 - crop)
        for crop in amounts[1::2]
    ]
    return take_spans(g, whole, {axis: (*span, 1) for axis, span in enumerate(zip(amounts[::2], stops), 1)})


def _dilated_convolution(g: OnnxBuilder, x: Value, blocks: Sequence[int]) -> Value | None:
    """TensorFlow spells dilation as SpaceToBatchND, a plain convolution and BatchToSpaceND. This undoes that."""

    def behind(value: Value, *op_types: str) -> TensorFlowNode | None:
        return value.source if value.source is not None and value.source.op_type in op_types else None

    # A 1-D convolution is a 2-D one, between an ExpandDims and a Squeeze of axis 1.
    squeeze = behind(x, "Squeeze")
    conv = behind(squeeze.inputs[0] if squeeze else x, *_CONVOLUTIONS)
    if conv is None:
        return None
    options = {name: value for name, value in conv.attributes.items() if name not in ("T", "use_cudnn_on_gpu")}
    expand = behind(conv.inputs[0], "ExpandDims")
    spread = behind(expand.inputs[0] if expand else conv.inputs[0], "SpaceToBatchND")
    is_plain = options["padding"] == "VALID" and max(*options["strides"], *options["dilations"]) == 1
    if spread is None or not is_plain or not options["data_format"].endswith("C"):
        return None
    if spread.inputs[1].known("block shape") != list(blocks) or len(blocks) != x.rank - 2:
        return None
    if squeeze or expand:
        axes = [*squeeze.attributes["squeeze_dims"], expand.inputs[1].known("axis")] if squeeze and expand else []
        if len(axes) != 2 or not all(axis in (1, -3) for axis in axes) or x.rank != 3:
            return None
    source, amounts = spread.inputs[0], g.entries(spread.inputs[2])
    unit = [0, 0] if squeeze else []
    if squeeze:
        source = g.Unsqueeze(source, [1]).with_shape((source.dims[0], 1, *source.dims[1:]))
    if all(isinstance(amount, int) for amount in amounts):
        options |= {"padding": "EXPLICIT", "explicit_paddings": [0, 0, *unit, *amounts, 0, 0]}
    else:
        padded = shapes.pad(g, source, [0, 0, *unit, *amounts, 0, 0])
        source = padded.with_shape((*[None] * (source.rank - 1), source.dims[-1]))
    options["dilations"] = [1, *[1] * bool(squeeze), *blocks, 1]
    convolve = DepthwiseConv2dNative if conv.op_type == "DepthwiseConv2dNative" else Conv2D
    result = convolve(g, source, conv.inputs[1], **options)
    return g.Squeeze(result, [1]) if squeeze else result


OTHERS: dict[str, Callable[..., Any]] = {"Conv3D": Conv2D, "Conv3DBackpropInputV2": Conv2DBackpropInput}
