"""Measure what the file needs of its target, for those budgets that ask."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import pytest_onnx2tf._candidate.tflite_file as tflite_file
from onnx2tf_converter._for_plugin import read_origins, runtime_requirements
from pytest_onnx2tf._candidate import ethos_u
from pytest_onnx2tf._candidate.artifact import Artifact
from pytest_onnx2tf._candidate.candidate import Candidate, content
from pytest_onnx2tf._candidate.runtimes import explain_failure
from pytest_onnx2tf._candidate.runtimes.micro import Micro
from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._options.options import Options
from pytest_onnx2tf._record.record import TargetNeeds
from pytest_onnx2tf._worker.client import TaskFailed, Worker

T = TypeVar("T")


def measure(worker: Worker, candidate: Candidate, options: Options) -> TargetNeeds | None:
    """None where no budget asks, or the candidate is no TFLite file."""
    asked = (options.max_arena, options.npu, options.oldest_runtime)
    if candidate.artifact.kind != "tflite" or all(budget is None for budget in asked):
        return None
    unmeasured: dict[str, str] = {}

    def for_budget(budget: str, task: Callable[..., T], *arguments: object) -> T | None:
        if getattr(options, budget) is None:
            return None
        try:
            return worker.call(task, candidate.artifact, *arguments)
        except TaskFailed as failure:
            if isinstance(failure.error, UsageError):
                raise failure.error from None
            unmeasured[budget] = explain_failure(failure, candidate.facts)
            return None

    return TargetNeeds(
        arena=for_budget("max_arena", _arena),
        cpu_operators=for_budget("npu", _cpu_operators, options.npu),
        releases=for_budget("oldest_runtime", _releases),
        unmeasured=unmeasured,
    )


def _arena(artifact: Artifact) -> int:
    return Micro(content(artifact)).arena_size()


def _cpu_operators(artifact: Artifact, accelerator: str) -> tuple[str, ...]:
    data = content(artifact)
    places = _places(data)
    lines = []
    for operator, reason in ethos_u.cpu_operators(data, accelerator):
        place = places.get(operator.output, f"writing {operator.output!r}")
        lines.append(f"{operator.name} {place}: {reason}" if reason else f"{operator.name} {place}")
    return tuple(lines)


def _releases(artifact: Artifact) -> dict[str, tuple[int, ...] | None]:
    data = content(artifact)
    operators, places = tflite_file.named_operators(data), _places(data)
    first_uses = {(need.operator, need.version): need for need in reversed(runtime_requirements(data))}
    releases = {}
    for (name, version), need in first_uses.items():
        if name != "CUSTOM":  # An app brings these itself, to any release.
            place = places[operators[need.subgraph][need.position].output]
            releases[f"{name} version {version}, first {place}"] = need.release
    return releases


def _places(data: bytes) -> dict[str, str]:
    """Where each operator is, by its output's name, which is all that survives Vela: at its ONNX node if known."""
    graphs, origins = tflite_file.named_operators(data), read_origins(data)
    places = {operator.output: f"writing {operator.output!r}" for graph in graphs for operator in graph}
    # A foreign quantizer keeps the record, and inserts operators.
    if origins and len(origins.operators) == len(graphs[0]):
        places |= {op.output: f"in the node {node!r}" for op, node in zip(graphs[0], origins.operators) if node}
    return places
