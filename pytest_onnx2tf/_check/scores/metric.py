"""The mean of the user's metric."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_onnx2tf._check.compared import ComparedSample
from pytest_onnx2tf._check.scores.score import Remark, Score
from pytest_onnx2tf._compare.boxes import NothingToMatch
from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._source.model import Array

# The sum is rounded, and a metric that is exactly its threshold on every sample must pass.
_ROUNDING = 1e-12


@dataclass
class MeanMetric:
    function: Callable[..., Any]
    outputs: Sequence[str]
    least: float | None
    """None if the figure is only reported."""
    total: float = 0.0
    count: int = 0
    measured_something: bool = False

    def add(self, sample: ComparedSample) -> Remark | None:
        if len(sample.actual) < len(self.outputs):
            return None  # The missing output fails by itself.
        value = self._value(sample)
        self.total += value
        self.count += 1
        self.measured_something |= not isinstance(value, NothingToMatch)
        if self.least is None or value >= self.least:
            return None
        return Remark(math.inf if math.isnan(value) else self.least - value, f"the metric is {value:.4g}")

    def _value(self, sample: ComparedSample) -> float:
        example = sample.example
        try:
            value = self.function(*map(_copied, (example.sample.arrays, example.expected, sample.actual)))
        except Exception as error:  # The boundary to the user's function.
            raise UsageError(f"metric failed on {example.sample.name}: {type(error).__name__}: {error}") from error
        if isinstance(value, float):
            return value
        number = np.asarray(value)
        if number.size != 1 or number.dtype.kind not in "biuf":
            raise UsageError(f"metric must return a number, but on {example.sample.name} it returned {value!r:.60}.")
        return float(number.item())

    def score(self) -> Score:
        if not self.count:
            return Score("metric", None, self.outputs)
        mean = float(self.total / self.count)
        if self.least is None:
            warning = "There is no min_metric, so the metric is reported and decides nothing."
            return Score("metric", mean, self.outputs, warnings=[warning])
        shortfall = doubt = ""
        if not mean >= self.least - _ROUNDING * abs(self.least):
            shortfall = f"the mean of the metric over all samples is {mean:.4g}, below min_metric={self.least:g}"
        elif not self.measured_something:
            doubt = "Neither side detects anything on any sample, so no box was compared. Give inputs with objects."
        return Score("metric", mean, self.outputs, shortfall=shortfall, doubt=doubt)


def _copied(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The function may change what it is given."""
    return {name: array.copy() for name, array in arrays.items()}
