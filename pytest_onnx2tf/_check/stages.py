"""The stages of one check, in order, and the record that they fill."""

from __future__ import annotations

import functools
import platform
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from importlib import metadata
from typing import Any

import pytest_onnx2tf._candidate.candidate as candidates
import pytest_onnx2tf._check.latency as latency
import pytest_onnx2tf._check.rules.excuses as excuses
import pytest_onnx2tf._check.rules.weak_outputs as weak_outputs
import pytest_onnx2tf._check.targets as targets
from onnx2tf_converter import ConversionError
from pytest_onnx2tf._candidate.candidate import Candidate
from pytest_onnx2tf._candidate.interface import Binding, InterfaceMismatch, Link
from pytest_onnx2tf._candidate.runtimes import explain_failure, for_worker, why_unavailable
from pytest_onnx2tf._check.diagnose.causes import likely_cause
from pytest_onnx2tf._check.diagnose.reduce import reduce
from pytest_onnx2tf._check.diagnose.trace import trace
from pytest_onnx2tf._check.expectation import NoReference, expect
from pytest_onnx2tf._check.rules.small_parts import failing_part
from pytest_onnx2tf._check.trial import Judged, Reading, Trial, clipping_warnings
from pytest_onnx2tf._compare.criteria import FLOAT32, check_names
from pytest_onnx2tf._converters import resolve
from pytest_onnx2tf._converters.bundled import Bundled
from pytest_onnx2tf._converters.running import convert
from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._inputs.reading import read_samples, takes_generator
from pytest_onnx2tf._options.layout import layout_name
from pytest_onnx2tf._options.options import Options
from pytest_onnx2tf._record.record import Comparison, Outcome, Port, Record
from pytest_onnx2tf._source.converter_errors import BAD_ARGUMENTS, as_usage_errors
from pytest_onnx2tf._source.model import Model, ModelLike, Sample
from pytest_onnx2tf._source.tensorflow import open_model
from pytest_onnx2tf._worker.client import TaskFailed, Worker

_PACKAGES = ("pytest-onnx2tf", "onnx", "onnx-ir", "onnxruntime", "ai-edge-litert", "ai-edge-quantizer", "numpy")
_NO_CULPRIT = (
    "Run in float32 on the CPU with every tensor kept, no node is wrong by itself. Suspect the runtime, its reuse of "
    "memory, or small errors that add up."
)


class _Ended(Exception):
    """A stage has found an outcome that leaves nothing to compare."""

    def __init__(self, outcome: Outcome, message: str, *, refused: bool = False) -> None:
        self.fields = {"outcome": outcome, "message": message, "refused": refused}


def run(worker: Worker, model: ModelLike, options: Options) -> Record:
    """Check one model."""
    started = time.perf_counter()
    options = replace(options, runtime=for_worker(options.runtime))
    with as_usage_errors(), open_model(worker, model) as opened:
        record = _Check(worker, opened, options).run()
    return replace(record, seconds=time.perf_counter() - started)


@functools.cache
def _versions() -> Mapping[str, str]:
    found = {name: next(iter(metadata.distributions(name=name)), None) for name in _PACKAGES}
    return {"python": platform.python_version()} | {name: dist.version for name, dist in found.items() if dist}


class _Check:
    """Gathers the record's fields as it goes, so that a check that ends early still says all that it learnt."""

    def __init__(self, worker: Worker, model: Model, options: Options) -> None:
        self._worker, self._model, self._options = worker, model, options
        self._converter = resolve(options.converter) if options.tflite is None else None
        self._fields: dict[str, Any] = {"model": model.label, "versions": dict(_versions())}
        self._notes: list[str] = []
        self._warnings: list[str] = []

    def run(self) -> Record:
        try:
            self._judge(self._prepare())
        except _Ended as ended:
            self._fields |= ended.fields
        except InterfaceMismatch as mismatch:
            self._fields |= {"outcome": mismatch.outcome, "message": str(mismatch)}
        except NoReference as error:
            self._fields |= {"outcome": "inconclusive", "message": str(error)}
        return Record(**self._fields, notes=tuple(self._notes), warnings=tuple(self._warnings))

    def _prepare(self) -> Trial:
        model, options = self._model, self._options
        check_names(model, options)
        given = None
        if options.inputs is not None:
            given = read_samples(options.inputs, model.inputs, seed=options.seed, count=options.samples)
        candidate = self._candidate()
        self._notes += candidate.artifact.notes
        self._fields["versions"] |= candidate.versions
        self._fields |= {"facts": candidate.facts, "runtime": candidates.runtime_label(candidate, options.runtime)}
        if not candidates.can_run_on(candidate, options.runtime):
            kind = candidate.artifact.kind
            raise _Ended("inconclusive", f"runtime={options.runtime!r} is for TFLite, and the candidate is {kind!r}.")
        binding = Binding(model, candidate, options.layout, given[0] if given else None)
        expectation = expect(self._worker, model, options, given, binding.inputs)
        self._notes += [*binding.notes, *expectation.notes]
        shapes = {tuple((name, getattr(a, "shape", ())) for name, a in s.items()): None for s in expectation.samples}
        self._fields |= {
            "reference": expectation.reference.name,
            "samples": len(expectation.samples),
            "seed": options.seed if given is None or takes_generator(options.inputs) else None,
            "input_shapes": tuple(map(dict, shapes)),
        }
        return Trial(self._worker, model, options, candidate, binding, expectation)

    def _candidate(self) -> Candidate:
        options = self._options
        if self._converter is None:
            assert options.tflite is not None
            self._fields["candidate"] = candidates.label_of(options.tflite)
            return candidates.open_finished(self._worker, options.tflite, self._model)
        self._fields["candidate"] = f"converter {self._converter.name!r}"
        request = {
            "io_layout": options.io_layout,
            "input_shapes": options.input_shapes,
            "options": options.convert_options,
        }
        try:
            return self._worker.call(convert, self._converter, self._model.source, **request)
        except TaskFailed as failure:
            if isinstance(failure.error, BAD_ARGUMENTS):
                raise failure.error from None
            refused = isinstance(failure.error, ConversionError)
            raise _Ended("conversion_error", failure.with_log(), refused=refused) from None

    def _read(self, trial: Trial) -> Reading:
        try:
            reading, notes = trial.judge()
        except TaskFailed as failure:
            if isinstance(failure.error, UsageError):
                raise failure.error from None
            if reason := why_unavailable(failure):
                raise _Ended(
                    "inconclusive", f"The check could not run on {self._fields['runtime']}: {reason}."
                ) from None
            raise _Ended("runtime_error", explain_failure(failure, trial.candidate.facts)) from None
        self._notes += notes
        self._warnings += clipping_warnings(reading.inputs, trial.expectation.samples)
        facts, outputs = trial.candidate.facts, [output.link for output in reading.outputs if output.link]
        self._fields["facts"] = replace(
            facts, inputs=_with_layouts(facts.inputs, reading.inputs), outputs=_with_layouts(facts.outputs, outputs)
        )
        return reading

    def _judge(self, trial: Trial) -> None:
        options, reading = self._options, self._read(trial)
        judged = list(reading.outputs)
        for position, output in enumerate(reading.outputs):
            if found := failing_part(trial, output):
                part, judged[position] = found
                self._notes.append(f"In {output.name!r}, the far smaller values of {part!r} are judged by themselves.")
        behind = (
            weak_outputs.weigh(trial, reading) if all(output.passed for output in judged) else weak_outputs.Evidence()
        )
        self._warnings += behind.warnings
        judged += behind.wrong.values()
        failures = [output for output in judged if not output.passed]
        excuse = excuses.excuse(trial, failures) if failures and self._model.reference is None else behind.suspicion
        self._fields |= {
            "outcome": "inconclusive" if excuse else "mismatch" if failures else "pass",
            "message": excuse or "",
            "outputs": tuple(map(_reported, judged)),
        }
        if trial.precision != FLOAT32 and not all(output.criterion.given for output in judged):
            self._notes.append(f"The default criteria are those for {trial.precision.name}.")
        blamed = failures if options.find_culprit and not excuse else []
        coarser_file = trial.candidate.facts.precision != "float32"
        if blamed or options.layers or (options.find_culprit and trial.precision.reduced and coarser_file):
            self._look_inside(trial, reading, blamed)
        self._fields["target"] = targets.measure(self._worker, trial.candidate, options)
        if options.latency_against is not None:
            self._fields["latency"] = latency.measure(trial, reading.inputs, options.latency_against)

    def _look_inside(self, trial: Trial, reading: Reading, failures: Sequence[Judged]) -> None:
        if self._model.reference is not None:
            self._notes.append("Single nodes are compared only for an ONNX model: check its ONNX form for that.")
            return
        number = failures[0].worst.sample if failures else 0
        failing = [output.name for output in failures if output.fails_on(number) and output.actual[number] is not None]
        diagnosis = None
        if trial.candidate.artifact.kind == "tflite":
            (probe,) = weak_outputs.probes(trial, reading.inputs, [number])
            outputs = [output.link for output in reading.outputs if output.link]
            try:
                self._fields["layers"], diagnosis = self._worker.call(trace, probe, outputs, failing, trial.precision)
            except TaskFailed as failure:
                self._notes.append(f"The intermediate values could not be compared: {failure}")
            else:
                self._notes += [_NO_CULPRIT] if failing and diagnosis is None else []
        if failing and self._converter is not None and not isinstance(self._converter, Bundled):
            diagnosis = reduce(trial, trial.expectation.samples[number], failing, self._recheck, diagnosis)
        self._fields["diagnosis"] = diagnosis

    def _recheck(self, model: bytes, sample: Sample) -> Record:
        options = self._options
        part = Options(
            converter=self._converter,
            convert_options=options.convert_options,
            io_layout=options.layout.general or "either",
            runtime=options.runtime,
            timeout=options.timeout,
            inputs=sample,
            find_culprit=False,
        )
        try:
            return _Check(self._worker, Model(model), part).run()
        except BAD_ARGUMENTS as error:  # The converter's options may name what the part no longer has.
            return Record("conversion_error", message=str(error))


def _with_layouts(ports: Sequence[Port], links: Iterable[Link]) -> tuple[Port, ...]:
    layouts = {link.position: layout_name(link.perm) for link in links}
    return tuple(replace(port, layout=layouts.get(position, "onnx")) for position, port in enumerate(ports))


def _reported(judged: Judged) -> Comparison:
    worst = judged.worst
    actual = judged.actual[worst.sample]
    if worst.passed or actual is None:
        return worst
    return replace(worst, cause=likely_cause(judged.expected[worst.sample], actual))
