"""What a kernel asks of quantized tensors. The kernel table gives each operator that has an integer form its rule."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from onnx2tf_converter._core import I16, DType
from onnx2tf_converter._graph import Size
from onnx2tf_converter._tflite.quantization import Quantization


class Scaling(enum.Enum):
    """How the scale of a result goes with those of the operands."""

    KEPT = enum.auto()
    """The result has the scale of its one operand."""
    SHARED = enum.auto()
    """All operands must have the result's scale."""
    FIXED = enum.auto()
    """The kernel dictates the result's scale."""
    RESCALED = enum.auto()
    """The result has its own scale, within a ratio to each operand's."""
    PRODUCT = enum.auto()
    """The result has its own scale, within a ratio to the product of the operands'."""
    NONE = enum.auto()
    """No result is a real number."""


@dataclass(frozen=True)
class IntegerRule:
    scaling: Scaling
    operands: tuple[int, ...] | None = (0,)
    """The positions of the operands that are real numbers, weights and biases aside. None stands for all."""
    int16: bool = True
    """Whether the kernel takes int16 as well as int8."""
    rank: int | None = None
    """The highest rank, where that is lower than in float32."""
    steps: Mapping[DType, tuple[float, float]] = field(default_factory=dict, hash=False)
    """The finest and the coarsest scale of a computed operand that the kernel gets right, if it has such limits."""
    symmetric: int | None = None
    """The position of an operand whose zero point must be 0."""
    clamps_early: Callable[[ir.Node], bool] = lambda node: True
    """With a kept or shared scale: whether saturating the operands comes to the same as saturating the result."""
    fixed: Mapping[DType, Quantization] | None = None
    filter_axis: Callable[[ir.Node], int] | None = None
    """For a layer with weights as operand 1 and a bias as operand 2: the axis of the weights' output channels."""
    obstacle: Callable[[ir.Node, DType], str | None] | None = None
    """Why this node cannot use the integer kernel, if it cannot."""


def overflowing_sum(sizes: Sequence[Size], dtype: DType) -> str | None:
    """The obstacle of a kernel that adds up a block of these sizes in 32 bits. In int8 it takes millions of terms."""
    fixed = [size for size in sizes if isinstance(size, int)]
    most = 2**16 if dtype == I16 else 2**23
    if math.prod(fixed) > most or (dtype == I16 and len(fixed) < len(sizes)):
        return f"the {dtype} kernel may overflow on more than {most} terms"
    return None


KEEPS_SCALE = IntegerRule(Scaling.KEPT)
KEEPS_SCALE_UNCLAMPED = IntegerRule(Scaling.KEPT, clamps_early=lambda node: False)
RESCALES = IntegerRule(Scaling.RESCALED)
