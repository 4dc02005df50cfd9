"""Reading TensorFlow's graphs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx2tf_converter._from_tensorflow.builder import Spec
from onnx2tf_converter._tf import tf

STATE_HINT = "Make the state an input and an output, or export the model for inference (training=False)."
_READS = frozenset({"ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape"})


def spec_of(tensor: Any) -> Spec:
    """Types that NumPy or ONNX lacks are given as `object`."""
    dtype = tensor.dtype
    is_plain = dtype.is_bool or dtype.is_integer or dtype.is_floating
    shape = None if tensor.shape.rank is None else tuple(tensor.shape.as_list())
    return Spec(np.dtype(dtype.as_numpy_dtype if is_plain else object), shape)


def copy_operator(node_def: Any, inputs: Sequence[Any]) -> list[Any]:
    """Add an operator of this type and these attributes to the function that is being traced."""
    # The attributes with an underscore speak of the old graph: its placement, and the shapes that it had.
    attributes = {name: value for name, value in node_def.attr.items() if not name.startswith("_")}
    graph = tf.compat.v1.get_default_graph()
    # FuncGraph's public create_op is deprecated, and does not capture the tensors of enclosing functions.
    return list(graph._create_op_internal(node_def.op, list(inputs), name=node_def.name, attrs=attributes).outputs)


def callees(op: Any) -> list[Any]:
    """The graphs of the functions that an operator calls."""
    return tf.nest.flatten(called_graphs(op))


def called_graphs(op: Any) -> dict[str, Any]:
    """By attribute: a graph, or a list of them."""
    graphs = {}
    for attr in op.op_def.attr:
        if attr.type == "func":
            graphs[attr.name] = _graph_of(op.get_attr(attr.name).name, op)
        elif attr.type == "list(func)":
            graphs[attr.name] = [_graph_of(function.name, op) for function in op.get_attr(attr.name)]
    return graphs


def _graph_of(name: str, caller: Any) -> Any:
    # TensorFlow has no public way from a function's name to its graph.
    owner = caller.graph
    while (function := owner._get_function(name)) is None:
        owner = owner.outer_graph
    return getattr(function, "graph", None) or _graph_from_definition(function.cached_definition, caller)


def _graph_from_definition(definition: Any, op: Any) -> Any:
    """For a function that was loaded as part of a graph, and never traced in this process."""
    from tensorflow.python.framework.function_def_to_graph import function_def_to_graph

    arguments = op.inputs[len(op.inputs) - len(definition.signature.input_arg) :]
    # The variables of a loop may change their shapes.
    shapes = [tensor.shape for tensor in (op.outputs if op.type.endswith("While") else arguments)]
    with op.graph.as_default():
        return function_def_to_graph(definition, input_shapes=shapes)


def live_operators(graph: Any) -> list[Any]:
    """Those that the outputs depend on, each after the ones that it reads."""
    pending = [(tensor.op, False) for tensor in reversed(graph.outputs)]
    ordered: dict[Any, None] = {}
    while pending:
        op, is_ready = pending.pop()
        if is_ready:
            ordered[op] = None
        elif op not in ordered:
            pending += [(op, True), *((tensor.op, False) for tensor in reversed(op.inputs))]
    return list(ordered)


def changed_arguments(graph: Any) -> set[int]:
    """The positions of the variables that a function or its callees may assign to."""
    changed = []
    for op in graph.get_operations():
        called = callees(op)
        for function in called:
            changed += [op.inputs[index - len(function.inputs)] for index in changed_arguments(function)]
        if op.op_def.is_stateful and not called and op.type not in _READS:
            changed += filter(_is_resource, op.inputs)
    found = {position(graph, tensor) for tensor in changed}
    # A handle of unknown origin may be any of them.
    return {index for index, x in enumerate(graph.inputs) if _is_resource(x) and (index in found or None in found)}


def _is_resource(tensor: Any) -> bool:
    return tensor.dtype.name == "resource"


def position(graph: Any, tensor: Any) -> int | None:
    """Which argument of a function a tensor is, if it is one."""
    return next((index for index, argument in enumerate(graph.inputs) if argument is origin(tensor)), None)


def origin(tensor: Any) -> Any:
    """The tensor that this one is a copy of."""
    while tensor.op.type == "Identity":
        tensor = tensor.op.inputs[0]
    return tensor
