"""Convolutions and pools, over one to three spatial axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pytest_onnx2tf.strategies._operators.entry import FEATURE_MAPS, OperatorGenerator
from pytest_onnx2tf.strategies._sketch import Sketch
from pytest_onnx2tf.strategies._tensor import (
    BYTE,
    FLOAT,
    DrawnShape,
    DrawnTensor,
    around_zero,
    derived,
    is_static,
    pin,
    require,
    resized,
    span,
)

_SAME = ("SAME_UPPER", "SAME_LOWER")
_LARGE_KERNELS = (5, 5, 6, 7, 7, 7, 8, 9, 11, 13, 16, 17, 31)


@dataclass(frozen=True)
class DrawnWindow:
    """A sliding window, with one entry for each spatial axis."""

    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    begins: list[int]
    ends: list[int]
    auto_pad: str | None

    @property
    def extents(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations)]

    def output(self, sides: Sequence[int], ceil_mode: bool = False) -> DrawnShape:
        sizes = []
        for side, extent, stride, begin, end in zip(sides, self.extents, self.strides, self.begins, self.ends):
            room = side - 1 if self.auto_pad in _SAME else side + begin + end - extent
            require(room >= 0)
            sizes.append(derived((math.ceil if ceil_mode else math.floor)(room / stride) + 1, side))
        return tuple(sizes)

    def always_meets_data(self, sides: Sequence[int], output: DrawnShape) -> bool:
        """Runtimes and opsets disagree on a pooling window that holds nothing but padding."""
        return all(
            any(0 <= position * stride - begin + tap * dilation < side for tap in range(size))
            for side, count, size, stride, dilation, begin in zip(
                sides, output, self.kernel, self.strides, self.dilations, self.begins
            )
            for position in range(count)
        )

    def attributes(self, **more: Any) -> dict[str, Any]:
        pads = [*self.begins, *self.ends]
        return {
            "kernel_shape": self.kernel,
            "strides": self.strides if max(self.strides) > 1 else None,
            "dilations": self.dilations if max(self.dilations) > 1 else None,
            "pads": pads if any(pads) else None,
            "auto_pad": self.auto_pad,
            **more,
        }


def window(g: Sketch, sides: Sequence[int], *, may_dilate: bool = True) -> DrawnWindow:
    """Over long sides, the kernel, the strides or the dilations are often large too."""

    def per_axis(*options: int) -> list[int]:
        return [g.one_of(options)] * len(sides) if g.chance(0.6) else [g.one_of(options) for _ in sides]

    padding = g.choose("none", "centred", "centred", "centred", "free", "free", "VALID", *_SAME)
    kernel, strides = per_axis(3, 3, 3, 2, 2, 1, 1, 4), per_axis(1, 1, 1, 2, 2, 3)
    dilations = per_axis(1, 1, 2, 2, 3) if may_dilate and g.chance(0.5) else [1] * len(sides)
    large = g.choose("kernel", "kernel", "strides", "dilations", "patches")
    if g.chance(0.8 if max(sides) > 8 else 0.08) and g.max_side > 8:
        if large in ("kernel", "patches"):
            kernel = [min(size, 2 * side + 1, g.max_side) for size, side in zip(per_axis(*_LARGE_KERNELS), sides)]
        if large in ("strides", "patches"):
            strides = kernel if large == "patches" else per_axis(4, 4, 5, 7, 8, 16)
        if large == "dilations" and may_dilate:
            dilations = per_axis(4, 4, 5, 6, 8, 12, 18)
    zeros = [0] * len(sides)
    if padding in _SAME:
        # ONNX Runtime cannot dilate here, and the spec gives negative padding for a stride beyond the kernel.
        return DrawnWindow(kernel, list(map(min, strides, kernel)), [1] * len(sides), zeros, zeros, padding)
    if padding == "centred":
        begins = ends = [(size - 1) * dilation // 2 for size, dilation in zip(kernel, dilations)]
    else:
        begins, ends = ([g.between(0, size - 1) if padding == "free" else 0 for size in kernel] for _ in range(2))
    fitting = [(side + begin + end - 1) // d + 1 for side, begin, end, d in zip(sides, begins, ends, dilations)]
    auto_pad = padding if padding == "VALID" else None
    return DrawnWindow(list(map(min, kernel, fitting)), strides, dilations, begins, ends, auto_pad)


def grouping(g: Sketch, channels: int) -> tuple[int, int]:
    """The number of groups, and of filters in each: dense, depthwise with a multiplier, or in between."""
    require(is_static(channels))
    between = [count for count in range(2, min(channels, 65)) if channels % count == 0] or [1]
    groups = g.choose(1, 1, 1, channels, g.one_of(between))
    if groups == 1:
        return 1, g.count(min(channels, 8), g.side(1), rarely=(9, 12, 16, 17, 33, 65, 130))
    return groups, g.count(1, 1, 1, 2, 2, 3, 4, rarely=(5, 8), odds=0.08)


def weighted(
    g: Sketch, x: DrawnTensor, weights: DrawnTensor, fan_in: int, shape: DrawnShape
) -> tuple[DrawnTensor | None, DrawnTensor]:
    """A bias or none, and the result of the convolution."""
    bias = g.operand(shape[1:2], x.dtype, (-1, 1), run_time=0.03) if g.chance(0.6) else None
    return bias, x.computed(shape, around_zero(fan_in * weights.magnitude * x.magnitude + 1), spread=x.spread)


def conv(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    batch, channels, *sides = x.shape
    (groups, filters), frame = grouping(g, channels), window(g, sides)
    is_overpadded = g.chance(0.06) and frame.auto_pad is None
    if is_overpadded:
        frame = replace(frame, begins=[g.choose(0, n, n + 1) for n in frame.extents], ends=frame.extents)
    fan_in = channels // groups * math.prod(frame.kernel)
    weights = g.weights([groups * filters, channels // groups, *frame.kernel], x.dtype, fan_in)
    bias, out = weighted(g, x, weights, fan_in, (batch, groups * filters, *frame.output(sides)))
    # A window that holds nothing but padding gives the bias alone.
    out.spread &= not is_overpadded
    attributes = frame.attributes()
    if g.chance(0.3) and frame.auto_pad is None:
        # PyTorch writes the defaults out.
        attributes |= {"strides": frame.strides, "dilations": frame.dilations, "pads": [*frame.begins, *frame.ends]}
        attributes["auto_pad"] = g.maybe("NOTSET")
    if g.chance(0.1):
        del attributes["kernel_shape"]
    return g.op("Conv", x, weights, bias, out=out, group=groups if groups > 1 else None, **attributes)


def pointwise_conv(g: Sketch, x: DrawnTensor, channels: int) -> DrawnTensor:
    """Bring `x` to a number of channels that the next operator needs. Without Conv, begin at a new input."""
    shape, ones = resized(x.shape, 1, channels), [1] * (x.rank - 2)
    if not (g.allows("Conv") and g.nodes and is_static(x.shape[1])):
        return g.input(shape, x.dtype)
    weights = g.weights([channels, x.shape[1], *ones], x.dtype, x.shape[1])
    bias, out = weighted(g, x, weights, x.shape[1], shape)
    return g.op("Conv", x, weights, bias, out=out, kernel_shape=ones)


def conv_transpose(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    batch, channels, *sides = x.shape
    (groups, filters), frame = grouping(g, channels), window(g, sides)
    extra = [g.between(0, stride - 1) if frame.auto_pad is None else 0 for stride in frame.strides]
    grown = [
        derived(side * stride if frame.auto_pad in _SAME else (side - 1) * stride + extent + more - begin - end, side)
        for side, stride, extent, more, begin, end in zip(
            sides, frame.strides, frame.extents, extra, frame.begins, frame.ends
        )
    ]
    require(min(grown) > 0)
    fan_in = channels // groups * math.prod(frame.kernel)
    weights = g.weights([channels, filters, *frame.kernel], x.dtype, fan_in)
    bias, out = weighted(g, x, weights, fan_in, (batch, groups * filters, *grown))
    # Positions that no tap reaches hold the bias alone.
    out.spread = False
    attributes = frame.attributes(output_padding=extra if any(extra) else None)
    cuts = list(zip(frame.begins, frame.ends))
    if g.opset >= 11 and not frame.auto_pad and all(0 <= begin - end <= 1 for begin, end in cuts) and g.chance(0.2):
        # The same pads, left for the reader to work out. ONNX's inference gives up on a result smaller than the input.
        require(is_static(*grown) and all(after >= before for after, before in zip(grown, sides)))
        attributes |= {"pads": None, "output_shape": grown}
    return g.op("ConvTranspose", x, weights, bias, out=out, group=groups if groups > 1 else None, **attributes)


# The opsets that brought ceil_mode and dilations.
_POOLS = {"MaxPool": (10, 10), "AveragePool": (10, 19), "LpPool": (18, 18)}


def pool(op_type: str, g: Sketch, x: DrawnTensor) -> DrawnTensor:
    sides, (ceil_since, dilations_since) = x.shape[2:], _POOLS[op_type]
    frame = window(g, sides, may_dilate=g.opset >= dilations_since)
    require(all(max(pads) < size for *pads, size in zip(frame.begins, frame.ends, frame.kernel)))
    ceil_mode = g.maybe(1, 1, 0, since=ceil_since) if frame.auto_pad is None else None
    output = frame.output(sides, bool(ceil_mode))
    require(frame.auto_pad in _SAME or frame.always_meets_data(sides, output))
    if ceil_mode or max(frame.dilations) > 1:
        pin(*sides)
    shape, attributes = (*x.shape[:2], *output), frame.attributes(ceil_mode=ceil_mode)
    if op_type == "MaxPool" and g.opset >= 8 and x.exact and x.spread and x.dtype == "float32" and g.chance(0.2):
        indices = DrawnTensor(shape, "int64", (0, x.size - 1))
        return g.ops(op_type, x, outs=[x.moved(shape), indices], storage_order=g.maybe(0, 1), **attributes)[0]
    if op_type == "MaxPool":
        return g.op(op_type, x, out=x.moved(shape), **attributes)
    if op_type == "LpPool":
        out = x.computed(shape, (0, x.magnitude * math.prod(frame.kernel)))
        return g.op(op_type, x, out=out, p=g.maybe(1, 2, 3), **attributes)
    out = x.computed(shape, span([0, *x.bounds]))
    return g.op(op_type, x, out=out, count_include_pad=g.maybe(1, 1, 0), **attributes)


def global_pool(op_type: str, g: Sketch, x: DrawnTensor) -> DrawnTensor:
    shape = (*x.shape[:2], *[1] * (x.rank - 2))
    if op_type == "GlobalLpPool":
        return g.op(op_type, x, out=x.computed(shape, (0, x.magnitude * x.size)), p=g.maybe(1, 2, 3))
    return g.op(op_type, x, out=x.moved(shape) if op_type == "GlobalMaxPool" else x.computed(shape, x.bounds))


OPERATORS = [
    OperatorGenerator("Conv", conv, FLOAT, FEATURE_MAPS, 40),
    OperatorGenerator("ConvTranspose", conv_transpose, FLOAT, FEATURE_MAPS, 5),
    OperatorGenerator("MaxPool", partial(pool, "MaxPool"), FLOAT, FEATURE_MAPS, 9),
    OperatorGenerator("MaxPool", partial(pool, "MaxPool"), BYTE, (4,), 2),
    OperatorGenerator("AveragePool", partial(pool, "AveragePool"), FLOAT, FEATURE_MAPS, 8),
    OperatorGenerator("LpPool", partial(pool, "LpPool"), FLOAT, FEATURE_MAPS, 0.6),
    OperatorGenerator("GlobalAveragePool", partial(global_pool, "GlobalAveragePool"), FLOAT, FEATURE_MAPS, 2),
    OperatorGenerator("GlobalMaxPool", partial(global_pool, "GlobalMaxPool"), FLOAT, FEATURE_MAPS, 0.6),
    OperatorGenerator("GlobalLpPool", partial(global_pool, "GlobalLpPool"), FLOAT, FEATURE_MAPS, 0.2, last_opset=21),
]
