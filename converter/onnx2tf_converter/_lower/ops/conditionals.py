"""If.

Where the branches agree in rank, they become one core If. Where they do not, as when PyTorch squeezes an axis only if
its size is 1, each branch takes in the rest of the graph until they do. A branch often proves invalid on the way, for
it was never meant to run: the other then stands alone, behind a check of the condition.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor, branches
from onnx2tf_converter._errors import ConversionError, InvalidModelError
from onnx2tf_converter._lower.nested import Branching, BranchResult, Lowered, Subgraph
from onnx2tf_converter._lower.ops.containers import form, tensors_in, with_tensors


@dataclass(frozen=True)
class _Arm:
    """One branch, as far as it has been lowered."""

    taken_if: bool
    graph: ir.Graph
    outcome: BranchResult | InvalidModelError


def If(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> BranchResult:
    if len(then_branch.proto.output) != len(else_branch.proto.output):
        raise InvalidModelError("its branches have different numbers of outputs")
    known = branches.as_condition(c.current().computed.get(("condition", condition), condition)).const
    if known is not None:
        return (then_branch if known else else_branch).lower([])
    arms = [
        _extend(condition, taken_if, ir.Graph([], [], nodes=[]), functools.partial(branch.lower, []))
        for taken_if, branch in ((True, then_branch), (False, else_branch))
    ]
    return _merge(condition, arms)


def _extend(condition: Tensor, taken_if: bool, graph: ir.Graph, lower: Callable[[], BranchResult]) -> _Arm:
    try:
        with branches.tracing(graph):
            c.current().computed["condition", condition] = c.constant(taken_if)
            return _Arm(taken_if, graph, lower())
    except InvalidModelError as error:
        return _Arm(taken_if, graph, error)


def _then(outcome: BranchResult, rest: Lowered) -> BranchResult:
    return outcome.run(rest) if isinstance(outcome, Branching) else rest(outcome)


def _merge(condition: Tensor, arms: Sequence[_Arm]) -> BranchResult:
    first, second = (arm.outcome for arm in arms)
    if isinstance(first, InvalidModelError):
        if isinstance(second, InvalidModelError):
            raise first
        return _alone(condition, arms[1], second, first)
    if isinstance(second, InvalidModelError):
        return _alone(condition, arms[0], first, second)
    if isinstance(first, list) and isinstance(second, list) and list(map(form, first)) == list(map(form, second)):
        tensors = [[x for value in values for x in tensors_in(value)] for values in (first, second)]
        joined = iter(branches.join(branches.as_condition(condition), [arm.graph for arm in arms], tensors))
        return [with_tensors(value, joined) for value in first]
    source = c.current().source

    def run(rest: Lowered) -> BranchResult:
        c.current().source = source
        branches.count_retrace()
        steps = [functools.partial(_then, outcome, rest) for outcome in (first, second)]
        return _merge(condition, [_extend(condition, arm.taken_if, arm.graph, step) for arm, step in zip(arms, steps)])

    refusal = ConversionError(
        "its branches lead to results that differ in rank, dtype or length, and a TFLite tensor has one of each",
        hint="Fix the input sizes with input_shapes (--shape) if they decide the branch, or make the branches agree.",
    )
    return Branching(run, refusal._at(*source))


def _alone(condition: Tensor, arm: _Arm, outcome: BranchResult, error: InvalidModelError) -> BranchResult:
    """The one valid branch, in a file that fails where the model would take the other."""
    name, _ = c.current().source
    c.note(
        f"The file fails at run time if the condition of If {name!r} is {str(not arm.taken_if).lower()}, because "
        f"node {error.node!r} ({error.op_type}) is then invalid: {error.reason.rstrip('.')}."
    )
    branches.inline(arm.graph)
    holds = branches.as_condition(condition if arm.taken_if else ~condition)

    def checked(values: Sequence[Any]) -> list[Any]:
        if not all(map(tensors_in, values)):
            raise ConversionError(f"one of its branches is invalid: {error.reason}")
        return [with_tensors(value, (branches.require(holds, x) for x in tensors_in(value))) for value in values]

    if isinstance(outcome, Branching):
        return Branching(lambda rest: outcome.run(lambda values: rest(checked(values))), outcome.refusal)
    return checked(outcome)
