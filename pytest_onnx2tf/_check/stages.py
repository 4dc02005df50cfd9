"""The stages of one check, in order."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import pytest_onnx2tf._candidate.candidate as candidates
import pytest_onnx2tf._candidate.runtimes as runtimes
import pytest_onnx2tf._check.generated as generated
import pytest_onnx2tf._check.latency as latency
import pytest_onnx2tf._check.recording as recording
import pytest_onnx2tf._check.targets as targets
import pytest_onnx2tf._converters as converters
from onnx2tf_converter import ConversionError
from onnx2tf_converter._for_plugin import takes_generator
from pytest_onnx2tf._candidate.candidate import Candidate
from pytest_onnx2tf._candidate.interface import Binding, InterfaceMismatch
from pytest_onnx2tf._candidate.precision import coarsest
from pytest_onnx2tf._check.compared import ComparedSample, ComparedValue
from pytest_onnx2tf._check.conversion import converted
from pytest_onnx2tf._check.expectation import Expectation, NoReference, expect
from pytest_onnx2tf._check.given import GivenSamples
from pytest_onnx2tf._check.given_references import expect_as_given
from pytest_onnx2tf._check.near_ties import NearTies
from pytest_onnx2tf._check.observations import Observations
from pytest_onnx2tf._check.rules import decide
from pytest_onnx2tf._check.running import Arrangement, FileRunner
from pytest_onnx2tf._check.scores.plan import Criteria, plan_criteria
from pytest_onnx2tf._check.streaming import stream
from pytest_onnx2tf._compare.criteria import check_names, output_precisions
from pytest_onnx2tf._compare.precision import Precision
from pytest_onnx2tf._converters.bundled import Bundled
from pytest_onnx2tf._inputs.labels import read_labels
from pytest_onnx2tf._options.options import Options
from pytest_onnx2tf._record.record import Outcome, Record
from pytest_onnx2tf._source.converter_errors import BAD_ARGUMENTS, as_usage_errors
from pytest_onnx2tf._source.model import Array, Model, ModelLike, Sample
from pytest_onnx2tf._source.tensorflow import open_model
from pytest_onnx2tf._worker.client import TaskFailed, Worker
from pytest_onnx2tf._worker.loaded import Loaded


class _Ended(Exception):
    """A stage has found an outcome that leaves nothing to compare."""

    def __init__(self, outcome: Outcome, message: str, *, refused: bool = False) -> None:
        super().__init__(message)
        self.outcome, self.refused = outcome, refused


def run(worker: Worker, model: ModelLike, options: Options, conversions: dict[str, Candidate]) -> Record:
    """Check one model. Its conversion is taken from ``conversions``, by the model's SHA-256, or is left there."""
    started = time.perf_counter()
    with as_usage_errors(), open_model(worker, model, options.signature) as opened:
        record = _Check(worker, opened, options, conversions).run()
    return replace(record, seconds=time.perf_counter() - started)


class _Check:
    """The record grows from stage to stage, so that a check that ends early still says all that it learnt."""

    def __init__(self, worker: Worker, model: Model, options: Options, conversions: dict[str, Candidate]) -> None:
        check_names(model, options)
        self._worker, self._model, self._options = worker, model, options
        self._conversions = conversions
        self._converter = converters.resolve(options.converter) if options.tflite is None else None
        self._runtime = runtimes.resolve(options.runtime)
        self._labels = read_labels(options.labels, options.inputs)
        self._given = None if options.inputs is None else GivenSamples(model, options)
        self._record = Record(
            "inconclusive",
            model=model.label,
            model_sha256=recording.sha256(model.source),
            versions=dict(recording.versions()),
        )

    def run(self) -> Record:
        try:
            candidate = self._at_signature(self._candidate())
            binding = self._bind(candidate)
            observed, kept = self._observe(candidate, binding)
        except _Ended as ended:
            return replace(self._record, outcome=ended.outcome, message=str(ended), refused=ended.refused)
        except InterfaceMismatch as mismatch:
            return replace(self._record, outcome=mismatch.outcome, message=str(mismatch))
        except NoReference as error:
            return replace(self._record, outcome="inconclusive", message=str(error))
        record = recording.with_verdict(self._record, decide(observed), kept)
        record = replace(record, target=targets.measure(self._worker, candidate, self._options))
        if self._options.latency_against is None:
            return record
        return replace(record, latency=latency.measure(observed, self._options.latency_against))

    def _say(self, notes: Iterable[str], warnings: Iterable[str] = ()) -> None:
        record = self._record
        self._record = replace(record, notes=(*record.notes, *notes), warnings=(*record.warnings, *warnings))

    def _candidate(self) -> Candidate:
        if self._converter is None:
            assert self._options.tflite is not None
            self._record = replace(self._record, candidate=candidates.label_of(self._options.tflite))
            return candidates.open_finished(self._worker, self._options.tflite, self._model)
        self._record = replace(self._record, candidate=f"converter {self._converter.name!r}")
        digest = self._record.model_sha256
        try:
            if digest not in self._conversions:
                self._conversions[digest] = converted(self._worker, self._converter, self._model, self._options)
            return self._conversions[digest]
        except TaskFailed as failure:
            _raise_bad_argument(failure)
            refused = isinstance(failure.error, ConversionError)
            raise _Ended("conversion_error", failure.with_log(), refused=refused) from None

    def _at_signature(self, candidate: Candidate) -> Candidate:
        self._record = replace(self._record, candidate_sha256=recording.sha256(candidate.artifact.data))
        return candidates.at_signature(self._worker, candidate, self._options.signature, self._model)

    def _bind(self, candidate: Candidate) -> Binding:
        self._say(candidate.artifact.notes)
        self._record = replace(
            self._record,
            facts=candidate.facts,
            runtime=candidates.runtime_label(candidate, self._runtime),
            versions={**self._record.versions, **candidate.versions},
        )
        if not candidates.can_run_on(candidate, self._runtime):
            kind = candidate.artifact.kind
            raise _Ended(
                "inconclusive", f"runtime={self._options.runtime!r} is for TFLite, and the candidate is {kind!r}."
            )
        samples = [sample.arrays for sample in self._given.first] if self._given else []
        return Binding(self._model, candidate, self._options.layout, samples)

    def _observe(self, candidate: Candidate, binding: Binding) -> tuple[Observations, list[ComparedSample]]:
        """Run both sides on every sample. Neither stays loaded after that."""
        model, options, given = self._model, self._options, self._given
        generator = generated.SampleGenerator(model, options, binding.inputs)
        resets = candidate.stateful and not options.feedback
        load = candidates.load_for_each_sample if resets else candidates.load
        file: Loaded[Sequence[Array], list[Array]] = Loaded(self._worker, load, candidate.artifact, self._runtime)
        with self._expect(generator) as expectation:
            self._say(expectation.notes)
            is_seeded = given is None or takes_generator(options.inputs)
            self._record = replace(self._record, reference=expectation.name, seed=options.seed if is_seeded else None)
            first = expectation.samples.first
            precisions = self._precisions(candidate, binding, expectation)
            criteria = self._criteria(binding, precisions, first[0].expected)
            runner = FileRunner(file, binding, criteria, options)
            ties = NearTies(self._worker, model, expectation.reference, candidate, self._runtime)
            try:
                with file, ties:
                    layouts, notes = runner.arrange(first)
                    self._say([*binding.notes, *notes])
                    kept, totals = stream(
                        expectation, runner, layouts, ties, lambda: (given.reader if given else generator).total
                    )
            except TaskFailed as failure:
                raise self._runtime_failure(failure, candidate) from None
        self._say(ties.notes)
        if given:
            self._say(given.reader.notes, given.reader.warnings)
        self._record = replace(
            recording.with_totals(self._record, totals), facts=recording.with_layouts(candidate.facts, layouts)
        )
        is_foreign = self._converter is not None and not isinstance(self._converter, Bundled)
        observed = Observations(
            worker=self._worker,
            model=model,
            options=options,
            candidate=candidate,
            runtime=self._runtime,
            precisions=precisions,
            reference=expectation.reference,
            inputs=layouts.inputs,
            samples=[sample.example.sample.arrays for sample in kept],
            outputs=[_over_samples(name, kept, criteria, layouts) for name in criteria.by_output],
            totals=totals,
            recheck=self._recheck if is_foreign else None,
        )
        return observed, kept

    def _precisions(self, candidate: Candidate, binding: Binding, expectation: Expectation) -> dict[str, Precision]:
        """An earlier file that is the reference has rounded too, so the coarser side counts."""
        sides = (binding.output_storages, expectation.storages)
        storages = {name: coarsest(side.get(name, "float32") for side in sides) for name in self._model.outputs}
        return output_precisions(self._model, storages, self._runtime, candidate.artifact.kind)

    def _criteria(self, binding: Binding, precisions: Mapping[str, Precision], expected: Sample) -> Criteria:
        hidden = binding.state_kept_inside(self._options.feedback or {})
        visible = {name: expected[name] for name in self._model.outputs if name not in hidden}
        return plan_criteria(self._model, self._options, precisions, self._labels, visible)

    def _expect(self, generator: generated.SampleGenerator) -> contextlib.AbstractContextManager[Expectation]:
        start = self._given.start if self._given else generator.start
        if self._options.reference is not None:
            return expect_as_given(self._worker, self._model, self._options, start)
        return expect(self._worker, self._model, start, "" if self._given else generated.ADVICE)

    def _runtime_failure(self, failure: TaskFailed, candidate: Candidate) -> _Ended:
        _raise_bad_argument(failure)
        if reason := runtimes.why_unavailable(failure):
            return _Ended("inconclusive", f"The check could not run on {self._record.runtime}: {reason}.")
        return _Ended("runtime_error", runtimes.explain_failure(failure, candidate.facts))

    def _recheck(self, model: bytes, sample: Sample) -> Record:
        options = self._options
        part = Options(
            converter=self._converter,
            convert_options=options.convert_options,
            io_layout=options.layout.general or "either",
            runtime=options.runtime,
            timeout=options.timeout,
            inputs=sample,
            depth="outputs",
            find_culprit=False,
        )
        try:
            return _Check(self._worker, Model(model), part, {}).run()
        except BAD_ARGUMENTS as error:  # The converter's options may name what the part no longer has.
            return Record("conversion_error", message=str(error))


def _raise_bad_argument(failure: TaskFailed) -> None:
    """A bad argument is no outcome, even if only the worker could tell."""
    if isinstance(failure.error, BAD_ARGUMENTS):
        raise failure.error from None


def _over_samples(name: str, kept: Sequence[ComparedSample], criteria: Criteria, layouts: Arrangement) -> ComparedValue:
    outputs = [sample.outputs[name] for sample in kept]
    return ComparedValue(
        name,
        expected=[sample.example.expected[name] for sample in kept],
        actual=[output.actual for output in outputs],
        criterion=criteria.by_output[name],
        keep=[output.keep for output in outputs],
        comparisons=[output.comparison for output in outputs],
        link=layouts.outputs.get(name),
    )
