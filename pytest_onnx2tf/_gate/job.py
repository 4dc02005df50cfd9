"""One check as the gate runs it: parity, budgets, then the baseline."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest_onnx2tf
from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._gate.store import Store
from pytest_onnx2tf._options.layers import GATE_KEYWORDS
from pytest_onnx2tf._options.paths import relative
from pytest_onnx2tf._record.record import Record
from pytest_onnx2tf._record.results import Result


@dataclass(frozen=True)
class Job:
    """A model, and everything that was settled about how to check it."""

    name: str
    """What reports call it."""
    model: Any
    keywords: Mapping[str, Any]
    baseline: Path | None = None
    test: str = ""


def baseline_path(store: Store, model: Any, keywords: Mapping[str, Any], test: str = "") -> Path | None:
    """Return the baseline that ``keywords`` name, or else the one that belongs to ``model`` and ``test``."""
    name = keywords.get("baseline")
    if name is None:
        return store.default_path(model if isinstance(model, Path) else None, test)
    return store.path(name) if name else None


def usage_errors() -> tuple[type[Exception], ...]:
    """Return the errors that mean a bad argument or an unreadable file. A function, as they are slow to import."""
    from onnx2tf_converter import ModelFileError, OptionError
    from pytest_onnx2tf._converters import ConverterSpecError

    return UsageError, ModelFileError, OptionError, ConverterSpecError


def run_job(job: Job, store: Store) -> Result:
    """Run the check. Bad usage is a result too, so that no report can pass over it."""
    try:
        record = _check(job.model, job.keywords)
        model = relative(job.model, store.root) if isinstance(job.model, Path) else ""
        record = dataclasses.replace(record, model=model or record.model)
        if isinstance(tflite := job.keywords.get("tflite"), Path):
            record = dataclasses.replace(record, candidate=relative(tflite, store.root))
        if job.baseline is None:
            return Result(job.name, record)
        record, status = store.judge(record, job.baseline, model=model, test=job.test)
    except usage_errors() as error:
        return Result(job.name, None, error=str(error))
    return Result(job.name, record, baseline=status)


def _check(model: Any, keywords: Mapping[str, Any]) -> Record:
    options = {name: value for name, value in keywords.items() if name not in GATE_KEYWORDS}
    if not (count := keywords.get("fuzz_shapes")):
        return pytest_onnx2tf.check_parity(model, **options)

    from pytest_onnx2tf._gate.drawn_sizes import draw_inputs

    seed = options.get("seed") or 0
    options.update(inputs=draw_inputs(model, count, seed), samples=None)
    return dataclasses.replace(pytest_onnx2tf.check_parity(model, **options), seed=seed)
