"""Other forms for the nodes that LiteRT's GPU accelerator refuses, or takes and gets wrong.

The accelerator reads the first axis of a run-time tensor as the batch, whatever its rank, and aligns a constant with
the last axes. The two agree at rank 4. Which axis is first depends on the layout, so this comes after layout.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import onnx_ir as ir

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._graph import attr, const_of, shape_of
from onnx2tf_converter._layout.classes import BROADCASTING
from onnx2tf_converter._tflite.expansions import leaky, rewrite_nodes

_RANK = 4


def _lifted(x: Tensor) -> Tensor:
    return c.reshape(x, (1,) * (_RANK - x.rank) + x.shape)


def _elementwise_form(node: ir.Node) -> Callable[..., Tensor] | None:
    stored = [array for array in map(const_of, node.inputs) if array is not None and array.size > 1]
    live = [shape_of(value) for value in node.inputs if const_of(value) is None]
    result = shape_of(node.outputs[0])
    if not stored:
        return None
    # The accelerator broadcasts only the float constants of arithmetic, and nothing against them.
    whole = node.op_type == "Where" or stored[0].dtype != c.F32
    if whole:
        misread = len(result) < _RANK or any(array.shape != result for array in stored)
    else:
        spans_batch = any(array.ndim == len(result) < _RANK and len(array) > 1 for array in stored)
        misread = spans_batch or any(own != result for own in live)
    return functools.partial(_at_full_rank, node.op_type, whole) if misread else None


def _at_full_rank(op_type: str, whole: bool, *inputs: Tensor, **attributes: Any) -> Tensor:
    shape = c.broadcast(*(x.shape for x in inputs))
    full = (1,) * (_RANK - len(shape)) + shape

    def fitted(x: Tensor) -> Tensor:
        if x.const is not None and (x.size == 1 or not whole):
            return _lifted(x) if x.rank else x
        return c.expand(x, full)

    return c.reshape(c.elementwise(op_type, *map(fitted, inputs), **attributes), shape)


def _misreads_pads(node: ir.Node) -> bool:
    shape, pads = shape_of(node.inputs[0]), const_of(node.inputs[1])
    if pads is None:
        return False
    return bool(pads[0] or pads[len(shape)]) or len(shape) < 3 or (len(shape) == 3 and shape[0] != 1)


def _pad_off_the_batch(x: Tensor, pads: Tensor, fill: Tensor, *, mode: str) -> Tensor:
    amounts = c.ints_of(pads, "pads")
    first, *rest = [(0, 0)] * (_RANK - x.rank) + list(zip(amounts[: x.rank], amounts[x.rank :]))
    inner = c.pad(_lifted(x), [(0, 0), *rest], fill, mode)
    batch, height, width, channels = inner.shape
    whole = c.pad(c.reshape(inner, [1, batch, height * width, channels]), [(0, 0), first, (0, 0), (0, 0)], fill, mode)
    return c.reshape(whole, [whole.shape[1], height, width, channels][_RANK - x.rank :])


def _has_channel_slope(node: ir.Node) -> bool:
    shape, slope = shape_of(node.inputs[0]), const_of(node.inputs[1])
    return len(shape) == _RANK and slope is not None and slope.shape[-1:] == (slope.size,) == shape[-1:]


def _plain_cumsum(x: Tensor, axis: Tensor, *, exclusive: int, reverse: int) -> Tensor:
    """The accelerator ignores both options, and overwrites its operand, so it gets a negated copy."""
    (position,) = c.ints_of(axis, "axis")
    view = _lifted(c.around(x, position))
    view = c.flip(view, 2) if reverse else view
    if exclusive:
        view = c.narrow(c.pad(view, [(0, 0), (0, 0), (1, 0), (0, 0)]), 2, 0, view.shape[2])
    total = c.cumsum(view * -1, 2) * -1
    return c.reshape(c.flip(total, 2) if reverse else total, x.shape)


def _operator_form(node: ir.Node) -> Callable[..., Tensor] | None:
    if node.op_type == "CumSum":
        return _plain_cumsum
    if node.op_type == "PRelu":
        return None if _has_channel_slope(node) else leaky
    return leaky if node.op_type == "LeakyRelu" and not 0 <= attr(node, "alpha") <= 1 else None


def _batch_form(node: ir.Node) -> Callable[..., Tensor] | None:
    if node.op_type in BROADCASTING:
        return _elementwise_form(node)
    if node.op_type == "Pad" and _misreads_pads(node):
        return _pad_off_the_batch
    if node.op_type == "Softmax" and len(shape_of(node.inputs[0])) == 1:
        return lambda x, axis: c.reshape(c.softmax(c.unsqueeze(x, [0]), 1), x.shape)
    return None


def suit_gpu(graph: ir.Graph, builder: c.Builder) -> None:
    # The first step writes arithmetic, which the second may have to change.
    for form_of in (_operator_form, _batch_form):
        rewrite_nodes(graph, builder, form_of)
