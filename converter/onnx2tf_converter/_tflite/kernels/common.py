"""Sets of dtypes, and the ways of writing that many kernels share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import onnx_ir as ir
from ai_edge_litert import schema_py_generated as schema

from onnx2tf_converter._core import BOOL, F32, I8, I16, I32, I64, U8
from onnx2tf_converter._graph import attr
from onnx2tf_converter._tflite.writer import SubgraphWriter, options

FLOAT = frozenset({F32})
LOGICAL = frozenset({BOOL})
# Kernels take 8-bit and 16-bit operands to be quantized, so arithmetic on them is done wider.
ARITHMETIC = frozenset({F32, I32, I64})
NUMERIC = ARITHMETIC | {I8, U8, I16}
STORABLE = NUMERIC | LOGICAL
# The highest rank that kernels without a limit of their own have been seen to get right.
ANY_RANK = 9

Write = Callable[[SubgraphWriter, ir.Node], object]


def direct(name: str, kind: str | None = None, **fields: Any) -> Write:
    """A builtin with the node's own operands and results."""
    return lambda out, node: out.op(name, node.inputs, node.outputs, options(kind, **fields) if kind else None)


def activation(node: ir.Node) -> int:
    """The activation that was fused into a node, by its TFLite name."""
    return getattr(schema.ActivationFunctionType, attr(node, "activation", "NONE"))
