"""Time the candidate against an earlier file, in the same process and at the same moment."""

from __future__ import annotations

import statistics
import time
from collections.abc import Sequence

import pytest_onnx2tf._candidate.candidate as candidates
from pytest_onnx2tf._candidate.artifact import Artifact
from pytest_onnx2tf._candidate.interface import Binding, InterfaceMismatch, feed
from pytest_onnx2tf._candidate.runtimes import Runner, Runtime, explain_failure
from pytest_onnx2tf._check.observations import Observations
from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._options.layout import IoLayout
from pytest_onnx2tf._options.options import FilePath
from pytest_onnx2tf._record.record import Latency
from pytest_onnx2tf._source.model import Array
from pytest_onnx2tf._worker.client import TaskFailed

_SECONDS = 0.5
_FEWEST_ROUNDS = 7
_SHORTEST_TIMING = 1e-3


def measure(observed: Observations, earlier_file: FilePath) -> Latency:
    """Time both files on the first sample."""
    sample, label = observed.samples[0], candidates.label_of(earlier_file)
    earlier = candidates.open_tflite(observed.worker, earlier_file)
    try:
        earlier_links = Binding(observed.model, earlier, IoLayout(), [sample]).inputs
        jobs = [
            (observed.candidate.artifact, feed(observed.inputs, sample)),
            (earlier.artifact, feed(earlier_links, sample)),
        ]
        seconds, earlier_seconds = observed.worker.call(_race, jobs, observed.runtime)
    except (InterfaceMismatch, TaskFailed) as failure:
        reason = explain_failure(failure, earlier.facts) if isinstance(failure, TaskFailed) else failure
        raise UsageError(f"latency_against: {label} cannot be run on the model's inputs: {reason}") from None
    return Latency(seconds, earlier_seconds, label)


def _race(jobs: Sequence[tuple[Artifact, Sequence[Array]]], runtime: Runtime) -> list[float]:
    """For the worker. The files take turns, so that a busy machine slows both."""
    runs = [(candidates.load(artifact, runtime), arrays) for artifact, arrays in jobs]
    for runner, arrays in runs:
        runner(arrays)  # The first run also allocates memory and packs weights.
    repeats = max(1, round(_SHORTEST_TIMING / max(_timed(*run, 1) for run in runs)))
    timings: list[list[float]] = [[] for _ in runs]
    deadline = time.perf_counter() + _SECONDS
    while len(timings[0]) < _FEWEST_ROUNDS or time.perf_counter() < deadline:
        for run, found in zip(runs, timings):
            found.append(_timed(*run, repeats))
    # Interference only ever adds time, so the fast end of the timings is the steady one.
    return [statistics.quantiles(found, n=10, method="inclusive")[0] for found in timings]


def _timed(runner: Runner, arrays: Sequence[Array], repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        runner(arrays)
    return (time.perf_counter() - start) / repeats
