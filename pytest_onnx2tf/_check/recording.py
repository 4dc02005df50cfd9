"""Write what a check has found into its record."""

from __future__ import annotations

import functools
import hashlib
import platform
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from pytest_onnx2tf._candidate.interface import Link
from pytest_onnx2tf._check.compared import ComparedSample, ComparedValue
from pytest_onnx2tf._check.diagnose.causes import likely_cause
from pytest_onnx2tf._check.running import Arrangement
from pytest_onnx2tf._check.tally import Totals
from pytest_onnx2tf._check.verdict import Verdict
from pytest_onnx2tf._options.layout import layout_name
from pytest_onnx2tf._record.record import Comparison, FileFacts, Port, Record

_PACKAGES = (
    "pytest-onnx2tf",
    "onnx",
    "onnx-ir",
    "onnxruntime",
    "ai-edge-litert",
    "numpy",
    "tflite-micro",
    "ethos-u-vela",
)


@functools.cache
def versions() -> Mapping[str, str]:
    found = {name: next(iter(metadata.distributions(name=name)), None) for name in _PACKAGES}
    return {"python": platform.python_version()} | {name: dist.version for name, dist in found.items() if dist}


def sha256(stored: Path | bytes) -> str:
    """Of a file as ``sha256sum`` gives it. A SavedModel goes by its ``saved_model.pb``."""
    if isinstance(stored, bytes):
        return hashlib.sha256(stored).hexdigest()
    with (stored / "saved_model.pb" if stored.is_dir() else stored).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def with_layouts(facts: FileFacts, layouts: Arrangement) -> FileFacts:
    inputs, outputs = _laid_out(facts.inputs, layouts.inputs), _laid_out(facts.outputs, layouts.outputs.values())
    return replace(facts, inputs=inputs, outputs=outputs)


def _laid_out(ports: Sequence[Port], links: Iterable[Link]) -> tuple[Port, ...]:
    names = {link.position: layout_name(link.perm) for link in links}
    return tuple(replace(port, layout=names.get(position, "onnx")) for position, port in enumerate(ports))


def with_totals(record: Record, totals: Totals) -> Record:
    scores = [score for score, _ in totals.scores if score.value is not None]

    def lowest(kind: str) -> float | None:
        return min((score.value for score in scores if score.kind == kind and score.value is not None), default=None)

    return replace(
        record,
        samples=totals.samples,
        failed_samples=totals.failed,
        input_shapes=tuple(totals.input_shapes),
        worst_samples=tuple(totals.worst),
        steps=tuple(totals.steps),
        agreement=lowest("agreement"),
        accuracy=lowest("accuracy"),
        reference_accuracy=next((score.of_reference for score in scores if score.kind == "accuracy"), None),
        metric=lowest("metric"),
        warnings=(*record.warnings, *totals.warnings),
    )


def with_verdict(record: Record, verdict: Verdict, kept: Sequence[ComparedSample]) -> Record:
    return replace(
        record,
        outcome=verdict.outcome,
        message=verdict.fault or verdict.doubt,
        outputs=tuple(_reported(value, kept) for value in verdict.values),
        layers=verdict.layers,
        diagnosis=verdict.diagnosis,
        coverage=verdict.coverage,
        notes=(*record.notes, *verdict.notes),
        warnings=(*record.warnings, *verdict.warnings),
    )


def _reported(value: ComparedValue, kept: Sequence[ComparedSample]) -> Comparison:
    worst = value.worst
    expected, actual, example = value.expected[worst.sample], value.actual[worst.sample], kept[worst.sample].example
    cause = "" if worst.passed or actual is None else likely_cause(expected, actual)
    return replace(worst, sample=example.number, sample_name=example.sample.name, cause=cause)
