"""Resize and Upsample: by a builtin on the axes where that is exact, and by gathering on the others."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._core.spatial import by_planes
from onnx2tf_converter._errors import InvalidModelError
from onnx2tf_converter._lower.ops import resize_axes
from onnx2tf_converter._lower.ops.interpolation import RADIUS, lies_within, unrounded, weight_at
from onnx2tf_converter._lower.ops.resize_axes import Axis, real

# How the builtins can lay the result over the input.
_GRIDS = ("half_pixel", "asymmetric", "align_corners")
# The transforms whose step depends on the size, and not only on the scale.
_STRETCHING = ("align_corners", "tf_crop_and_resize")
_BUILTINS = {"nearest": "RESIZE_NEAREST_NEIGHBOR", "linear": "RESIZE_BILINEAR"}
# This near to a half, a position is a tie that float32 has missed. Newer releases of ONNX Runtime hold so too.
_TIE = 1e-6
_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "floor": c.floor,
    "ceil": c.ceil,
    "round_prefer_floor": lambda x: c.floor(x) + c.ceil(x - c.floor(x) - (0.5 + _TIE)),
    "round_prefer_ceil": lambda x: c.floor(x) + c.floor(x - c.floor(x) + (0.5 + _TIE)),
}


@dataclass(frozen=True)
class _Method:
    mode: str
    transform: str = "asymmetric"
    rounding: str | None = None
    """None is the rule before opset 11: up when shrinking, and otherwise down."""
    antialias: bool = False
    cubic_a: float = -0.75
    exclude_outside: bool = False
    extrapolation: float = 0.0

    def smooths(self, axis: Axis) -> bool:
        """Whether the filter may be wider than usual."""
        enlarges = axis.factor is not None or (axis.scale.const is not None and axis.scale.const >= 1)
        return self.antialias and not enlarges

    def nearest(self, axis: Axis) -> Tensor:
        positions = axis.positions(self.transform)
        if self.rounding is None:
            rounded = c.where(axis.scale < 1, c.ceil(positions), c.floor(positions))
        else:
            rounded = _ROUNDINGS[self.rounding](positions)
        return c.clip(c.cast(rounded, c.I32), 0, axis.size - 1)


def Upsample(
    x: Tensor,
    scales: Tensor | Sequence[float] | None = None,
    *,
    mode: str = "nearest",
    height_scale: float = 1.0,
    width_scale: float = 1.0,
) -> Tensor:
    if scales is None:
        # Before opset 7.
        scales = [1.0, 1.0, height_scale, width_scale]
    factors = scales if isinstance(scales, Tensor) else c.constant(scales, c.F32)
    plan = _plan(x, range(x.rank), factors, None, "stretch")
    return _resize(x, plan, _Method("linear" if mode == "bilinear" else mode))


def Resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    opset: int,
) -> Tensor:
    if opset < 11 and roi is not None:
        # The second input was the scales.
        return Upsample(x, roi, mode=mode)
    if nearest_mode not in _ROUNDINGS:
        raise InvalidModelError(f"{nearest_mode!r} is not a value of nearest_mode")
    plan = _plan(x, c.normal_axes(axes or range(x.rank), x.rank), scales, sizes, keep_aspect_ratio_policy)
    transform = coordinate_transformation_mode
    if transform == "tf_crop_and_resize" and roi is not None and roi.size != 0:
        bounds = c.reshape(roi, [2, len(plan)])
        for at, index in enumerate(plan):
            start, end = bounds[0, at], bounds[1, at]
            if not (c.is_splat(start, 0) and c.is_splat(end, 1)):
                plan[index] = dataclasses.replace(plan[index], roi=(start, end))
    filtering = (bool(antialias), cubic_coeff_a, bool(exclude_outside), extrapolation_value)
    return _resize(x, plan, _Method(mode, transform, nearest_mode, *filtering))


def _plan(x: Tensor, axes: Sequence[int], scales: Tensor | None, sizes: Tensor | None, policy: str) -> dict[int, Axis]:
    given = [vector for vector in (scales, sizes) if vector is not None and vector.size != 0]
    if len(given) != 1 or (given[0].shape != (len(axes),) and c.is_static(given[0].shape)):
        raise InvalidModelError(f"it needs either scales or sizes, with an entry for each of {len(axes)} axes")
    vector, old = c.reshape(given[0], [len(axes)]), [x.shape[axis] for axis in axes]
    if given[0] is scales:
        return dict(zip(axes, map(resize_axes.by_scale, old, resize_axes.entries(vector))))
    plan = list(map(resize_axes.to_size, old, c.dims_of(vector)))
    return dict(zip(axes, plan if policy == "stretch" else resize_axes.keeping_aspect(plan, policy)))


def _resize(x: Tensor, plan: dict[int, Axis], method: _Method) -> Tensor:
    if method.mode not in ("nearest", *RADIUS):
        raise InvalidModelError(f"{method.mode!r} is not a value of mode")
    plan = {index: axis for index, axis in sorted(plan.items()) if not axis.unchanged}
    shape = [plan[index].resized if index in plan else size for index, size in enumerate(x.shape)]
    if 0 in shape:
        return c.full(shape, 0, x.dtype)
    if plan and method.mode != "nearest" and not x.is_float:
        return _blend_levels(x, plan, method)
    x, done = _by_builtin(x, plan, method)
    for index, axis in plan.items():
        if index not in done:
            x = c.gather(x, method.nearest(axis), index) if method.mode == "nearest" else _blend(x, index, axis, method)
    for index, axis in plan.items():
        if axis.roi is not None:
            positions = c.unsqueeze(axis.positions(method.transform), range(1, x.rank - index))
            outside = (positions < 0) | (positions > axis.size - 1)
            x = x if c.is_splat(outside, False) else c.where(outside, method.extrapolation, x)
    return x


def _blend_levels(x: Tensor, plan: dict[int, Axis], method: _Method) -> Tensor:
    """ONNX Runtime's quantizer leaves a linear Resize on 8-bit levels, and its kernel truncates the result."""
    if x.dtype not in (c.I8, c.U8) or method.mode != "linear" or method.antialias:
        raise unrounded(x)
    c.note(
        "ONNX does not say how a linear Resize rounds integers. The file truncates, as ONNX Runtime does, "
        "and may differ from it by 1."
    )
    return c.cast(_resize(c.cast(x, c.F32), plan, method), x.dtype)


def _blend(x: Tensor, index: int, axis: Axis, method: _Method) -> Tensor:
    """Interpolate along one axis."""
    smooths = method.smooths(axis)
    squeeze = c.minimum(axis.scale, 1) if smooths else real(1)
    radius = resize_axes.whole(c.ceil(RADIUS[method.mode] / squeeze))
    positions = axis.positions(method.transform)[:, None]
    places = c.floor(positions) + (c.arange(2 * radius, c.F32) - (radius - 1))
    weights, sources = weight_at((places - positions) * squeeze, method.mode, method.cubic_a), c.cast(places, c.I32)
    if method.exclude_outside:
        weights = weights * lies_within(sources, axis.size)
    if method.exclude_outside or smooths:
        weights = weights / c.reduce_sum(weights, [1])
    sources = c.clip(sources, 0, axis.size - 1)
    behind = x.rank - 1 - index
    if smooths:
        terms = c.gather(x, sources, index) * c.unsqueeze(weights, range(2, 2 + behind))
        return c.reduce_sum(terms, [index + 1], keepdims=False)
    taps = (
        c.gather(x, sources[:, tap], index) * c.unsqueeze(weights[:, tap], range(1, 1 + behind))
        for tap in range(2 * radius)
    )
    return functools.reduce(operator.add, taps)


def _by_builtin(x: Tensor, plan: dict[int, Axis], method: _Method) -> tuple[Tensor, list[int]]:
    """Resize as many axes as one builtin gets right, and say which."""
    if not (x.is_float and 3 <= x.rank <= 5 and method.mode in _BUILTINS) or c.avoids(_BUILTINS[method.mode]):
        return x, []
    # An image that is already channels-last, as in models that came from TensorFlow.
    order = (0, 3, 1, 2) if x.rank == 4 and 1 in plan and 3 not in plan else tuple(range(x.rank))
    spatial = order[2:]
    fitting = {grid: [at for at in spatial if at in plan and _fits(grid, plan[at], method)] for grid in _GRIDS}
    grid, done = max(fitting.items(), key=lambda entry: len(entry[1]))
    if not done:
        return x, []
    if method.mode == "linear" and method.transform == "pytorch_half_pixel":
        for at in done:
            x = _first_if_single(x, at, plan[at])

    def resize_image(image: Tensor, axes: Sequence[int | None]) -> Tensor:
        sizes = [
            plan[spatial[axis]].resized if axis is not None and spatial[axis] in done else size
            for axis, size in zip(axes, image.shape[2:])
        ]
        if tuple(sizes) == image.shape[2:]:
            return image
        return c.emit("Resize", [image, c.vector(sizes)], [*image.shape[:2], *sizes], mode=method.mode, grid=grid)

    return c.transpose(by_planes(c.transpose(x, order), resize_image), np.argsort(order).tolist()), done


def _first_if_single(x: Tensor, index: int, axis: Axis) -> Tensor:
    """pytorch_half_pixel is half_pixel, except that a result of one element is the first and not the middle."""
    if axis.factor is not None or c.is_nonnegative(axis.resized - 2):
        return x
    return c.narrow(x, index, 0, 1 + c.min_dim(axis.resized - 1, 1) * (axis.size - 1))


def _fits(grid: str, axis: Axis, method: _Method) -> bool:
    """Whether the builtin on this grid gives ONNX's result."""
    if axis.roi is not None:
        return False
    if method.mode == "nearest":
        return _picks_alike(grid, axis, method)
    own = {"pytorch_half_pixel": "half_pixel", "half_pixel_symmetric": "half_pixel"}.get(method.transform)
    return grid == (own or method.transform) and (axis.exact or grid == "align_corners") and not method.smooths(axis)


def _picks_alike(grid: str, axis: Axis, method: _Method) -> bool:
    if axis.factor is not None and grid == "half_pixel" and method.transform not in _STRETCHING:
        # The picks repeat from one element to the next, so a short axis stands for all. This grid has no ties.
        axis = resize_axes.to_size(3, 3 * axis.factor)
    if not c.is_static([axis.size, axis.resized]) or (wanted := method.nearest(axis).const) is None:
        return False
    size, resized = int(axis.size), int(axis.resized)
    corners = grid == "align_corners"
    step = np.float32(size - 1) / (resized - 1) if corners and resized > 1 else np.float32(size) / resized
    positions = (np.arange(resized, dtype=np.float32) + 0.5 * (grid == "half_pixel")) * step
    picked = np.floor(positions.astype(np.float64) + 0.5 * corners)
    return np.array_equal(np.minimum(picked, size - 1), wanted)
