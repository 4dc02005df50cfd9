"""A row of the table of operators."""

from __future__ import annotations

import math
from collections.abc import Callable, Container
from dataclasses import dataclass

from pytest_onnx2tf.strategies._sketch import Sketch
from pytest_onnx2tf.strategies._space import MAX_RANK
from pytest_onnx2tf.strategies._tensor import FLOAT, DrawnTensor

Generate = Callable[[Sketch, DrawnTensor], DrawnTensor]


def from_rank(least: int) -> range:
    return range(least, MAX_RANK + 1)


FEATURE_MAPS = (3, 4, 5)
LONG_LISTS = (3, 4, 5, 8, 10, 12, 17, 33)
"""Numbers of operands or results, past those at which converters cut a list into several."""


@dataclass(frozen=True)
class OperatorGenerator:
    op_type: str
    generate: Generate
    """Adds a node of `op_type` that reads the given tensor, with any nodes that it needs, and returns the result."""
    dtypes: tuple[str, ...] = FLOAT
    ranks: Container[int] = range(MAX_RANK + 1)
    weight: float = 1.0
    """How often it is drawn: about how common it is in models, times how much there is to get wrong."""
    names_axes: bool = False
    """Its meaning depends on the order of the axes, so a converter has to adapt it to a changed layout."""
    last_opset: float = math.inf
    """ONNX Runtime has no kernel for the later versions."""
