"""The weights with which Resize and the samplers blend neighbouring elements."""

from __future__ import annotations

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._errors import ConversionError

# How far from a position the elements that count can be.
RADIUS = {"linear": 1, "cubic": 2}


def weight_at(distance: Tensor, mode: str, a: float = -0.75) -> Tensor:
    """The triangle, or Keys' cubic with the parameter `a`."""
    d = abs(distance)
    if mode == "linear":
        return c.maximum(1 - d, 0)
    near, far = c.minimum(d, 1), c.clip(d, 1, 2)
    # Each piece is zero where the other applies.
    return (near - 1) * ((near * (a + 2) - 1) * near - 1) + (far - 1) * (far - 2) * (far - 2) * a


def neighbours(positions: Tensor, mode: str) -> list[tuple[Tensor, Tensor]]:
    """The int32 index and the weight of each element around the positions. An index may be outside its axis."""
    floor = c.floor(positions)
    first, fraction = c.cast(floor, c.I32), positions - floor
    if mode == "linear":
        return [(first, 1 - fraction), (first + 1, fraction)]
    return [(first + offset, weight_at(fraction - offset, mode)) for offset in (-1, 0, 1, 2)]


def lies_within(indices: Tensor, size: c.Dim) -> Tensor:
    """1.0 for an index that an axis of this size has, and 0.0 for any other."""
    return c.cast((indices >= 0) & (indices < size), c.F32)


def unrounded(x: Tensor) -> ConversionError:
    """The refusal to interpolate integers."""
    return ConversionError(
        f"ONNX does not say how interpolated {x.dtype} values are rounded, and its runtimes differ",
        hint="Cast the input to float32 before the node.",
    )
