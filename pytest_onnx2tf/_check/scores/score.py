"""What every figure of a data set has in common."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from pytest_onnx2tf._check.compared import ComparedSample


@dataclass(frozen=True)
class Remark:
    """How one sample counts against a figure."""

    harm: float
    """Above 0. Samples are ranked by it."""
    text: str


@dataclass(frozen=True)
class Score:
    kind: Literal["agreement", "accuracy", "metric"]
    value: float | None
    outputs: Sequence[str]
    of_reference: float | None = None
    shortfall: str = ""
    """How it misses its criterion, if it does."""
    doubt: str = ""
    """Why it would have met its criterion whatever the file computes, if so."""
    warnings: Sequence[str] = ()


class Scorer(Protocol):
    def add(self, sample: ComparedSample) -> Remark | None: ...

    def score(self) -> Score: ...
