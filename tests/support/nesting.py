"""Subgraphs for the tests of control flow."""

import numpy as np
from onnx import helper

from converting import Graph


def subgraph(g: Graph, build, *inputs):
    """The nodes that `build` adds to `g`, as a graph attribute. Each input is a dtype, or a dtype and a rank."""
    start, infos = len(g.nodes), []
    for position, described in enumerate(inputs):
        dtype, rank = described if isinstance(described, tuple) else (described, None)
        name = f"in{start}_{len(g.initializers)}_{position}"
        if dtype is list:
            infos.append(helper.make_tensor_sequence_value_info(name, 1, None))
        else:
            elem_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            infos.append(helper.make_tensor_value_info(name, elem_type, None if rank is None else [None] * rank))
    # Keeps the names of a nested subgraph's inputs apart from these.
    g.constant(0)
    outputs = [g.Identity(result) for result in build(*(info.name for info in infos))]
    inner = g.nodes[start:]
    # Names come from the number of nodes, so the outer graph keeps a harmless one for each that leaves it.
    g.nodes[start:] = [helper.make_node("Constant", [], [f"unused_{node.output[0]}"], value_int=0) for node in inner]
    return helper.make_graph(inner, f"graph{start}", infos, list(map(helper.make_empty_tensor_value_info, outputs)))


def branch(g, condition, then, otherwise, outputs=1):
    return g.If(condition, then_branch=subgraph(g, then), else_branch=subgraph(g, otherwise), outputs=outputs)


def loop(g, trips, condition, state, build, outputs=1, types=None):
    """`build` takes the iteration's number, the condition and the state, which is float32 unless `types` is given."""
    body = subgraph(g, build, (np.int64, 0), (bool, 0), *(types or [np.float32] * len(state)))
    return g.Loop(trips, condition, *state, body=body, outputs=outputs)
