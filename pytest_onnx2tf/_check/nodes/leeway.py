"""Where a right file with integer kernels need not follow its model step by step."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from pytest_onnx2tf._check.nodes.grids import Grid, is_quantized, shape_of
from pytest_onnx2tf._check.nodes.tflite_graph import TfliteGraph, indices
from pytest_onnx2tf._source.model import Array

_LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
# Their constant operands have the scale of their result.
_SHARING_A_SCALE = ("CONCATENATION", "MAXIMUM", "MINIMUM", "PADV2", "SELECT", "SELECT_V2")
_FAR_OUT = 1000
_USUAL_FLOORS, _USUAL_CEILINGS = (0, -1), (0, 1, 6)


def corrected_bias(file: TfliteGraph, operator: Any, level: float) -> tuple[Any, Array] | None:
    """The bias of an integer layer, and how far one step in each weight moves the sums of an input at ``level``.

    A quantizer takes the mean of that error off the bias. ``level`` is a share of the input's range.
    """
    operands = [file.tensors[index] for index in indices(operator.inputs) if index >= 0]
    if file.kind(operator) not in _LAYERS or len(operands) < 3 or not all(map(is_quantized, operands)):
        return None
    data, weights, bias = operands
    grid = Grid.of(data)
    if grid is None or weights.quantization.details is not None:
        return None
    terms = math.prod(shape_of(weights)) / max(math.prod(shape_of(bias)), 1)
    steps = np.asarray(weights.quantization.scale, np.float32).reshape(-1, 1)
    return bias, steps * np.float32(math.sqrt(terms) * level * grid.reach)


def saturable(file: TfliteGraph, operator: Any) -> list[Any]:
    """The operands in which the end of the range stands for any number beyond it, such as the fill of a max pool."""
    operands = indices(operator.inputs) if file.kind(operator) in _SHARING_A_SCALE else []
    return [file.tensors[index] for index in operands if Grid.of(file.tensors[index]) is not None]


def unsaturated(constant: Array, grid: Grid) -> Array:
    """With the entries at an end of the range far beyond it."""
    below, above = constant < grid.low + grid.step / 2, constant > grid.high - grid.step / 2
    return constant + (above.astype(np.float32) - below) * np.float32(_FAR_OUT * grid.reach)


def implied_clamps(grid: Grid | None) -> Iterator[tuple[str, float]]:
    """The operators and bounds for which the ends of a tensor's range may stand, as for a ReLU or a hard sigmoid."""
    if grid is not None:
        yield from (("MAXIMUM", bound) for bound in _USUAL_FLOORS if abs(grid.low - bound) <= grid.step)
        yield from (("MINIMUM", bound) for bound in _USUAL_CEILINGS if abs(grid.high - bound) <= grid.step)
