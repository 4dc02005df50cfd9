"""Valid values for an input that steers an operator: a scale, a pad, a shape, an axis or a count."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from onnx import NodeProto

from pytest_onnx2tf._record.record import Shape
from pytest_onnx2tf._source.graph import Graph, attribute

ShapeOf = Callable[[str], Shape | None]
"""A value's shape, if all of it is known."""


@dataclass(frozen=True)
class Parameter:
    """Any value from ``low`` to ``high`` is likely to be valid."""

    low: float
    high: float
    examples: tuple[tuple[float, ...], ...] = ()
    """Whole vectors that are valid, for a parameter whose entries depend on one another."""


@dataclass(frozen=True)
class _Use:
    node: NodeProto
    graph: Graph
    shape_of: ShapeOf
    length: int
    """How many entries the parameter has, or 0 if that is unknown."""

    @property
    def data(self) -> Shape:
        """The shape of the first input, or nothing if it is unknown."""
        return self.shape_of(self.node.input[0]) or ()

    @property
    def axis_size(self) -> int:
        default = -1 if self.node.op_type == "TopK" else 0
        axis = attribute(self.node, "axis", default)
        return self.data[axis] if -len(self.data) <= axis < len(self.data) else 1


def parameter(graph: Graph, node: NodeProto, position: int, shape_of: ShapeOf) -> Parameter | None:
    """What the node takes at this input, if it is a parameter."""
    op = "Reduce" if node.op_type.startswith("Reduce") else node.op_type
    if op == "Resize" and len(node.input) == 2:  # Opset 10 has no region of interest.
        op = "Upsample"
    found = _PARAMETERS.get((op, position))
    if found is None or isinstance(found, Parameter):
        return found
    shape = shape_of(node.input[position])
    return found(_Use(node, graph, shape_of, 0 if shape is None else math.prod(shape)))


def _sizes(use: _Use, *shapes: Sequence[int]) -> Parameter:
    """The shape that the model declares for the result, or else ``shapes``."""
    declared = use.shape_of(use.node.output[0])
    known = declared is not None and len(declared) == use.length
    return Parameter(1, 3, _examples([declared or ()] if known else shapes))


def _examples(vectors: Iterable[Sequence[float]]) -> tuple[tuple[float, ...], ...]:
    return tuple(map(tuple, vectors))


def _kept_axes(use: _Use) -> int:
    """Batch and channels are neither resized nor padded, unless the node names its axes."""
    return 2 if len(use.data) > 2 and attribute(use.node, "axes") is None else 0


def _scales(use: _Use) -> Parameter:
    kept = _kept_axes(use)
    vectors = ([1.0] * kept + [first + 0.5 * axis for axis in range(use.length - kept)] for first in (2.0, 1.3, 1.0))
    return Parameter(1, 2.5, _examples(vectors))


def _resized(use: _Use) -> Parameter:
    kept = use.data[: _kept_axes(use)]
    return _sizes(use, *([*kept, *range(first, first + use.length - len(kept))] for first in (7, 3)))


def _region(use: _Use) -> Parameter:
    kept = _kept_axes(use)
    cropped = use.length // 2 - kept
    return Parameter(0, 1, _examples([[0.0] * kept + [0.2] * cropped + [1.0] * kept + [0.9] * cropped]))


def _pads(use: _Use) -> Parameter:
    if attribute(use.node, "mode", b"constant") != b"reflect":
        return Parameter(0, 2)
    # A reflection is shorter than its axis.
    widest = [min(2, size - 1) for size in use.data]
    return Parameter(0, min(widest, default=1), _examples([widest * 2, [0] * len(widest) + widest]))


def _reshaped(use: _Use) -> Parameter:
    if not use.data or not use.length:
        return Parameter(1, 3)
    leading = (*use.data[::-1], *[1] * use.length)[: use.length - 1]
    return _sizes(use, [*leading, math.prod(use.data) // max(1, math.prod(leading))], [*leading, -1])


def _expanded(use: _Use) -> Parameter:
    padded = (*[1] * use.length, *use.data)[-use.length :]
    return _sizes(use, *([grown if size == 1 else size for size in padded] for grown in (3, 2)))


def _axes(use: _Use) -> Parameter:
    return Parameter(0, 0, _examples([range(-use.length, 0), range(use.length)]))


def _squeezed_axes(use: _Use) -> Parameter:
    return Parameter(0, 0, _examples([[axis for axis, size in enumerate(use.data) if size == 1][: use.length]]))


def _split_sizes(use: _Use) -> Parameter:
    parts = len(use.node.output)
    even = [use.axis_size // parts] * (parts - 1)
    return Parameter(1, 3, _examples([[*even, use.axis_size - sum(even)]]))


def _class_labels(use: _Use) -> Parameter:
    return Parameter(0, use.data[1] - 1 if len(use.data) > 1 else 0)


def _unpooled_positions(use: _Use) -> Parameter:
    """Each once, since ONNX does not say which of two values wins."""
    return Parameter(0, 0, _examples([range(use.length)]))


def _grid_size(use: _Use) -> Parameter:
    return Parameter(1, 3, _examples([[*use.data[:1], *range(2, use.length + 1)]]))


def _range_start(use: _Use) -> Parameter:
    """A few steps before a constant limit, so that the range is not empty."""
    limit, step = (use.graph.small_constant(name) for name in use.node.input[1:])
    if limit is None or step is None:
        return Parameter(-2, 0)
    low, high = sorted(float(limit.item() - steps * step.item()) for steps in (1, 4))
    return Parameter(low, high)


def _frame_length(use: _Use) -> Parameter:
    window = use.shape_of(use.node.input[2])
    return Parameter(window[0], window[0]) if window else Parameter(4, 8)


_COUNT, _STEP, _SHARE = Parameter(1, 3), Parameter(0.01, 0.1), Parameter(0.05, 0.95)
# By operator and position of the input.
_PARAMETERS: Mapping[tuple[str, int], Parameter | Callable[[_Use], Parameter]] = {
    ("Resize", 1): _region,
    ("Resize", 2): _scales,
    ("Resize", 3): _resized,
    ("Upsample", 1): _scales,
    ("Pad", 1): _pads,
    ("Reshape", 1): _reshaped,
    ("Expand", 1): _expanded,
    ("ConstantOfShape", 0): lambda use: _sizes(use),
    ("CenterCropPad", 1): Parameter(1, 8),
    ("AffineGrid", 1): _grid_size,
    ("Split", 1): _split_sizes,
    ("Squeeze", 1): _squeezed_axes,
    **dict.fromkeys([("Reduce", 1), ("Unsqueeze", 1), ("CumSum", 1), ("CumProd", 1), ("Pad", 3), ("Slice", 3)], _axes),
    ("Slice", 1): Parameter(0, 1),
    ("Slice", 2): Parameter(2, 8),
    ("Slice", 4): Parameter(1, 2),
    ("Range", 0): _range_start,
    ("Range", 1): Parameter(1, 8),
    **dict.fromkeys([("Range", 2), ("Tile", 1), ("Loop", 0), ("STFT", 1)], _COUNT),
    ("TopK", 1): lambda use: Parameter(1, min(3, use.axis_size)),
    ("OneHot", 1): Parameter(2, 8, ((7,), (3,), (2,))),
    ("DFT", 1): Parameter(4, 8),
    ("DFT", 2): Parameter(-2, -2),
    ("STFT", 3): _frame_length,
    **{(window, 0): Parameter(4, 16) for window in ("HannWindow", "HammingWindow", "BlackmanWindow")},
    ("MelWeightMatrix", 0): Parameter(2, 8),
    ("MelWeightMatrix", 1): Parameter(16, 32),
    ("MelWeightMatrix", 2): Parameter(8000, 16000),
    ("MelWeightMatrix", 3): Parameter(0, 100),
    ("MelWeightMatrix", 4): Parameter(2000, 3000),
    ("NonMaxSuppression", 2): Parameter(1, 8),
    **dict.fromkeys([("NonMaxSuppression", 3), ("Dropout", 1), ("Bernoulli", 0)], _SHARE),
    ("NonMaxSuppression", 4): Parameter(0, 0.5),
    ("RoiAlign", 2): lambda use: Parameter(0, use.axis_size - 1),
    ("MaxUnpool", 1): _unpooled_positions,
    ("TensorScatter", 2): Parameter(0, 1),
    ("RotaryEmbedding", 3): lambda use: Parameter(0, (use.shape_of(use.node.input[1]) or (1,))[0] - 1),
    ("NegativeLogLikelihoodLoss", 1): _class_labels,
    ("SoftmaxCrossEntropyLoss", 1): _class_labels,
    **dict.fromkeys([("QuantizeLinear", 1), ("DequantizeLinear", 1)], _STEP),
    **{(op, position): _STEP for op in ("QLinearConv", "QLinearMatMul") for position in (1, 4)},
    **dict.fromkeys([("QLinearConv", 6), ("QLinearMatMul", 6)], Parameter(0.5, 2)),
}
