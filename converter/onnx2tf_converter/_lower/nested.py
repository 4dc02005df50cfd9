"""How the driver and the control-flow lowerings hand graphs to each other."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import onnx

from onnx2tf_converter._errors import ConversionError

BranchResult: TypeAlias = "list[Any] | Branching"
Lowered: TypeAlias = Callable[[Sequence[Any]], BranchResult]


@dataclass(frozen=True)
class Subgraph:
    """A graph attribute. Each call of `lower` lowers it anew on the given inputs, into the builder's current graph."""

    proto: onnx.GraphProto
    lower: Lowered


@dataclass(frozen=True)
class Branching:
    """What a lowering returns to take over the rest of its graph, where no one set of results can stand for the node.

    `run` gets a function from the node's results to the graph's outputs, and returns the graph's outputs. Where those
    still differ it returns another Branching, for the graph around this one.
    """

    run: Callable[[Lowered], BranchResult]
    refusal: ConversionError
    """The error to raise where there is no more graph to take over."""


def settled(outcome: BranchResult) -> list[Any]:
    if isinstance(outcome, Branching):
        raise outcome.refusal
    return outcome
