"""One check as the gate runs it: parity, budgets, then the baseline."""

from __future__ import annotations

import dataclasses
import os
import textwrap
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_onnx2tf._errors import TRACEBACK_VARIABLE, UsageError
from pytest_onnx2tf._gate.store import Store
from pytest_onnx2tf._gate.variants import Variant
from pytest_onnx2tf._options.layers import GATE_KEYWORDS
from pytest_onnx2tf._options.paths import relative
from pytest_onnx2tf._record.record import Record
from pytest_onnx2tf._record.results import Result
from pytest_onnx2tf._signals import interrupt_on_termination

if TYPE_CHECKING:
    from pytest_onnx2tf._candidate.candidate import Candidate

_LONGEST_EXCEPTION = 600


@dataclass(frozen=True)
class Job:
    """A model, and everything that was settled about how to check it."""

    name: str
    """What reports call it."""
    model: Any
    variant: Variant
    baseline: Path | None = None
    test: str = ""
    family: object = None
    """Jobs of one family differ only in their variant, so they can share a conversion."""


def baseline_path(store: Store, model: Any, variant: Variant, test: str = "") -> Path | None:
    """Return the baseline that the keywords name, or else the one that belongs to ``model`` and ``test``."""
    name = variant.keywords.get("baseline")
    if name is False:
        return None
    path = store.path(name) if name else store.default_path(model if isinstance(model, Path) else None, test)
    return store.variant_path(path, variant)


class JobRunner:
    """Runs jobs one after the other, and keeps the last conversion for as long as they are of one family."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._family: object = None
        self._conversions: dict[str, Candidate] = {}

    def run(self, job: Job) -> Result:
        """Whatever stops the check is a result too, so that the others still run and no report can pass over it."""
        if job.family is None or job.family != self._family:
            self._family, self._conversions = job.family, {}
        try:
            with interrupt_on_termination():
                return self._judge(job, _check(job.model, job.variant.keywords, self._conversions))
        except (Exception, SystemExit) as error:  # The user's functions run in this process, and may raise anything.
            return Result(job.name, None, error=_explain(error, self._name(job.model)))
        finally:
            if not job.variant.label:
                self._conversions.clear()

    def _name(self, path: object) -> str:
        return relative(path, self._store.root) if isinstance(path, Path) else ""

    def _judge(self, job: Job, record: Record) -> Result:
        model, candidate = self._name(job.model), self._name(job.variant.keywords.get("tflite"))
        record = dataclasses.replace(record, model=model or record.model, candidate=candidate or record.candidate)
        record = _with_samples_named_from(self._store.root, record)
        if job.baseline is None:
            return Result(job.name, record)
        if job.variant.keywords.get("baseline") and not self._store.consults(job.baseline):
            missing = f"There is no baseline {self._name(job.baseline)}. Write it with {self._store.update_flag}."
            return Result(job.name, dataclasses.replace(record, warnings=(*record.warnings, missing)))
        record, status = self._store.judge(record, job.baseline, model=model, test=job.test)
        return Result(job.name, record, baseline=status)


def _with_samples_named_from(root: Path, record: Record) -> Record:
    """Reports then read the same on every machine."""

    def short(name: str) -> str:
        return name.removeprefix(f"{root}{os.sep}")

    return dataclasses.replace(
        record,
        outputs=tuple(dataclasses.replace(each, sample_name=short(each.sample_name)) for each in record.outputs),
        worst_samples=tuple(dataclasses.replace(each, name=short(each.name)) for each in record.worst_samples),
        steps=tuple(dataclasses.replace(each, name=short(each.name)) for each in record.steps),
    )


def _check(model: Any, keywords: Mapping[str, Any], conversions: dict[str, Candidate]) -> Record:
    from pytest_onnx2tf._gate.parity import run_check

    options = {name: value for name, value in keywords.items() if name not in GATE_KEYWORDS}
    if not (count := keywords.get("fuzz_shapes")):
        return run_check(model, options, conversions)

    from pytest_onnx2tf._gate.drawn_sizes import draw_inputs
    from pytest_onnx2tf._source.converter_errors import as_usage_errors

    seed = options.get("seed") or 0
    with as_usage_errors():
        options.update(inputs=draw_inputs(model, count, seed), samples=None)
    return dataclasses.replace(run_check(model, options, conversions), seed=seed)


def _explain(error: BaseException, model: str) -> str:
    """Say briefly what stopped a check, and name the model."""
    if isinstance(error, UsageError):
        message = str(error)
    elif isinstance(error, MemoryError):
        message = f"The check ran out of memory. {error}".strip()
    else:
        place = traceback.extract_tb(error.__traceback__)[-1]
        exception = textwrap.shorten(f"{type(error).__name__}: {error}", _LONGEST_EXCEPTION)
        message = f"The check was stopped by {exception}\nraised in {place.name}, at {place.filename}:{place.lineno}"
        message += f"; {TRACEBACK_VARIABLE}=1 shows the whole traceback"
    if os.environ.get(TRACEBACK_VARIABLE):
        message += "\n" + "".join(traceback.format_exception(error))
    return message if model in message else f"{model}: {message}"
