"""Operators over images and volumes. ONNX has them channels-first only, so each goes between two transposes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx2tf_converter._errors import ConversionError
from onnx2tf_converter._from_tensorflow import shapes
from onnx2tf_converter._from_tensorflow.builder import F32, I64, OnnxBuilder, PartialSize, TensorFlowNode, Value
from onnx2tf_converter._from_tensorflow.indexing import END, take_spans
from onnx2tf_converter._graph import inverse, permuted

_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")


def _channels_first(data_format: str) -> tuple[int, ...]:
    """The permutation that takes a tensor from a format, such as NHWC, to ONNX's."""
    if "VECT" in data_format:
        raise ConversionError(f"the data format {data_format} is unsupported")
    return (0, data_format.index("C"), *(axis for axis, letter in enumerate(data_format) if letter not in "NC"))


def _in_onnx_layout(g: OnnxBuilder, x: Value, data_format: str, compute: Callable[[Value], Value]) -> Value:
    perm = _channels_first(data_format)
    return g.transpose(compute(g.transpose(x.with_shape((None,) * len(perm)), perm)), inverse(perm))


def _spatial(per_axis: Sequence[Any], data_format: str, neutral: Any = 1) -> list[Any]:
    batch, channels, *rest = permuted(per_axis, _channels_first(data_format))
    if neutral is not None and (batch, channels) != (neutral, neutral):
        raise ConversionError("its window moves over the batch or the channels")
    return rest


@dataclass(frozen=True)
class _Window:
    kernel: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    padding: str
    explicit: Sequence[tuple[int, int]]

    @property
    def extents(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations)]

    def pads(self, g: OnnxBuilder, sizes: Sequence[PartialSize]) -> list[tuple[PartialSize, PartialSize]]:
        if self.padding != "SAME":
            return list(self.explicit)
        totals = [
            extent - 1 if 1 in (stride, extent) else g.at_least(extent - 1 - (size + (stride - 1)) % stride, 0)
            for size, extent, stride in zip(sizes, self.extents, self.strides)
        ]
        return [(total // 2, total - total // 2) for total in totals]

    def slide(self, g: OnnxBuilder, op_type: str, x: Value, *operands: Value, **attributes: Any) -> Value:
        """Conv or a pool, on a channels-first tensor."""
        pads = [amount for pair in self.pads(g, g.sizes(x)[2:]) for amount in pair]
        if all(isinstance(amount, int) for amount in pads):
            attributes["pads"] = [*pads[::2], *pads[1::2]]
        elif max(self.dilations) == 1 and all(size >= stride for size, stride in zip(self.kernel, self.strides)):
            # Outside these cases runtimes disagree about automatic padding.
            attributes["auto_pad"] = "SAME_UPPER"
        elif op_type == "AveragePool":
            raise ConversionError("its stride is above its window on a dynamic size", hint="Fix the input's size.")
        else:
            x = shapes.pad(g, x, [0, 0, 0, 0, *pads], 0 if op_type == "Conv" else -math.inf)
        return getattr(g, op_type)(x, *operands, kernel_shape=self.kernel, strides=self.strides, **attributes)


def _window(
    kernel: Sequence[int | None],
    data_format: str,
    strides: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int] = (),
    dilations: Sequence[int] = (),
) -> _Window:
    if None in kernel:
        raise ConversionError("the size of its filter is unknown", hint="Set it with tf.ensure_shape.")
    pairs = list(zip(explicit_paddings[::2], explicit_paddings[1::2])) or [(0, 0)] * len(strides)
    rates = _spatial(dilations or [1] * len(strides), data_format)
    return _Window(kernel, _spatial(strides, data_format), rates, padding, _spatial(pairs, data_format, (0, 0)))  # type: ignore[arg-type]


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
    window = _window(weights.dims[:-2], data_format, strides, padding, explicit_paddings, dilations)
    channels, per_group = x.dims[data_format.index("C")], weights.dims[-2]
    if channels is None or per_group is None:
        raise ConversionError("the number of its channels is unknown", hint="Set it with tf.ensure_shape.")
    options = {"group": channels // per_group, "dilations": window.dilations}
    return _in_onnx_layout(g, x, data_format, lambda x: window.slide(g, "Conv", x, _onnx_filter(g, weights), **options))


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
    window = _window(weights.dims[:-2], data_format, strides, padding, explicit_paddings, dilations)
    sizes, group = g.entries(result_sizes), 1
    if len(sizes) == len(data_format):
        _, channels, *sizes = permuted(sizes, _channels_first(data_format))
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

    return _in_onnx_layout(g, x, data_format, compute)


def _pool(op_type: str) -> Callable[..., Value]:
    def translate(
        g: OnnxBuilder,
        x: Value,
        *,
        data_format: str,
        ksize: Sequence[int],
        strides: Sequence[int],
        padding: str,
        explicit_paddings: Sequence[int] = (),
    ) -> Value:
        window = _window(_spatial(ksize, data_format), data_format, strides, padding, explicit_paddings)
        return _in_onnx_layout(g, x, data_format, lambda x: window.slide(g, op_type, x))

    return translate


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


def FusedBatchNormV3(
    g: OnnxBuilder, x: Value, *statistics: Value, data_format: str, epsilon: float, is_training: bool
) -> list[Value | None]:
    channels = data_format.index("C")
    shape = [-1, *[1] * (len(data_format) - 1 - channels)]
    scale, offset = (g.reshape(vector, shape) for vector in statistics[:2])
    wide = g.cast(x, scale.dtype)
    if is_training:
        # By the batch's own statistics, which is also how Keras 2 wrote LayerNormalization.
        others = [axis for axis in range(len(data_format)) if axis != channels]
        centred = wide - g.ReduceMean(wide, others)
        result = centred / g.Sqrt(g.ReduceMean(centred * centred, others) + epsilon) * scale + offset
        return [g.cast(result, x.dtype), *[None] * 5]
    mean, variance = (g.reshape(vector, shape) for vector in statistics[2:])
    factor = scale / g.Sqrt(variance + epsilon)
    # The last three results are workspace for the gradient.
    return [g.cast(wide * factor + (offset - mean * factor), x.dtype), *statistics[2:], None, None, None]


def ResizeBilinear(g: OnnxBuilder, x: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool) -> Value:
    mode = "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"

    def compute(x: Value) -> Value:
        sizes = [*g.sizes(x)[:2], *g.entries(size)]
        return g.Resize(x, None, None, sizes, mode="linear", coordinate_transformation_mode=mode)

    return _in_onnx_layout(g, g.cast(x, F32), "NHWC", compute)


def ResizeNearestNeighbor(
    g: OnnxBuilder, x: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool
) -> Value:
    """By TensorFlow's own float32 formula: with any other, a position on a tie may fall to the wrong side."""
    for axis, old, new in zip((1, 2), g.sizes(x)[1:3], g.entries(size)):
        spans = [g.cast(g.vector([g.at_least(n - 1, 1) if align_corners else n]), F32) for n in (old, new)]
        positions = (g.cast(g.arange(new), F32) + 0.5 * half_pixel_centers) * (spans[0] / spans[1])
        nearest = g.cast(g.Floor(positions + 0.5 if align_corners else positions), I64)
        x = g.Gather(x, g.Min(nearest, [old - 1]), axis=axis)
    return x


def _blocks(op_type: str) -> Callable[..., Value]:
    def translate(g: OnnxBuilder, x: Value, *, block_size: int, data_format: str) -> Value:
        return _in_onnx_layout(g, x, data_format, lambda x: getattr(g, op_type)(x, blocksize=block_size))

    return translate


def ExtractImagePatches(
    g: OnnxBuilder, x: Value, *, ksizes: Sequence[int], strides: Sequence[int], rates: Sequence[int], padding: str
) -> Value:
    window = _window(_spatial(ksizes, "NHWC"), "NHWC", strides, padding, dilations=rates)
    batch, *sizes, channels = g.sizes(x)
    pads = window.pads(g, sizes)
    x = shapes.pad(g, x, [0, 0, *pads[0], *pads[1], 0, 0])
    counts = [
        (size + sum(pair) - extent) // stride + 1
        for size, pair, extent, stride in zip(sizes, pads, window.extents, window.strides)
    ]
    for axis in (1, 0):
        offsets = np.arange(window.kernel[axis]) * window.dilations[axis]
        x = g.Gather(x, g.Unsqueeze(g.arange(counts[axis]) * window.strides[axis], [1]) + offsets, axis=axis + 1)  # type: ignore[operator]
    return g.reshape(g.transpose(x, [0, 1, 3, 2, 4, 5]), [batch, *counts, channels * math.prod(window.kernel)])


OTHERS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("AvgPool", "AvgPool3D"), _pool("AveragePool")),
    **dict.fromkeys(("MaxPool", "MaxPool3D"), _pool("MaxPool")),
    **{name: _blocks(name) for name in ("DepthToSpace", "SpaceToDepth")},
    **dict.fromkeys(("FusedBatchNorm", "FusedBatchNormV2"), FusedBatchNormV3),
    "Conv3D": Conv2D,
    "Conv3DBackpropInputV2": Conv2DBackpropInput,
}
