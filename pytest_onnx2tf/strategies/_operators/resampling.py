"""Operators that read a feature map at computed coordinates."""

from __future__ import annotations

import math
from fractions import Fraction

from pytest_onnx2tf.strategies._operators.entry import FEATURE_MAPS, OperatorGenerator
from pytest_onnx2tf.strategies._sketch import Sketch
from pytest_onnx2tf.strategies._tensor import (
    FLOAT,
    DrawnShape,
    DrawnTensor,
    around_zero,
    derived,
    is_static,
    pin,
    require,
    scaled,
    span,
)

_HALF = Fraction(1, 2)
_SCALES = tuple(map(Fraction, (2, 2, 2, 2, 3, 0.5, 0.5, 1.5, 0.75, 2.5, 1, 4, 0.25, 8)))
_CUBIC_OVERSHOOT = 4
_LONGEST_RESAMPLED = 130


def _source_position(mode: str, index: int, old: int, new: int, scale: Fraction) -> Fraction:
    if mode == "asymmetric":
        return index / scale
    if mode == "pytorch_half_pixel" and new == 1:
        return Fraction(0)
    offset = old * _HALF * (1 - new / (old * scale)) if mode == "half_pixel_symmetric" else 0
    return offset + (index + _HALF) / scale - _HALF


def _rounds_alike(mode: str, nearest: str | None, old: int, new: int, scale: Fraction) -> bool:
    """Whether each nearest neighbour is the same in float32 as in exact arithmetic."""
    power_of_two = (scale.numerator * scale.denominator).bit_count() == 1
    if power_of_two and new == old * scale:
        return True
    tie = 0 if nearest in ("floor", "ceil") else _HALF
    positions = (_source_position(mode, index, old, new, scale) for index in range(mode == "asymmetric", new))
    # With aligned corners a position is one quotient of small integers, which a float holds exactly at a tie.
    return mode == "align_corners" or all(position % 1 != tie for position in positions)


def _resampled(x: DrawnTensor, mode: str, shape: DrawnShape) -> DrawnTensor:
    if mode == "nearest":
        return x.moved(shape)
    return x.computed(shape, around_zero(_CUBIC_OVERSHOOT * x.magnitude) if mode == "cubic" else x.bounds)


def upsample(op_type: str, g: Sketch, x: DrawnTensor) -> DrawnTensor:
    """Upsample, and Resize as it was before opset 11."""
    mode = g.choose("nearest", "linear" if x.rank == 4 else "nearest")
    factors = [1, 1, *(g.choose(2, 2, 2, 1, 4, 8) for _ in x.shape[2:])]
    shape = scaled(x.shape, factors)
    scales = [float(factor) for factor in factors]
    written = scales if g.opset < 9 else g.literal(scales, "float32")
    return g.op(op_type, x, out=_resampled(x, mode, shape), mode=mode, scales=written)


def _new_sides(g: Sketch, sides: DrawnShape, by_sizes: bool) -> tuple[list[int], list[Fraction]]:
    if by_sizes:
        sizes = [g.count(2 * side, g.between(1, 9), rarely=(13, 24, 33)) for side in sides]
        return sizes, [Fraction(new, old) for new, old in zip(sizes, sides)]
    scales = [g.one_of(_SCALES)] * len(sides) if g.chance(0.6) else [g.one_of(_SCALES) for _ in sides]
    sizes = [derived(math.floor(side * scale), side) for side, scale in zip(sides, scales)]
    # Under a scale that keeps the size, ONNX Runtime copies and the spec interpolates.
    require(all(new > 0 and (new != old or scale == 1) for new, old, scale in zip(sizes, sides, scales)))
    return sizes, scales


def resize(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    # Further out, float32 no longer holds a coordinate precisely enough for two runtimes to agree.
    require(max(x.shape[2:]) <= _LONGEST_RESAMPLED)
    if g.opset < 11:
        return upsample("Resize", g, x)
    mode = g.choose("nearest", "nearest", "linear", "linear", "cubic" if x.rank == 4 else "linear")
    newer = ("half_pixel_symmetric",) if g.opset >= 19 else ()
    coordinates = g.choose(None, "half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", *newer)
    nearest = (
        g.maybe("floor", "floor", "ceil", "round_prefer_ceil", "round_prefer_floor") if mode == "nearest" else None
    )
    named, by_sizes = g.opset >= 18 and g.chance(0.25), g.chance(0.4)
    require(not by_sizes or named or is_static(*x.shape[:2]))
    sizes, scales = _new_sides(g, x.shape[2:], by_sizes)
    for old, new, scale in zip(x.shape[2:], sizes, scales):
        if by_sizes or scale not in (1, 2, 4, 8):
            pin(old)
        # The references disagree on whether these modes use the rounded or the exact new length.
        require(new == old * scale or coordinates not in ("align_corners", "pytorch_half_pixel"))
        require(mode != "nearest" or _rounds_alike(coordinates or "half_pixel", nearest, old, new, scale))
    empty = g.literal([], "float32") if g.opset < 13 else None
    # Named axes may come in any order.
    order = g.shuffled(range(len(sizes))) if named else range(len(sizes))
    factors = [*([] if named else [1, 1]), *(float(scales[at]) for at in order)]
    return g.op(
        "Resize",
        x,
        empty,
        empty if by_sizes else g.literal(factors, "float32"),
        g.literal([*([] if named else x.shape[:2]), *(sizes[at] for at in order)]) if by_sizes else None,
        out=_resampled(x, mode, (*x.shape[:2], *sizes)),
        mode=mode,
        coordinate_transformation_mode=coordinates,
        nearest_mode=nearest,
        cubic_coeff_a=g.maybe(-0.5) if mode == "cubic" else None,
        exclude_outside=g.maybe(0, 1) if mode == "cubic" else None,
        antialias=1 if g.opset >= 18 and mode != "nearest" and x.rank == 4 and g.chance(0.35) else None,
        axes=[2 + at for at in order] if named else None,
    )


def resize_other_axes(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    """Of a tensor that is channels-last already, or along the channels."""
    require(g.opset >= 11 and max(x.shape) <= _LONGEST_RESAMPLED)
    mode, factors = g.choose(("nearest", [1, 2, 2, 1]), ("linear", [1, 2, 2, 1]), ("nearest", [1, 2, 1, 1]))
    empty = g.literal([], "float32") if g.opset < 13 else None
    return g.op(
        "Resize", x, empty, g.literal(factors, "float32"), out=_resampled(x, mode, scaled(x.shape, factors)), mode=mode
    )


def crop_and_resize(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    """A region that may reach beyond the image. ONNX Runtime ignores it where a size stays the same."""
    sizes, fill = [g.side(), g.side()], g.maybe(0.0, 1.5)
    require(g.opset >= 13 and is_static(*x.shape) and max(x.shape[2:]) <= 16)
    require(all(1 < old != new > 1 for old, new in zip(x.shape[2:], sizes)))
    starts, ends = ([g.rng.uniform(*span_) for _ in sizes] for span_ in ((-0.2, 0.4), (0.6, 1.2)))
    return g.op(
        "Resize",
        x,
        g.literal([0, 0, *starts, 1, 1, *ends], "float32"),
        None,
        g.literal([*x.shape[:2], *sizes]),
        out=x.computed((*x.shape[:2], *sizes), span([fill or 0, *x.bounds])),
        mode="linear",
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=fill,
    )


def resize_keeping_aspect(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    """The sizes are only limits, and one of them leaves room."""
    require(g.opset >= 18 and is_static(*x.shape[2:]) and max(x.shape[2:]) <= 16)
    (policy, room), mode = g.choose(("not_larger", 3), ("not_smaller", -1)), g.choose("nearest", "linear")
    shape = scaled(x.shape, [1, 1, 2, 2])
    limits = g.literal([size + more for size, more in zip(shape[2:], g.shuffled([0, room]))])
    out = _resampled(x, mode, shape)
    return g.op("Resize", x, None, None, limits, out=out, mode=mode, axes=[2, 3], keep_aspect_ratio_policy=policy)


def grid_sample(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    require(x.rank == 4 or g.opset >= 20)
    require(min(x.shape[2:]) > 1)
    mode = g.choose("linear", "linear", "nearest", "cubic" if x.rank == 4 else "linear")
    sides = [min(g.side(1), 4) for _ in x.shape[2:]]
    grid = g.operand([x.shape[0], *sides, len(sides)], x.dtype, (-1.4, 1.4), run_time=0.7)
    return g.op(
        "GridSample",
        x,
        grid,
        out=x.computed((*x.shape[:2], *sides), around_zero(_CUBIC_OVERSHOOT * x.magnitude)),
        mode=mode if g.opset >= 20 or mode == "nearest" else f"bi{mode}",
        padding_mode=g.maybe("zeros", "border", "reflection"),
        align_corners=g.maybe(0, 1),
    )


def roi_align(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    count, height, width = g.between(1, 3), g.between(1, 3), g.between(1, 3)
    boxes = []
    for _ in range(count):
        (top, bottom), (left, right) = (sorted(g.rng.uniform(0, side) for _ in range(2)) for side in x.shape[2:])
        boxes.append([left, top, right, bottom])
    return g.op(
        "RoiAlign",
        x,
        g.literal(boxes, x.dtype, run_time=0.6),
        g.operand([count], "int64", (0, x.shape[0] - 1), run_time=0.5),
        out=x.computed((count, x.shape[1], height, width), span([0, *x.bounds])),
        output_height=height,
        output_width=width,
        mode=g.maybe("avg", "max"),
        sampling_ratio=g.maybe(1, 2),
        spatial_scale=g.maybe(0.5, 1.0),
        coordinate_transformation_mode=g.maybe("half_pixel", "output_half_pixel", since=16),
    )


OPERATORS = [
    OperatorGenerator("Resize", resize, FLOAT, FEATURE_MAPS, 8),
    OperatorGenerator("Resize", resize_other_axes, ("float32",), (4,), 0.6),
    OperatorGenerator("Resize", crop_and_resize, ("float32",), (4,), 0.6),
    OperatorGenerator("Resize", resize_keeping_aspect, ("float32",), (4,), 0.8),
    OperatorGenerator("Upsample", lambda g, x: upsample("Upsample", g, x), FLOAT, FEATURE_MAPS, 4),
    OperatorGenerator("GridSample", grid_sample, ("float32",), (4, 5), 1.5),
    OperatorGenerator("RoiAlign", roi_align, ("float32",), (4,), 1.5, last_opset=21),
]
