"""Reading TensorFlow's graphs."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx2tf_converter._from_tensorflow.builder import Spec

# Operators that run only for an effect which changes no result.
_DIAGNOSTICS = frozenset({"Assert", "CheckNumerics", "CheckNumericsV2", "PrintV2"})
_READS = frozenset({"ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape"})


def spec_of(tensor: Any) -> Spec:
    """Types that NumPy or ONNX lacks are given as `object`."""
    dtype = tensor.dtype
    is_plain = dtype.is_bool or dtype.is_integer or dtype.is_floating
    shape = None if tensor.shape.rank is None else tuple(tensor.shape.as_list())
    return Spec(np.dtype(dtype.as_numpy_dtype if is_plain else object), shape)


def callees(op: Any) -> dict[str, Any]:
    """The graphs of the functions that an operator calls, by attribute."""
    graphs = {}
    for name in (attr.name for attr in op.op_def.attr if attr.type == "func"):
        # TensorFlow has no public way from a function's name to its graph.
        owner, called = op.graph, op.get_attr(name).name
        while (function := owner._get_function(called)) is None:
            owner = owner.outer_graph
        graphs[name] = getattr(function, "graph", None) or _graph_from_definition(function.cached_definition, op)
    return graphs


def _graph_from_definition(definition: Any, op: Any) -> Any:
    """For a function that was loaded as part of a graph, and never traced in this process."""
    from tensorflow.python.framework.function_def_to_graph import function_def_to_graph

    arguments = op.inputs[len(op.inputs) - len(definition.signature.input_arg) :]
    # The variables of a loop may change their shapes.
    shapes = [tensor.shape for tensor in (op.outputs if op.type.endswith("While") else arguments)]
    with op.graph.as_default():
        return function_def_to_graph(definition, input_shapes=shapes)


def live_operators(graph: Any) -> list[Any]:
    """Those that the outputs depend on and those that change state, each after the ones that it reads."""
    operators = graph.get_operations()
    pending = [(op, False) for op in reversed([*filter(_changes_state, operators), *(x.op for x in graph.outputs)])]
    ordered: dict[Any, None] = {}
    while pending:
        op, is_ready = pending.pop()
        if is_ready:
            ordered[op] = None
        elif op not in ordered:
            pending += [(op, True), *((tensor.op, False) for tensor in reversed(op.inputs))]
    return list(ordered)


def _changes_state(op: Any) -> bool:
    """Such an operator is never skipped: a later read of the variable would be frozen to the wrong value."""
    if not op.op_def.is_stateful or op.type in _DIAGNOSTICS or op.type in _READS:
        return False
    if graphs := callees(op).values():
        return any(_changes_state(inner) for graph in graphs for inner in graph.get_operations())
    return any(tensor.dtype.name == "resource" for tensor in op.inputs)


def origin(tensor: Any) -> Any:
    """The tensor that this one is a copy of."""
    while tensor.op.type == "Identity":
        tensor = tensor.op.inputs[0]
    return tensor
