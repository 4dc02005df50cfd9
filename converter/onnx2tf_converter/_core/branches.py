"""Nested graphs, and the choice between two of them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

import onnx_ir as ir

from onnx2tf_converter import _graph, _limits
from onnx2tf_converter._core.arithmetic import cast
from onnx2tf_converter._core.builder import current, emit_many, value_of
from onnx2tf_converter._core.selection import gather
from onnx2tf_converter._core.shaping import reshape
from onnx2tf_converter._core.tensor import BOOL, I32, Tensor
from onnx2tf_converter._errors import ConversionError, InvalidModelError


@contextlib.contextmanager
def tracing(graph: ir.Graph | None = None) -> Iterator[ir.Graph]:
    """Build a nested graph, or add to one. A refusal leaves nothing behind, so the caller may try another way."""
    builder = current()
    source = builder.source
    with builder.subgraph(graph) as inner:
        try:
            yield inner
        except ConversionError:
            discard(inner)
            raise
        finally:
            builder.source = source


def discard(graph: ir.Graph) -> None:
    """Drop a nested graph, which would otherwise still count as a reader of the values around it."""
    for node in reversed(graph):
        _graph.remove(node)


def inline(graph: ir.Graph) -> None:
    """Move the nodes of a nested graph into the current one. Its tensors and symbols are then valid here."""
    nodes = list(graph)
    graph.remove(nodes)
    current().graph.extend(nodes)


def count_retrace() -> None:
    """Account for lowering the same nodes once more, which takes exponential time where it nests."""
    builder = current()
    builder.retraces += 1
    if builder.retraces > _limits.MAX_RETRACES:
        raise ConversionError(
            f"its branches and loops need more than {_limits.MAX_RETRACES} copies of parts of the graph",
            hint="Fix the input sizes with input_shapes (--shape), so that the conditions are known.",
        )


def set_outputs(results: Sequence[Tensor]) -> None:
    graph = current().graph
    graph.outputs.extend([_graph.local(graph, value_of(result)) for result in results])


def as_condition(x: Tensor) -> Tensor:
    if x.dtype != BOOL:
        raise InvalidModelError(f"its condition is {x.dtype}, not bool")
    return reshape(x, [])


def require(condition: Tensor, x: Tensor) -> Tensor:
    """`x`, from a file that fails to run where `condition` is false: it then gathers a row that does not exist."""
    return reshape(gather(reshape(x, [1, x.size]), cast(~condition, I32), 0), x.shape)


def join(condition: Tensor, graphs: Sequence[ir.Graph], results: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    """The If node for two traced branches, whose results agree in rank and dtype."""
    for graph, tensors in zip(graphs, results):
        with tracing(graph):
            set_outputs(tensors)
    # Each symbol is made once, so a size that both branches give was not made in either.
    types = [([m if m == n else None for m, n in zip(a.shape, b.shape)], a.dtype) for a, b in zip(*results)]
    return emit_many("If", [condition], types, data=(), then_branch=graphs[0], else_branch=graphs[1])


def cond(condition: Tensor, then: Callable[[], list[Tensor]], otherwise: Callable[[], list[Tensor]]) -> list[Tensor]:
    """The results of one function or the other. They agree in rank and dtype, and their sizes may differ."""
    condition = as_condition(condition)
    if condition.const is not None:
        return then() if condition.const else otherwise()
    with tracing() as then_graph:
        first = then()
    with tracing() as else_graph:
        second = otherwise()
    if [(x.rank, x.dtype) for x in first] != [(x.rank, x.dtype) for x in second]:
        raise ConversionError(f"it gives either {first} or {second}, and a TFLite tensor has one rank and one dtype")
    return join(condition, [then_graph, else_graph], [first, second])
