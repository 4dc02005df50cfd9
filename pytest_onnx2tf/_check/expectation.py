"""Stream the samples, each with the outputs that the reference gives for it."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from onnx2tf_converter._for_plugin import NamedSample
from pytest_onnx2tf._candidate.precision import Storage
from pytest_onnx2tf._source.model import Model, Sample, StoredModel
from pytest_onnx2tf._source.references import REFERENCES, Reference, ReferenceFailed
from pytest_onnx2tf._worker.client import TaskFailed, Worker
from pytest_onnx2tf._worker.loaded import Loaded

FIRST_BATCH = 3
"""The reference and the layouts are chosen on this many samples."""
_BATCH_BYTES = 4 << 20
_LARGEST_BATCH = 64

Numbered = tuple[int, NamedSample]
Evaluate = Callable[[Sequence[NamedSample]], list[Sample]]
"""Gives the outputs of each sample. Raises ``ReferenceFailed`` for a sample that the model does not accept."""


class NoReference(Exception):
    """Nothing can say what the model should give."""


@dataclass(frozen=True)
class Example:
    """A sample, and what the model gives for it."""

    number: int
    sample: NamedSample
    expected: Sample

    @property
    def size(self) -> int:
        """The bytes of its inputs, and of the outputs of both sides."""
        inputs = sum(getattr(array, "nbytes", 0) for array in self.sample.arrays.values())
        return inputs + 2 * sum(array.nbytes for array in self.expected.values())


@dataclass(frozen=True)
class SampleStream:
    """The first examples, which the reference has accepted, and the samples that follow."""

    first: Sequence[Example]
    rest: Iterator[Numbered]


Start = Callable[[Evaluate], SampleStream]
"""Gets the first examples from a reference. It may be called again, with another reference."""


@dataclass(frozen=True)
class Expectation:
    name: str
    """Of the reference."""
    evaluate: Evaluate
    samples: SampleStream
    reference: Reference | None = None
    """Set if it can compute any value of the model."""
    notes: Sequence[str] = ()
    storages: Mapping[str, Storage] = field(default_factory=dict)
    """By output, how coarsely the reference itself computes, if it is a file."""

    def later_batches(self, feedback: Mapping[str, str] | None) -> Iterator[list[Example]]:
        """The examples after the first ones, a few megabytes at a time. With ``feedback`` they are steps."""
        last = self.samples.first[-1]
        while numbered := list(itertools.islice(self.samples.rest, 1 if feedback else _batch_size(last))):
            if feedback:
                numbered = [(number, fed_back(sample, last.expected, feedback)) for number, sample in numbered]
            try:
                batch = examples(self.evaluate, numbered)
            except (ReferenceFailed, TaskFailed) as failure:
                raise NoReference(f"{self.name} cannot run the model: {failure}") from None
            yield batch
            last = batch[-1]


def _batch_size(example: Example) -> int:
    return max(1, min(_LARGEST_BATCH, _BATCH_BYTES // max(example.size, 1)))


def fed_back(sample: NamedSample, outputs: Sample, feedback: Mapping[str, str]) -> NamedSample:
    """The sample, with the inputs that come from the last step's ``outputs``."""
    state = {to: outputs[output] for output, to in feedback.items() if output in outputs}
    return replace(sample, arrays=sample.arrays | state)


def examples(evaluate: Evaluate, numbered: Sequence[Numbered]) -> list[Example]:
    results = evaluate([sample for _, sample in numbered])
    return [Example(number, sample, outputs) for (number, sample), outputs in zip(numbered, results)]


def from_given(samples: Sequence[NamedSample], rest: Iterator[NamedSample]) -> Start:
    """Start with ``samples``, which have been taken from the front of ``rest``."""
    return lambda evaluate: SampleStream(examples(evaluate, list(enumerate(samples))), enumerate(rest, len(samples)))


@contextlib.contextmanager
def expect(worker: Worker, model: Model, start: Start, advice: str = "") -> Iterator[Expectation]:
    """Use the first reference that can run the model."""
    reasons: list[str] = []
    for reference in [model.reference] if model.reference else REFERENCES:
        with contextlib.ExitStack() as loaded:
            try:
                if objection := reference.objection(model.graph):
                    raise ReferenceFailed(objection)
                evaluate = _in_worker(loaded.enter_context(Loaded(worker, _load, reference, model.source)))
                samples = start(evaluate)
            except (ReferenceFailed, TaskFailed) as failure:
                reasons.append(f"{reference.name}: {failure}")
                continue
            notes = [f"{reference.name} is the reference, after {reason}" for reason in reasons]
            yield Expectation(reference.name, evaluate, samples, None if model.reference else reference, notes)
            return
    raise NoReference("\n".join(filter(None, ["No reference can run the model.", *reasons, advice])))


def _load(reference: Reference, source: StoredModel) -> Callable[[Sample], Sample | str]:
    """For the worker. A sample that is not accepted gives the reason, so that it can be named."""
    evaluate = reference.load(source)

    def attempt(sample: Sample) -> Sample | str:
        try:
            return evaluate(sample)
        except ReferenceFailed as error:
            return str(error)

    return attempt


def _in_worker(loaded: Loaded[Sample, Sample | str]) -> Evaluate:
    def evaluate(samples: Sequence[NamedSample]) -> list[Sample]:
        results = loaded.map([sample.arrays for sample in samples])
        return [_accepted(sample, result) for sample, result in zip(samples, results)]

    return evaluate


def _accepted(sample: NamedSample, result: Sample | str) -> Sample:
    if isinstance(result, str):
        raise ReferenceFailed(f"{result} (on {sample.name})" if sample.name else result)
    if others := [name for name, value in result.items() if not isinstance(value, np.ndarray)]:
        raise NoReference(f"The output {others[0]!r} is no tensor, so it cannot be compared.")
    return result
