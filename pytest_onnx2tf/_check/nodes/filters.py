"""Open the channels that a clamp keeps shut, where the input's range is too narrow for loud noise to do it.

No input of a bounded range excites a filter more than the one with the signs of its own weights.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from onnx import NodeProto, numpy_helper

from pytest_onnx2tf._check.nodes.hard_values import Drawer, Kind
from pytest_onnx2tf._check.nodes.model_side import ModelSide
from pytest_onnx2tf._check.nodes.operators import WEIGHTED
from pytest_onnx2tf._source.graph import attribute
from pytest_onnx2tf._source.model import Array

_SHUTTING = ("Relu", "Clip", "HardSwish", "HardSigmoid", "ThresholdedRelu")
_MOST_DRAWS = 4

_Place = tuple[int | slice, ...]


@dataclass(frozen=True)
class Patterns:
    """Each window of the input, in turn, holds the ends of the range by the signs of one shut filter."""

    natural: Array
    ends: tuple[float, float]
    filters: Sequence[tuple[slice, Array]]
    """The input channels that each reads, and its weights."""
    windows: Sequence[tuple[_Place, _Place]]
    """The index of each before the channels' axis, and after it."""
    background: Drawer
    """For what no window covers."""
    kind: ClassVar[Kind] = Kind.PATTERNS

    @property
    def draws(self) -> int:
        return min(math.ceil(len(self.filters) / len(self.windows)), _MOST_DRAWS)

    @property
    def terms(self) -> int:
        """In each sum."""
        return self.filters[0][1].size

    def draw(self, number: int, rng: np.random.Generator) -> Array:
        array = np.array(self.background.draw(Kind.PLAIN, number, rng))
        for (before, after), (channels, weights) in zip(self.windows, self.filters[number * len(self.windows) :]):
            array[(*before, channels, *after)] = np.where(weights < 0, *self.ends)
        return array


def patterns(
    model: ModelSide,
    nodes: Sequence[NodeProto],
    natural: Array,
    result: Array,
    ends: tuple[float, float],
    background: Drawer,
) -> Patterns | None:
    """For a piece that starts with its one layer, if the sample leaves some of its channels shut."""
    layer, *rest = nodes
    stored = model.weight(layer.input[1]) if layer.op_type in ("Conv", "Gemm", "MatMul") else None
    if stored is None or {node.op_type for node in rest} & WEIGHTED or not any(n.op_type in _SHUTTING for n in rest):
        return None
    weights, axis = numpy_helper.to_array(stored), 1 if layer.op_type == "Conv" else -1
    if layer.op_type != "Conv":
        weights = weights if attribute(layer, "transB", 0) else weights.T
        if weights.ndim != 2 or attribute(layer, "transA", 0):
            return None
    if result.ndim != natural.ndim or result.shape[axis] != len(weights) or not result.size:
        return None
    by_channel = np.moveaxis(result, axis, 0).reshape(len(weights), -1)
    shut = np.flatnonzero(by_channel.max(1) <= 0)
    in_group, width = len(weights) // attribute(layer, "group", 1), weights.shape[1]
    filters = [(slice(each // in_group * width, (each // in_group + 1) * width), weights[each]) for each in shut]
    windows = _windows(layer, natural.shape, weights.shape[2:])
    return Patterns(natural, ends, filters, windows, background) if filters and windows else None


def _windows(layer: NodeProto, shape: Sequence[int], kernel: Sequence[int]) -> list[tuple[_Place, _Place]]:
    """Those that lie inside the input and do not overlap."""
    if layer.op_type != "Conv":
        return [(row, ()) for row in np.ndindex(*shape[:-1])]
    ones = [1] * len(kernel)
    settings = zip(shape[2:], kernel, attribute(layer, "strides", ones), attribute(layer, "dilations", ones))
    along = []
    for axis, (size, taps, stride, dilation) in enumerate(settings):
        extent = (taps - 1) * dilation + 1
        first = -_padding_before(layer, axis, size, extent, stride) % stride
        starts = range(first, size - extent + 1, math.ceil(extent / stride) * stride)
        along.append([slice(start, start + extent, dilation) for start in starts])
    return [((item,), place) for item in range(shape[0]) for place in itertools.product(*along)]


def _padding_before(conv: NodeProto, axis: int, size: int, extent: int, stride: int) -> int:
    mode = attribute(conv, "auto_pad", b"")
    if not mode.startswith(b"SAME"):
        return int(attribute(conv, "pads", [0] * (axis + 1))[axis])
    total = max((math.ceil(size / stride) - 1) * stride + extent - size, 0)
    return total // 2 if mode == b"SAME_UPPER" else total - total // 2
