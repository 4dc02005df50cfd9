"""On what share of all rows the file picks the same classes as the reference."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pytest_onnx2tf._check.compared import ComparedSample
from pytest_onnx2tf._check.scores.score import Remark, Score
from pytest_onnx2tf._compare.measures import Difference, top_k_agreement
from pytest_onnx2tf._source.model import Array, is_float


@dataclass
class Agreement:
    output: str
    top_k: int | None
    """None for an output of whole numbers, whose values must be equal."""
    class_axis: int = -1
    least: float | None = None
    """None if the figure is only reported."""
    rows: int = 0
    agreeing: int = 0

    def add(self, sample: ComparedSample) -> Remark | None:
        expected, output = sample.example.expected[self.output], sample.outputs[self.output]
        if output.actual is None or output.actual.shape != expected.shape or not expected.size:
            return None  # Either that fails the output by itself, or there is no row.
        agrees = self._agreeing(expected, output.actual, _without_shared_nan(expected, output.actual, output.keep))
        self.rows += agrees.size
        self.agreeing += int(np.count_nonzero(agrees))
        if agrees.all():
            return None
        differing = agrees.size - np.count_nonzero(agrees)
        if self.top_k == 1 and agrees.size == 1 and output.keep is None:
            return Remark(1, f"the top class is {output.actual.argmax()}, and the reference's is {expected.argmax()}")
        return Remark(differing / agrees.size, f"{self._subject} differ in {differing} of {agrees.size} {self._unit}")

    def _agreeing(self, expected: Array, actual: Array, keep: Array | None) -> Array:
        if self.top_k is not None:
            return top_k_agreement(Difference(expected, actual, keep), self.top_k, self.class_axis, keep)
        equal = np.asarray(expected == actual)
        return equal if keep is None else equal[keep]

    @property
    def _subject(self) -> str:
        return "the values" if self.top_k is None else f"the top {self.top_k}"

    @property
    def _unit(self) -> str:
        return "places" if self.top_k is None else "rows"

    def score(self) -> Score:
        if not self.rows:
            return Score("agreement", None, [self.output])
        share, shortfall = self.agreeing / self.rows, ""
        if self.least is not None and share < self.least:
            shortfall = (
                f"over all samples, {self._subject} differ in {self.rows - self.agreeing} of {self.rows} {self._unit}: "
                f"an agreement of {share:.1%}, below {self.least * 100:g}%"
            )
        return Score("agreement", share, [self.output], shortfall=shortfall)


def _without_shared_nan(expected: Array, actual: Array, keep: Array | None) -> Array | None:
    """Where both sides give NaN there is no class to agree on."""
    if not is_float(expected.dtype) or not (shared := np.isnan(expected) & np.isnan(actual)).any():
        return keep
    return ~shared if keep is None else keep & ~shared
