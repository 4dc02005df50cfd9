"""Write reflecting padding as mirrored strips, joined to the input.

LiteRT's MIRROR_PAD works out the source of each element by itself, which is many times slower than copying rows. It
also fails if another axis is empty.

Pad(x, [2, 1], mode="reflect")    ->    Concat(x[2:0:-1], x, x[-2:-3:-1])
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import onnx_ir as ir

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._graph import Dialect, attr, const_of

# Up to this many rows are sliced one by one, since no delegate takes a slice with a negative step.
_MAX_SINGLE_ROWS = 4


def split_reflection(graph: ir.Graph, dialect: Dialect) -> None:
    for node in graph:
        is_reflection = dialect.core and node.op_type == "Pad" and attr(node, "mode") == "reflect"
        if is_reflection and (pads := const_of(node.inputs[1])) is not None:
            c.current().rewrite(node, functools.partial(_with_strips, pads.reshape(2, -1).T.tolist()))


def _with_strips(pads: Sequence[Sequence[int]], x: Tensor, *_: Tensor) -> Tensor:
    """A core Pad reflects only by less than the length of the axis."""
    for axis, (before, after) in enumerate(pads):
        first, last = _mirrored(x, axis, 1, before), _mirrored(x, axis, x.shape[axis] - 1 - after, after)
        x = c.concat([*first, x, *last], axis)
    return x


def _mirrored(x: Tensor, axis: int, start: c.Dim, count: int) -> list[Tensor]:
    if count <= _MAX_SINGLE_ROWS:
        return [c.narrow(x, axis, start + row, 1) for row in reversed(range(count))]
    return [c.flip(c.narrow(x, axis, start, count), axis)]
