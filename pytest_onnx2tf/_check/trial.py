"""Run the candidate on the inputs, and judge each of its outputs."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

import pytest_onnx2tf._candidate.candidate as candidates
from pytest_onnx2tf._candidate.candidate import Candidate
from pytest_onnx2tf._candidate.interface import Binding, Link, feed, real_range
from pytest_onnx2tf._check.expectation import Expectation
from pytest_onnx2tf._compare.criteria import Criterion, Precision, criterion_for, mask_for, precision_of
from pytest_onnx2tf._compare.measures import compare
from pytest_onnx2tf._options.layout import layout_name
from pytest_onnx2tf._options.options import Options
from pytest_onnx2tf._record.record import Comparison
from pytest_onnx2tf._source.model import Array, Model, Sample
from pytest_onnx2tf._worker.client import Worker

_MOST_READINGS = 8


@dataclass(frozen=True)
class Judged:
    """One value on every sample: an output, or an intermediate value that stands in for one."""

    name: str
    expected: Sequence[Array]
    actual: Sequence[Array | None]
    criterion: Criterion
    keep: Sequence[Array | None]
    link: Link | None = None

    @functools.cached_property
    def comparisons(self) -> list[Comparison]:
        triples = zip(self.expected, self.actual, self.keep)
        return [compare(self.name, expected, actual, self.criterion, keep) for expected, actual, keep in triples]

    @property
    def passed(self) -> bool:
        return all(comparison.passed for comparison in self.comparisons)

    def fails_on(self, number: int) -> bool:
        return number < len(self.comparisons) and not self.comparisons[number].passed

    @property
    def worst(self) -> Comparison:
        number, found = max(enumerate(self.comparisons), key=lambda c: (not c[1].passed, c[1].relative_error or 0))
        return replace(found, sample=number) if number else found


@dataclass(frozen=True)
class Reading:
    """The verdicts under one choice of layouts."""

    inputs: Sequence[Link]
    outputs: Sequence[Judged]

    @property
    def failures(self) -> list[Judged]:
        return [output for output in self.outputs if not output.passed]

    @property
    def links(self) -> list[Link]:
        return [*self.inputs, *(output.link for output in self.outputs if output.link)]

    @property
    def open_layouts(self) -> dict[str, str]:
        """The layouts taken for those tensors whose shapes fit both."""
        return {link.spec.name: layout_name(link.perm) for link in self.links if link.other is not None}


@dataclass(frozen=True)
class Trial:
    """Everything that a check has settled before it runs the candidate."""

    worker: Worker
    model: Model
    options: Options
    candidate: Candidate
    binding: Binding
    expectation: Expectation

    @functools.cached_property
    def precision(self) -> Precision:
        return precision_of(self.model, self.candidate.facts, self.options.runtime)

    def judge(self) -> tuple[Reading, list[str]]:
        """Return the verdicts, and what there is to say about the layouts."""
        reading = self._best(explore=False)
        links = [link for link in reading.links if link.other is not None]
        if not links:
            return reading, []
        names = ", ".join(repr(link.spec.name) for link in links)
        if all(link.either for link in links):
            verb = "the nearest was" if reading.failures else "the file matches with"
            return reading, [f"Both layouts fit {names}; {verb} io_layout={reading.open_layouts}."]
        note = f"Both layouts fit {names}, so the check assumed io_layout={reading.open_layouts}."
        if reading.failures and not (other := self._best(explore=True)).failures:
            return reading, [f"{note} The file agrees with io_layout={other.open_layouts}: set that if it is meant."]
        return reading, [f"{note} Set io_layout to say which is meant, or to 'either'."]

    def _best(self, *, explore: bool) -> Reading:
        """The first reading that passes, or else the nearest. Only ``explore`` tries layouts that nobody allowed."""
        readings = []
        for inputs in itertools.islice(_input_choices(self.binding.inputs, explore), _MOST_READINGS):
            readings.append(self._read(inputs, explore))
            if not readings[-1].failures:
                return readings[-1]
        return min(readings, key=lambda reading: sum(map(_distance, reading.failures)))

    def _read(self, inputs: Sequence[Link], explore: bool) -> Reading:
        feeds = [feed(inputs, sample) for sample in self.expectation.samples]
        results = self.worker.call(candidates.run, self.candidate.artifact, self.options.runtime, feeds)
        links = {link.spec.name: link for link in self.binding.outputs(self.expectation.outputs[0], results[0])}
        outputs = []
        for name in self.model.outputs:
            link = links.get(name)
            judged = self._judged(name, link, results)
            if link and link.other and (link.either or explore) and not judged.passed:
                judged = min(judged, self._judged(name, link.flipped(), results), key=_distance)
            outputs.append(judged)
        return Reading(inputs, outputs)

    def _judged(self, name: str, link: Link | None, results: Sequence[Sequence[Array]]) -> Judged:
        expected = [outputs[name] for outputs in self.expectation.outputs]
        actual = [link.from_file(r[link.position], e.ndim) if link else None for r, e in zip(results, expected)]
        keep = [mask_for(self.options, name, s, e.shape) for s, e in zip(self.expectation.samples, expected)]
        criterion = criterion_for(self.model, name, expected[0].dtype, self.options, self.precision)
        return Judged(name, expected, actual, criterion, keep, link)


def _distance(judged: Judged) -> float:
    return 0.0 if judged.passed else 2.0 - (judged.worst.cosine or -1.0)


def _input_choices(links: Sequence[Link], explore: bool) -> Iterator[list[Link]]:
    """No input flipped, then all that may be, since files are mostly consistent, then the mixtures."""
    free = [link.position for link in links if link.other is not None and (link.either or explore)]
    for count in dict.fromkeys([0, len(free), *range(1, len(free))]):
        for flipped in itertools.combinations(free, count):
            yield [link.flipped() if link.position in flipped else link for link in links]


def clipping_warnings(links: Sequence[Link], samples: Sequence[Sample]) -> Iterator[str]:
    """Point out inputs that a quantized file cannot hold, since the error that follows is not the converter's."""
    for link, grid in ((link, link.grid) for link in links if link.grid):
        (low, high), step = real_range(grid), grid.scale or 0
        arrays = (sample[link.spec.name] for sample in samples)
        share = max(float(np.mean((array < low - step) | (array > high + step))) for array in arrays)
        if share > 0.01:
            yield (
                f"{share:.0%} of the input {link.spec.name!r} is outside the range that the file was calibrated "
                f"for, {low:.3g} to {high:.3g}, and is clipped."
            )
