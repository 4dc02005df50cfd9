"""What a kernel asks of quantized tensors. The kernel table gives each operator that has an integer form its rule."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import onnx_ir as ir

from onnx2tf_converter._core import DType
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
    clamps_early: Callable[[ir.Node], bool] = lambda node: True
    """With a kept or shared scale: whether saturating the operands comes to the same as saturating the result."""
    fixed: Mapping[DType, Quantization] | None = None
    filter_axis: Callable[[ir.Node], int] | None = None
    """For a layer with weights as operand 1 and a bias as operand 2: the axis of the weights' output channels."""
    obstacle: Callable[[ir.Node, DType], str | None] | None = None
    """Why this node cannot use the integer kernel, if it cannot."""


KEEPS_SCALE = IntegerRule(Scaling.KEPT)
KEEPS_SCALE_UNCLAMPED = IntegerRule(Scaling.KEPT, clamps_early=lambda node: False)
RESCALES = IntegerRule(Scaling.RESCALED)
