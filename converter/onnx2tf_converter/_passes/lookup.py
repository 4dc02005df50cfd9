"""A one-hot vector times a matrix is a row of it. In core graphs only, as exports from Keras spell embeddings so.

Dense(Cast(Equal(ids[..., None], [0, 1, ..., n - 1])), w)    ->    Gather(rows of w and one of zeros, ids or n)
"""

from __future__ import annotations

import functools

import numpy as np
import onnx_ir as ir

from onnx2tf_converter import _core as c
from onnx2tf_converter._graph import Array, Dialect, const_of, shape_of
from onnx2tf_converter._passes.matching import Weights, along_axis, producer_of


def recognise_lookup(graph: ir.Graph, dialect: Dialect) -> None:
    weights = Weights(graph)
    for node in graph:
        cast = producer_of(node.inputs[0], "Cast") if node.op_type == "Dense" and dialect.core else None
        equal = cast and producer_of(cast.inputs[0], "Equal")
        if not equal or (table := weights.replaceable(node.inputs[1])) is None or not np.isfinite(table).all():
            continue
        hot = equal.outputs[0]
        for ids, classes in (equal.inputs, equal.inputs[::-1]):
            if ids is None or (known := const_of(classes)) is None or known.dtype.kind != "i":
                continue
            counting = np.array_equal(along_axis(known, hot, len(shape_of(hot)) - 1), np.arange(table.shape[1]))  # type: ignore[arg-type]
            if counting and shape_of(ids) == (*shape_of(hot)[:-1], 1):
                node.replace_input_with(0, ids)
                c.current().rewrite(node, functools.partial(_look_up, table))
                break


def _look_up(table: Array, ids: c.Tensor, _weights: c.Tensor, bias: c.Tensor | None = None) -> c.Tensor:
    outputs, classes = table.shape
    rows = c.constant(np.concatenate([table.T, np.zeros((1, outputs), table.dtype)]))
    ids = c.squeeze(ids, [-1])
    return c.gather(rows if bias is None else rows + bias, c.where((ids >= 0) & (ids < classes), ids, classes), 0)
