"""A row of the table of blocks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from pytest_onnx2tf.strategies._blocks.writer import Writer
from pytest_onnx2tf.strategies._tensor import DrawnTensor


@dataclass(frozen=True)
class Block:
    write: Callable[[Writer, DrawnTensor], DrawnTensor]
    """Adds the nodes, which read the given tensor where it suits them, and returns the result."""
    ranks: tuple[int, ...] = (4, 4, 3, 3, 2)
    """Of that tensor. A rank that is repeated is drawn more often."""
    weight: float = 1.0
    """How often it is drawn: about how many converters recognise it, times how many spellings it has."""

    @property
    def name(self) -> str:
        return self.write.__name__
