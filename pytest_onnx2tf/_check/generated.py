"""Generated samples, at sizes that both the reference and the file accept."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onnx2tf_converter import OptionError
from onnx2tf_converter._for_plugin import DEFAULT_SAMPLES, NamedSample, check_size
from pytest_onnx2tf._candidate.interface import Link, real_range
from pytest_onnx2tf._check.expectation import (
    FIRST_BATCH,
    Evaluate,
    Example,
    NoReference,
    Numbered,
    SampleStream,
    examples,
)
from pytest_onnx2tf._inputs.generating import CannotGenerate, generate
from pytest_onnx2tf._inputs.sizes import shape_choices
from pytest_onnx2tf._options.options import Options, Shapes
from pytest_onnx2tf._record.record import Shape
from pytest_onnx2tf._source.model import Model, is_float
from pytest_onnx2tf._source.references import ReferenceFailed
from pytest_onnx2tf._text import shape_text
from pytest_onnx2tf._worker.client import TaskFailed

ADVICE = "If the model needs particular sizes or values, give shapes= or inputs=."
_POSITIVE = (0.05, 0.95)

Ranges = Mapping[str, tuple[float, float]]


@dataclass(frozen=True)
class SampleGenerator:
    model: Model
    options: Options
    links: Sequence[Link] = ()
    """The file's inputs, which may fix sizes and ranges."""

    @property
    def total(self) -> int:
        return self._count * max(len(self.options.shape_sets), 1)

    @property
    def _count(self) -> int:
        return self.options.samples or DEFAULT_SAMPLES

    def start(self, evaluate: Evaluate) -> SampleStream:
        ranges = {link.spec.name: real_range(link.grid) for link in self.links if link.grid}
        stream = self._at_every_shape(evaluate, ranges)
        if not _has_nan(stream.first):
            return stream
        # Somewhere deep inside, the model takes a logarithm or a root of its input.
        positive = self._at_every_shape(evaluate, dict.fromkeys(self.model.inputs, _POSITIVE) | ranges)
        return stream if _has_nan(positive.first) else positive

    def _at_every_shape(self, evaluate: Evaluate, ranges: Ranges) -> SampleStream:
        fixed = {**dict(_sizes_in_file(self.links)), **(self.options.input_shapes or {})}
        streams = []
        for index, shapes in enumerate(self.options.shape_sets or [{}]):
            numbers = range(index * self._count, (index + 1) * self._count)
            streams.append(self._first_accepted(evaluate, {**fixed, **shapes}, numbers, ranges))
        first = [example for stream in streams for example in stream.first]
        return SampleStream(first, itertools.chain.from_iterable(stream.rest for stream in streams))

    def _first_accepted(self, evaluate: Evaluate, fixed: Shapes, numbers: range, ranges: Ranges) -> SampleStream:
        """Try sizes until the model takes them. Where any are free, the last sample has others if it takes those."""
        complaint = None
        tried = numbers[: 1 if self.options.feedback else FIRST_BATCH]
        may_vary = len(numbers) > 1 and not self.options.shapes and not self.options.feedback
        for shapes, *other_shapes in shape_choices(self.model.inputs, fixed):
            try:
                first = examples(evaluate, self._drawn(shapes, tried, ranges))
            except ReferenceFailed as failure:
                where = ", ".join(f"{name} {shape_text(shape)}" for name, shape in shapes.items())
                complaint = complaint or f"{failure} (with generated inputs {where})"
                continue
            later = numbers[len(tried) :]
            if last := self._at_other_sizes(evaluate, other_shapes if may_vary else (), numbers[-1], ranges):
                first, later = [*(example for example in first if example.number != last.number), last], later[:-1]
            return SampleStream(first, self._streamed(shapes, later, ranges))
        raise ReferenceFailed(complaint)

    def _at_other_sizes(
        self, evaluate: Evaluate, choices: Sequence[Mapping[str, Shape]], number: int, ranges: Ranges
    ) -> Example | None:
        for shapes in choices:
            try:
                return examples(evaluate, self._drawn(shapes, [number], ranges))[0]
            except (ReferenceFailed, TaskFailed, OptionError):  # The first sizes may be just within the limit.
                continue
        return None

    def _streamed(self, shapes: Mapping[str, Shape], numbers: range, ranges: Ranges) -> Iterator[Numbered]:
        for start in range(0, len(numbers), FIRST_BATCH):
            yield from self._drawn(shapes, numbers[start : start + FIRST_BATCH], ranges)

    def _drawn(self, shapes: Mapping[str, Shape], numbers: Sequence[int], ranges: Ranges) -> list[Numbered]:
        dtypes = {name: declared.dtype or np.dtype(object) for name, declared in self.model.inputs.items()}
        size = sum(math.prod(shape) * dtypes[name].itemsize for name, shape in shapes.items())
        check_size(size, f"a sample for {self.model.label}", "Export it with smaller inputs, or give smaller shapes.")
        try:
            samples = generate(self.model, shapes, self.options.seed, numbers, ranges)
        except CannotGenerate as error:
            raise NoReference(f"{error} Give inputs=.") from None
        return [(number, NamedSample("", sample)) for number, sample in zip(numbers, samples)]


def _sizes_in_file(links: Sequence[Link]) -> Iterator[tuple[str, Sequence[int]]]:
    """The file's input shapes in the model's layout. A file may be fixed where its model is not."""
    for link in links:
        if len(link.perm) == len(link.port.shape):
            yield link.spec.name, [link.port.shape[axis] for axis in np.argsort(link.perm)]


def _has_nan(first: Sequence[Example]) -> bool:
    arrays = (array for example in first for array in example.expected.values())
    return any(is_float(array.dtype) and np.isnan(array).any() for array in arrays)
