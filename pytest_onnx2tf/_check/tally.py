"""Count over a stream of samples in flat memory, and keep the few that the rules need to see."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pytest_onnx2tf._candidate.interface import Link, real_range
from pytest_onnx2tf._check.compared import ComparedSample, severity
from pytest_onnx2tf._check.scores.score import Remark, Score, Scorer
from pytest_onnx2tf._record.record import SampleResult, Shape
from pytest_onnx2tf._source.model import Array, is_float

_FIRST_KEPT = 3
_SHAPE_SETS_KEPT = 8
_FAILURES_KEPT = 256
_FAILURES_KEPT_BYTES = 64 << 20
_WORST_LISTED = 20
_SHAPE_SETS_LISTED = 100
_CLIPPED_SHARE = 0.01


@dataclass(frozen=True)
class Totals:
    samples: int
    failed: int
    """How many samples fail a criterion for single samples."""
    failures_not_kept: int
    compared_a_number: bool
    scores: Sequence[tuple[Score, int]]
    """Each with the position, among the kept samples, of the one that harmed it most."""
    worst: Sequence[SampleResult]
    steps: Sequence[SampleResult]
    input_shapes: Sequence[Mapping[str, Shape]]
    warnings: Sequence[str]


def has_number(array: Array) -> bool:
    if not isinstance(array, np.ndarray):
        return True  # A sequence or a map.
    return bool(array.size) and not (is_float(array.dtype) and np.isnan(array).all())


class Tally:
    def __init__(self, inputs: Sequence[Link], scorers: Sequence[Scorer], *, stepping: bool) -> None:
        self._quantized_inputs = [link for link in inputs if link.grid]
        self._scorers, self._stepping = scorers, stepping
        self._count = self._failed = 0
        self._compared_a_number = False
        self._input_shapes: dict[tuple[tuple[str, Shape], ...], None] = {}
        self._clipped: dict[str, float] = {}
        self._steps: list[SampleResult] = []
        self._worst: list[tuple[tuple[float, ...], int, SampleResult]] = []
        # The samples that are kept whole.
        self._typical: list[ComparedSample] = []
        self._worst_of_output: dict[str, ComparedSample] = {}
        self._most_harmful: dict[int, tuple[float, ComparedSample]] = {}
        self._failures: list[ComparedSample] = []
        self._failure_bytes = 0

    def add(self, sample: ComparedSample) -> None:
        self._count += 1
        self._failed += 0 if sample.passed else 1
        if not self._compared_a_number:
            self._compared_a_number = any(map(has_number, sample.example.expected.values()))
        self._note_clipping(sample)
        self._keep(sample)
        self._list(sample, list(self._scored(sample)))

    def finish(self) -> tuple[list[ComparedSample], Totals]:
        """The kept samples, the first ones first, and what was counted."""
        harmful = [sample for _, sample in self._most_harmful.values()]
        candidates = (*self._typical, *self._worst_of_output.values(), *harmful, *self._failures)
        kept = {sample.example.number: sample for sample in candidates}
        positions = {number: position for position, number in enumerate(kept)}
        harmed_at = {index: positions[sample.example.number] for index, (_, sample) in self._most_harmful.items()}
        totals = Totals(
            samples=self._count,
            failed=self._failed,
            failures_not_kept=self._failed - sum(not sample.passed for sample in kept.values()),
            compared_a_number=self._compared_a_number,
            scores=[(scorer.score(), harmed_at.get(index, 0)) for index, scorer in enumerate(self._scorers)],
            worst=[result for _, _, result in sorted(self._worst, reverse=True)],
            steps=self._steps,
            input_shapes=[dict(shapes) for shapes in self._input_shapes],
            warnings=list(self._clipping_warnings()),
        )
        return list(kept.values()), totals

    def _keep(self, sample: ComparedSample) -> None:
        shapes = tuple((name, getattr(array, "shape", ())) for name, array in sample.example.sample.arrays.items())
        is_new_size = shapes not in self._input_shapes
        if self._count <= _FIRST_KEPT or (is_new_size and len(self._typical) < _SHAPE_SETS_KEPT):
            self._typical.append(sample)
        if len(self._input_shapes) < _SHAPE_SETS_LISTED:
            self._input_shapes[shapes] = None
        for name, output in sample.outputs.items():
            worst = self._worst_of_output.setdefault(name, sample)
            if severity(output.comparison) > severity(worst.outputs[name].comparison):
                self._worst_of_output[name] = sample
        has_room = len(self._failures) < _FAILURES_KEPT and self._failure_bytes < _FAILURES_KEPT_BYTES
        if not sample.passed and has_room:
            self._failures.append(sample)
            self._failure_bytes += sample.example.size

    def _scored(self, sample: ComparedSample) -> Iterator[Remark]:
        for index, scorer in enumerate(self._scorers):
            if remark := scorer.add(sample):
                if index not in self._most_harmful or remark.harm > self._most_harmful[index][0]:
                    self._most_harmful[index] = remark.harm, sample
                yield remark

    def _list(self, sample: ComparedSample, remarks: Sequence[Remark]) -> None:
        comparisons = [output.comparison for output in sample.outputs.values()]
        errors = [c.relative_error for c in comparisons if c.relative_error is not None]
        problems = [problem for comparison in comparisons for problem in comparison.problems]
        result = SampleResult(
            number=sample.example.number,
            name=sample.example.sample.name,
            passed=sample.passed,
            relative_error=max(errors, default=None),
            max_abs_error=max((c.max_abs_error for c in comparisons if c.max_abs_error is not None), default=None),
            snr_db=min((c.snr_db for c in comparisons if c.snr_db is not None), default=None),
            problem=next(iter([*problems, *(remark.text for remark in reversed(remarks))]), ""),
        )
        if self._stepping:
            self._steps.append(result)
        rank = (0 if sample.passed else 1, sum(remark.harm for remark in remarks), max(errors, default=math.inf))
        heapq.heappush(self._worst, (rank, -result.number, result))
        if len(self._worst) > _WORST_LISTED:
            heapq.heappop(self._worst)

    def _note_clipping(self, sample: ComparedSample) -> None:
        for link in self._quantized_inputs:
            assert link.grid is not None
            (low, high), step = real_range(link.grid), link.grid.scale or 0
            array = sample.example.sample.arrays[link.spec.name]
            share = np.count_nonzero((array < low - step) | (array > high + step)) / max(array.size, 1)
            self._clipped[link.spec.name] = max(share, self._clipped.get(link.spec.name, 0))

    def _clipping_warnings(self) -> Iterator[str]:
        """The error that follows from an input that a quantized file cannot hold is not the converter's."""
        for link in self._quantized_inputs:
            if link.grid and (share := self._clipped[link.spec.name]) > _CLIPPED_SHARE:
                low, high = real_range(link.grid)
                yield (
                    f"{share:.0%} of the input {link.spec.name!r} is outside the range that the file was calibrated "
                    f"for, {low:.3g} to {high:.3g}, and is clipped."
                )
