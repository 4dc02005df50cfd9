"""What the file gave beside what the reference gave: for one sample, and for one value over several samples."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pytest_onnx2tf._candidate.interface import Link
from pytest_onnx2tf._check.expectation import Example
from pytest_onnx2tf._compare.measures import Criterion, compare
from pytest_onnx2tf._record.record import Comparison
from pytest_onnx2tf._source.model import Array


@dataclass(frozen=True)
class ComparedOutput:
    """One output on one sample."""

    actual: Array | None
    """In real numbers and in the model's layout. None if the file has no such output."""
    keep: Array | None
    """Which values count, if not all do."""
    comparison: Comparison


@dataclass(frozen=True)
class ComparedSample:
    example: Example
    outputs: Mapping[str, ComparedOutput]

    @property
    def passed(self) -> bool:
        return all(output.comparison.passed for output in self.outputs.values())

    @property
    def actual(self) -> dict[str, Array]:
        return {name: output.actual for name, output in self.outputs.items() if output.actual is not None}


@dataclass(frozen=True)
class ComparedValue:
    """One value on the samples that were kept: an output, or an intermediate value that stands in for one."""

    name: str
    expected: Sequence[Array]
    actual: Sequence[Array | None]
    criterion: Criterion
    keep: Sequence[Array | None]
    comparisons: Sequence[Comparison]
    link: Link | None = None

    @classmethod
    def of(
        cls,
        name: str,
        expected: Sequence[Array],
        actual: Sequence[Array | None],
        criterion: Criterion,
        keep: Sequence[Array | None] | None = None,
        link: Link | None = None,
    ) -> ComparedValue:
        """Compare the arrays of each sample."""
        masks = [None] * len(expected) if keep is None else keep
        comparisons = [compare(name, e, a, criterion, mask) for e, a, mask in zip(expected, actual, masks)]
        return cls(name, expected, actual, criterion, masks, comparisons, link)

    def held_to(self, criterion: Criterion, keep: Sequence[Array | None] | None = None) -> ComparedValue:
        """The same arrays under another criterion, or with other values counting."""
        masks = self.keep if keep is None else keep
        return ComparedValue.of(self.name, self.expected, self.actual, criterion, masks, self.link)

    @property
    def passed(self) -> bool:
        return all(comparison.passed for comparison in self.comparisons)

    def fails_on(self, position: int) -> bool:
        return position < len(self.comparisons) and not self.comparisons[position].passed

    @property
    def worst(self) -> Comparison:
        """Its ``sample`` is a position among the kept samples."""
        position = max(range(len(self.comparisons)), key=lambda at: severity(self.comparisons[at]))
        return replace(self.comparisons[position], sample=position)


def severity(comparison: Comparison) -> tuple[bool, float]:
    """A key by which failures come last, and larger errors after smaller ones."""
    return not comparison.passed, comparison.relative_error or 0
