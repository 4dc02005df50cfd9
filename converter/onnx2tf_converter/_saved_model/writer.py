"""Tensors and scopes of a TensorFlow graph. Kernels say what to compute, and this feeds them and keeps the results."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._core import DType
from onnx2tf_converter._errors import ConversionError
from onnx2tf_converter._tf import tf

WriteTensorFlow: TypeAlias = Callable[["TensorFlowWriter", ir.Node], Any]


def relu6(x: Any) -> Any:
    """Relu6 itself only on a convolution's result.

    With oneDNN, TensorFlow takes `conv * relu6(conv + a) * b` for a hard-swish whatever `b` is, and drops it.
    """
    return tf.nn.relu6(x) if x.op.type == "BiasAdd" else tf.clip_by_value(x, 0, 6)


_ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "RELU": tf.nn.relu,
    "RELU6": relu6,
    "RELU_N1_TO_1": lambda x: tf.clip_by_value(x, -1, 1),
}


@dataclass(frozen=True)
class TensorFlowKernel:
    """What gives a core operator's results, and the dtypes and the highest rank that the CPU kernels take."""

    write: WriteTensorFlow
    dtypes: frozenset[DType]
    rank: int


def direct(function: Callable[..., Any]) -> WriteTensorFlow:
    """A function of the node's own operands."""
    return lambda out, node: function(*out.operands(node))


def tf_dtype(value: ir.Value) -> Any:
    assert value.dtype is not None
    return tf.as_dtype(value.dtype.numpy())


def static_shape(value: ir.Value) -> list[int | None]:
    return [size if isinstance(size, int) else None for size in _graph.shape_of(value)]


class TensorFlowWriter:
    def __init__(self, kernels: Mapping[str, TensorFlowKernel]) -> None:
        self._kernels = kernels
        self._tensors: ChainMap[ir.Value, Any] = ChainMap()

    def write(self, graph: ir.Graph, inputs: Sequence[Any] = ()) -> list[Any]:
        """Add a graph's nodes to the current TensorFlow graph, and return its outputs."""
        outer = self._tensors
        self._tensors = outer.new_child(dict(zip(graph.inputs, inputs)))
        try:
            for node in graph:
                self._write_node(node)
            return [self.tensor(value) for value in graph.outputs]
        finally:
            self._tensors = outer

    def _write_node(self, node: ir.Node) -> None:
        try:
            with tf.name_scope(re.sub(r"[^A-Za-z0-9_.-]", "_", node.name or "").lstrip("_-") or node.op_type):
                made = self._kernels[node.op_type].write(self, node)
                if (fused := _graph.attr(node, "activation")) is not None:
                    made = _ACTIVATIONS[fused](made)
            for value, tensor in zip(node.outputs, made if isinstance(made, list | tuple) else [made], strict=True):
                # An operator, since a shape that is only set on a tensor does not survive loading.
                shape = tf.TensorShape(static_shape(value))
                self._tensors[value] = tensor if tensor.shape.is_subtype_of(shape) else tf.ensure_shape(tensor, shape)
        except ValueError as error:
            # TensorFlow infers sizes too, and may prove that a node can never run. Any other error is a bug here.
            if "with input shapes" not in str(error):
                raise
            reason = f"TensorFlow refuses it: {str(error).partition(' for ')[0]}"
            raise ConversionError(reason, node=node.name, op_type=node.doc_string) from error

    def tensor(self, value: ir.Value) -> Any:
        if value not in self._tensors:
            self._tensors[value] = tf.constant(_graph.const_of(value))
        return self._tensors[value]

    def operands(self, node: ir.Node) -> list[Any]:
        return [None if value is None else self.tensor(value) for value in node.inputs]

    def filter(self, node: ir.Node, perm: Sequence[int], shape: Sequence[int] | None = None) -> Any:
        """A node's weights in TensorFlow's order of axes. Stored ones are rearranged now, not at run time."""
        weights = _graph.required(node, 1)
        if list(perm) == sorted(perm) and shape is None:
            return self.tensor(weights)
        if (array := _graph.const_of(weights)) is not None:
            return tf.constant(array.transpose(perm), shape=shape)
        moved = tf.transpose(self.tensor(weights), perm)
        return moved if shape is None else tf.reshape(moved, shape)
