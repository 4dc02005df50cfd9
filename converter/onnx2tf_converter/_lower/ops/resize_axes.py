"""Where the elements of a resized axis come from.

Positions are computed in float32 and in ONNX Runtime's order of operations, since that decides ties between neighbours.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnx2tf_converter import _core as c
from onnx2tf_converter import _graph
from onnx2tf_converter._core import Dim, Tensor
from onnx2tf_converter._errors import InvalidModelError

# A scale with no larger a denominator times any size of an image is exact in float32.
_EXACT_DENOMINATOR = 64


def real(size: Dim) -> Tensor:
    return c.as_tensor(size, c.F32)


@dataclass(frozen=True)
class Axis:
    size: Dim
    resized: Dim
    scale: Tensor
    exact: bool
    """Whether the scale is known to be resized / size, with nothing lost by rounding the length."""
    roi: tuple[Tensor, Tensor] | None = None

    @property
    def unchanged(self) -> bool:
        return self.exact and self.size == self.resized and self.roi is None

    @property
    def factor(self) -> int | None:
        """The scale, if it is known to be a whole number."""
        ratio = self.resized // self.size if self.exact and self.size != 0 else None
        return ratio if isinstance(ratio, int) and ratio > 0 and ratio * self.size == self.resized else None

    def positions(self, transform: str) -> Tensor:
        """For each element of the result, its place in the input."""
        index, last = c.arange(self.resized, c.F32), real(self.size - 1)
        steps = real(c.max_dim(self.resized - 1, 1))
        match transform:
            case "asymmetric":
                return index / self.scale
            case "half_pixel":
                return (index + 0.5) / self.scale - 0.5
            case "pytorch_half_pixel":
                return self.positions("half_pixel") * real(c.min_dim(self.resized - 1, 1))
            case "half_pixel_symmetric" if self.exact:
                return self.positions("half_pixel")
            case "half_pixel_symmetric":
                # Counting from the middle, which is often a tie, leaves it unrounded.
                return (index - real(self.resized - 1) / 2) / self.scale + last / 2
            case "tf_half_pixel_for_nn":
                return (index + 0.5) / self.scale
            case "align_corners" if self.scale.const is None:
                # On a long axis the product rounds, and would move the elements of one that keeps its size.
                return c.where(c.equal(last, steps), index, index * last / steps)
            case "align_corners":
                return index * last / steps
            case "tf_crop_and_resize":
                start, end = self.roi or (real(0), real(1))
                spread = start * last + index * (end - start) * last / steps
                return c.where(real(self.resized) > 1, spread, (start + end) * 0.5 * last)
        raise InvalidModelError(f"{transform!r} is not a value of coordinate_transformation_mode")


def to_size(size: Dim, resized: Dim) -> Axis:
    resized = c.as_size(resized)
    if isinstance(resized, int) and (resized < 0 or (size == 0 and resized > 0)):
        raise InvalidModelError(f"an axis of size {size} cannot be resized to {resized}")
    return Axis(size, resized, real(1) if size == resized else real(resized) / real(size), exact=True)


def by_scale(size: Dim, scale: Tensor) -> Axis:
    if scale.const is None:
        return Axis(size, whole(real(size) * scale), scale, exact=False)
    number = float(scale.const)
    if not 0 < number < 2**31:
        raise InvalidModelError(f"{number} is not a scale")
    top, bottom = number.as_integer_ratio()
    if bottom <= _EXACT_DENOMINATOR:
        resized = size * top // bottom
        return Axis(size, resized, scale, exact=resized * bottom == size * top)
    length = real(size) * scale
    resized = whole(length)
    return Axis(size, resized, scale, exact=isinstance(resized, int) and c.is_splat(length, resized))


def keeping_aspect(axes: Sequence[Axis], policy: str) -> list[Axis]:
    if policy not in ("not_larger", "not_smaller"):
        raise InvalidModelError(f"{policy!r} is not a value of keep_aspect_ratio_policy")
    scales = c.stack([axis.scale for axis in axes], 0)
    scale = c.reduce("ReduceMin" if policy == "not_larger" else "ReduceMax", scales, [0], keepdims=False)
    result = []
    for axis in axes:
        length = scale * real(axis.size)
        resized = whole(length + 0.5)
        result.append(Axis(axis.size, resized, scale, isinstance(resized, int) and c.is_splat(length, resized)))
    return result


def whole(length: Tensor) -> Dim:
    """A float that is not negative, rounded down to a size."""
    return c.as_size(c.dims_of(c.cast(length, c.I32))[0]) if length.const is None else int(length.const)


def entries(vector: Tensor) -> list[Tensor]:
    """The elements of a vector of scales.

    Exporters join constant scales for batch and channels to computed ones. Those stay constant here, so that their
    axes keep their sizes.
    """
    source = None if vector.value is None else vector.value.producer()
    known: list[float | None] = []
    for part in source.inputs if source is not None and source.op_type == "Concat" else ():
        if (array := _graph.const_of(part)) is None:
            break
        known += array.tolist()
    return [c.constant(known[at], c.F32) if at < len(known) else vector[at] for at in range(vector.size)]
