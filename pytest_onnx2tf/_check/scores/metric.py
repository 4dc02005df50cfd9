"""The mean of the user's metric."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pytest_onnx2tf._check.compared import ComparedSample
from pytest_onnx2tf._check.scores.score import Remark, Score
from pytest_onnx2tf._compare.boxes import NothingToMatch
from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._source.model import Array, is_float
from pytest_onnx2tf._text import counted

# The sum is rounded, and a metric that is exactly its threshold on every sample must pass.
_ROUNDING = 1e-12


@dataclass
class MeanMetric:
    function: Callable[..., Any]
    outputs: Sequence[str]
    least: float | None
    """None if the figure is only reported."""
    unread: list[str] = field(default_factory=list)
    """The outputs that the metric alone judges, and has not looked at so far."""
    total: float = 0.0
    count: int = 0
    """The samples in the mean."""
    perfect: int = 0
    """Samples at +inf, as an SNR is for equal outputs. In the mean, one would hide all the others."""
    empty: int = 0
    """Samples with nothing to match. In the mean, many would hide the others."""
    with_nan: int = 0

    def add(self, sample: ComparedSample) -> Remark | None:
        if len(sample.actual) < len(self.outputs):
            return None  # The missing output fails by itself.
        value = self._value(sample)
        if isinstance(value, NothingToMatch):
            self.empty += 1
        elif value == math.inf:
            self.perfect += 1
        else:
            self.total += value
            self.count += 1
        if self.least is not None and (name := _output_with_new_nan(sample)):
            self.with_nan += 1
            return Remark(math.inf, f"{name!r} has NaN where the reference has none")
        if self.least is None or value >= self.least:
            return None
        return Remark(math.inf if math.isnan(value) else self.least - value, f"the metric is {value:.4g}")

    def _value(self, sample: ComparedSample) -> float:
        example, actual = sample.example, _Watched(_copied(sample.actual))
        try:
            value = self.function(_copied(example.sample.arrays), _copied(example.expected), actual)
        except Exception as error:  # The boundary to the user's function.
            raise UsageError(f"metric failed on {example.sample.name}: {type(error).__name__}: {error}") from error
        self.unread = [name for name in self.unread if name not in actual.read]
        if isinstance(value, float):
            return value
        number = np.asarray(value)
        if number.size != 1 or number.dtype.kind not in "biuf":
            raise UsageError(f"metric must return a number, but on {example.sample.name} it returned {value!r:.60}.")
        return float(number.item())

    def score(self) -> Score:
        if not (self.count or self.perfect or self.empty):
            return Score("metric", None, self.outputs)
        mean = float(self.total / self.count) if self.count else math.inf if self.perfect else 1.0
        if self.least is None:
            warning = "There is no min_metric, so the metric is reported and decides nothing."
            return Score("metric", mean, self.outputs, warnings=[warning])
        shortfall = doubt = ""
        if not mean >= self.least - _ROUNDING * abs(self.least):
            shortfall = f"the mean of the metric over all samples is {mean:.4g}, below min_metric={self.least:g}"
        elif self.with_nan:
            shortfall = f"on {counted(self.with_nan, 'sample')}, the file gives NaN where the reference does not"
        elif not (self.count or self.perfect):
            doubt = "Neither side detects anything on any sample, so no box was compared. Give inputs with objects."
        warnings = [
            f"The metric never reads the output {name!r}, so no criterion holds its values. Give it one by its name."
            for name in self.unread
        ]
        return Score("metric", mean, self.outputs, shortfall=shortfall, doubt=doubt, warnings=warnings)


class _Watched(dict[str, Array]):
    """The file's outputs, which note which of them are read."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        super().__init__(arrays)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Array:
        array = super().__getitem__(name)
        self.read.add(name)
        return array

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def __iter__(self) -> Iterator[str]:
        """With this overridden, ``dict(outputs)`` and ``**outputs`` go through ``__getitem__``."""
        return super().__iter__()

    def values(self) -> Any:
        return dict(self).values()

    def items(self) -> Any:
        return dict(self).items()


def _output_with_new_nan(sample: ComparedSample) -> str | None:
    """A metric may well pass over a NaN: ``argmax`` and comparisons do."""
    for name, actual in sample.actual.items():
        expected = sample.example.expected[name]
        if (
            is_float(actual.dtype)
            and np.isnan(actual).any()
            and not (is_float(expected.dtype) and np.isnan(expected).any())
        ):
            return name
    return None


def _copied(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The function may change what it is given."""
    return {name: array.copy() for name, array in arrays.items()}
