"""Keep a near-tie that the file decides the other way from counting as a mismatch. ``deciding`` has the method."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from pytest_onnx2tf._candidate.candidate import Candidate
from pytest_onnx2tf._candidate.interface import Link, feed
from pytest_onnx2tf._candidate.runtimes import Runtime
from pytest_onnx2tf._check.compared import ComparedOutput, ComparedSample
from pytest_onnx2tf._check.near_ties.deciding import Question, Settled, TieBreaker, decisions
from pytest_onnx2tf._check.running import FileRunner
from pytest_onnx2tf._source.model import Model
from pytest_onnx2tf._source.references import Reference
from pytest_onnx2tf._text import counted
from pytest_onnx2tf._worker.client import TaskFailed, Worker
from pytest_onnx2tf._worker.loaded import Loaded

# A wrong file fails on every sample, and asking costs more than the sample did.
_MOST_IN_VAIN = 3
_MOST_NAMED = 4


class NearTies:
    """Looks at each failing sample as it streams by. Nothing is loaded until one fails behind a deciding node."""

    def __init__(
        self, worker: Worker, model: Model, reference: Reference | None, candidate: Candidate, runtime: Runtime
    ) -> None:
        self._graph = model.graph
        self._can_look = reference is not None and candidate.artifact.kind == "tflite" and not candidate.stateful
        self._breaker: Loaded[Question, Settled | None] = Loaded(
            worker, TieBreaker, reference, model.source, candidate.artifact, runtime
        )
        self._in_vain = self._settled = 0
        self._nodes: dict[str, None] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._breaker.__exit__(*exception)

    def settle(self, sample: ComparedSample, runner: FileRunner, inputs: Sequence[Link]) -> ComparedSample:
        """The sample, with what the model gives under the file's decisions for each output that this mends."""
        criteria = runner.criteria.by_output
        failing = [name for name in sample.actual if not sample.outputs[name].comparison.passed]
        failing = [name for name in failing if not criteria[name].given]
        # With feedback, each side has run on a state of its own.
        may_ask = self._can_look and not runner.options.feedback and self._in_vain < _MOST_IN_VAIN
        if not failing or not may_ask or not decisions(self._graph, failing):
            return sample
        arrays = sample.example.sample.arrays
        self._in_vain += 1
        answer = None
        with contextlib.suppress(TaskFailed):  # The failure then stands.
            (answer,) = self._breaker.map([Question(arrays, feed(inputs, arrays), failing)])
        if answer is None:
            return sample
        example = replace(sample.example, expected=sample.example.expected | answer.outputs)
        again = {name: runner.compared(name, example, sample.outputs[name].actual) for name in failing}
        mended = {name: output for name, output in again.items() if _mends(sample.outputs[name], output)}
        if not mended:
            return sample
        self._in_vain, self._settled = 0, self._settled + 1
        self._nodes |= dict.fromkeys(answer.nodes)
        expected = sample.example.expected | {name: answer.outputs[name] for name in mended}
        return ComparedSample(replace(sample.example, expected=expected), {**sample.outputs, **mended})

    @property
    def notes(self) -> list[str]:
        if not self._settled:
            return []
        nodes = ", ".join(map(repr, list(self._nodes)[-_MOST_NAMED:]))
        return [
            f"On {counted(self._settled, 'sample')}, the file decides a near-tie the other way, at {nodes}. "
            "Its values there agree with the model's, so its outputs are compared with what follows from them."
        ]


def _mends(before: ComparedOutput, after: ComparedOutput) -> bool:
    """It passes, or at least has its shape again, so that its values can be judged."""
    return after.comparison.passed or (
        before.comparison.max_abs_error is None and after.comparison.max_abs_error is not None
    )
