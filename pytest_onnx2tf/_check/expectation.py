"""Settle the inputs, and get the right outputs for them from the first reference that can run the model."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pytest_onnx2tf._candidate.interface import Link, real_range
from pytest_onnx2tf._inputs.generating import CannotGenerate, generate, shape_choices
from pytest_onnx2tf._inputs.reading import DEFAULT_SAMPLES
from pytest_onnx2tf._options.options import Options
from pytest_onnx2tf._source.model import Model, Sample, is_float
from pytest_onnx2tf._source.references import REFERENCES, Reference, ReferenceFailed
from pytest_onnx2tf._text import shape_text
from pytest_onnx2tf._worker.client import TaskFailed, Worker

_POSITIVE = (0.05, 0.95)

Run = tuple[Sample, Sample]


class NoReference(Exception):
    """Nothing can say what the model should give."""


@dataclass(frozen=True)
class Expectation:
    """Inputs, and what the model gives for each."""

    reference: Reference
    samples: Sequence[Sample]
    outputs: Sequence[Sample]
    notes: Sequence[str] = ()


def expect(
    worker: Worker, model: Model, options: Options, given: Sequence[Sample] | None, links: Sequence[Link]
) -> Expectation:
    """Run the reference on the ``given`` samples, or else on generated ones that the file's ``links`` can take."""
    reasons: list[str] = []
    for reference in [model.reference] if model.reference else REFERENCES:
        try:
            if objection := reference.objection(model.graph):
                raise ReferenceFailed(objection)
            asker = _Asker(worker, reference, model, options, links)
            runs = asker.ask(given) if given is not None else asker.generated()
        except (ReferenceFailed, TaskFailed) as failure:
            reasons.append(f"{reference.name}: {failure}")
        except CannotGenerate as error:
            raise NoReference(f"{error} Give inputs=.") from None
        else:
            notes = [f"{reference.name} is the reference, after {reason}" for reason in reasons]
            return Expectation(reference, [run[0] for run in runs], [run[1] for run in runs], notes)
    advice = [] if given is not None else ["If the model needs particular sizes or values, give shapes= or inputs=."]
    raise NoReference("\n".join(["No reference can run the model.", *reasons, *advice]))


@dataclass(frozen=True)
class _Asker:
    worker: Worker
    reference: Reference
    model: Model
    options: Options
    links: Sequence[Link]

    def ask(self, samples: Sequence[Sample]) -> list[Run]:
        return _accepted(samples, self.worker.call(self.reference.run, self.model.source, samples))

    def generated(self) -> list[Run]:
        ranges = {link.spec.name: real_range(link.grid) for link in self.links if link.grid}
        runs = self._at_every_shape(ranges)
        if _has_nan(runs):  # Somewhere deep inside, the model takes a logarithm or a root of its input.
            positive = self._at_every_shape(dict.fromkeys(self.model.inputs, _POSITIVE) | ranges)
            return runs if _has_nan(positive) else positive
        return runs

    def _at_every_shape(self, ranges: Mapping[str, tuple[float, float]]) -> list[Run]:
        fixed = {**dict(_sizes_in_file(self.links)), **(self.options.input_shapes or {})}
        count = self.options.samples or DEFAULT_SAMPLES
        runs: list[Run] = []
        for shapes in self.options.shape_sets or [{}]:
            numbers = range(len(runs), len(runs) + count)
            runs += self._first_accepted({**fixed, **shapes}, numbers, ranges, vary=not self.options.shapes)
        return runs

    def _first_accepted(
        self,
        fixed: Mapping[str, Sequence[int]],
        numbers: Sequence[int],
        ranges: Mapping[str, tuple[float, float]],
        *,
        vary: bool,
    ) -> list[Run]:
        """Try sizes until the model takes them. With ``vary``, the last sample has other sizes if it takes those."""
        complaint = None
        for first, *others in shape_choices(self.model.inputs, fixed):
            samples = generate(self.model, first, self.options.seed, numbers, ranges)
            try:
                runs = self.ask(samples)
            except ReferenceFailed as failure:
                where = ", ".join(f"{name} {shape_text(shape)}" for name, shape in first.items())
                complaint = complaint or f"{failure} (with generated inputs {where})"
                continue
            for shapes in others if vary and len(runs) > 1 else ():
                try:
                    return runs[:-1] + self.ask(generate(self.model, shapes, self.options.seed, numbers[-1:], ranges))
                except (ReferenceFailed, TaskFailed):
                    continue
            return runs
        raise ReferenceFailed(complaint)


def _accepted(samples: Sequence[Sample], results: Sequence[Sample | str]) -> list[Run]:
    runs = []
    for sample, result in zip(samples, results):
        if isinstance(result, str):
            raise ReferenceFailed(result)
        if others := [name for name, value in result.items() if not isinstance(value, np.ndarray)]:
            raise NoReference(f"The output {others[0]!r} is no tensor, so it cannot be compared.")
        runs.append((sample, result))
    return runs


def _sizes_in_file(links: Sequence[Link]) -> Iterator[tuple[str, Sequence[int]]]:
    """The file's input shapes in the model's layout. A file may be fixed where its model is not."""
    for link in links:
        if len(link.perm) == len(link.port.shape):
            yield link.spec.name, [link.port.shape[axis] for axis in np.argsort(link.perm)]


def _has_nan(runs: Sequence[Run]) -> bool:
    arrays = itertools.chain.from_iterable(outputs.values() for _, outputs in runs)
    return any(is_float(array.dtype) and np.isnan(array).any() for array in arrays)
