"""References that the user gives: a function, an earlier file, or outputs stored beside the inputs."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import pytest_onnx2tf._candidate.candidate as candidates
from onnx2tf_converter._for_plugin import NamedSample, as_array, is_array
from pytest_onnx2tf._candidate.candidate import Candidate
from pytest_onnx2tf._candidate.interface import Binding, InterfaceMismatch, feed
from pytest_onnx2tf._candidate.runtimes import RUNTIMES
from pytest_onnx2tf._check.expectation import Evaluate, Expectation, NoReference, Start
from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._options.kinds import STORED, is_function_name
from pytest_onnx2tf._options.layout import IoLayout, layout_name
from pytest_onnx2tf._options.options import FilePath, Options
from pytest_onnx2tf._source.model import Array, Declaration, Model, Sample
from pytest_onnx2tf._worker.client import TaskFailed, Worker
from pytest_onnx2tf._worker.functions import local_function
from pytest_onnx2tf._worker.loaded import Loaded


@contextlib.contextmanager
def expect_as_given(worker: Worker, model: Model, options: Options, start: Start) -> Iterator[Expectation]:
    """Only the outputs of such a reference can be compared."""
    given = options.reference
    assert given is not None
    if given == STORED:
        yield Expectation("the stored outputs", _stored, start(_stored))
    elif callable(given) or (isinstance(given, str) and is_function_name(given) and not os.path.exists(given)):
        function = local_function(given, "reference")
        evaluate = _calling(function, model)
        yield Expectation(getattr(function, "__name__", type(function).__name__), evaluate, start(evaluate))
    else:
        with _earlier_file(worker, model, options, given, start) as expectation:
            yield expectation


def _stored(samples: Sequence[NamedSample]) -> list[Sample]:
    return [sample.outputs for sample in samples]


def _calling(function: Callable[..., Any], model: Model) -> Evaluate:
    def outputs_for(sample: NamedSample) -> Sample:
        try:
            result = function({name: array.copy() for name, array in sample.arrays.items()})
        except Exception as error:  # The boundary to the user's function.
            where = sample.name or "generated inputs"
            raise UsageError(f"reference failed on {where}: {type(error).__name__}: {error}") from error
        arrays = _by_name(result, list(model.outputs))
        return {name: _as_declared(array, model.outputs[name]) for name, array in arrays.items()}

    return lambda samples: list(map(outputs_for, samples))


def _by_name(result: Any, names: Sequence[str]) -> Sample:
    if not isinstance(result, Mapping):
        is_several = isinstance(result, list | tuple) and (len(names) > 1 or all(map(is_array, result)))
        values = result if is_several else [result]
        if len(values) != len(names):
            raise UsageError(f"reference returned {len(values)} value(s), but the model's outputs are {list(names)}.")
        result = dict(zip(names, values))
    if missing := [name for name in names if result.get(name) is None]:
        raise UsageError(f"reference returned no output {missing[0]!r}. It gave {list(result)}.")
    # Copies, since a stateful function may write into the same buffer at the next step.
    return {name: as_array(result[name], f"the reference's output {name!r}").copy() for name in names}


def _as_declared(array: Array, declared: Declaration) -> Array:
    """A function may leave out a batch axis of 1, as a stored output may."""
    if array.dtype.kind in "OSU" and declared.dtype != np.dtype(object):
        raise UsageError(f"reference returned {array.ravel()[:1].tolist()!r:.60} for {declared.name!r}, not numbers.")
    return array[None] if not declared.accepts(array.shape) and declared.accepts((1, *array.shape)) else array


@contextlib.contextmanager
def _earlier_file(
    worker: Worker, model: Model, options: Options, file: FilePath | bytes, start: Start
) -> Iterator[Expectation]:
    """It runs on this machine's LiteRT, whatever runs the candidate."""
    earlier = candidates.open_tflite(worker, file)
    bindings: list[Binding] = []

    def evaluate(samples: Sequence[NamedSample]) -> list[Sample]:
        with _cannot_be_the_reference(file):
            bindings[:] = [_bound(model, earlier, options.layout, [sample.arrays for sample in samples])]
            results = runner.map([feed(bindings[0].inputs, sample.arrays) for sample in samples])
            return [_in_model_layout(bindings[0], model, result) for result in results]

    load = candidates.load_for_each_sample if earlier.stateful and not options.feedback else candidates.load
    runner: Loaded[Sequence[Array], list[Array]] = Loaded(worker, load, earlier.artifact, RUNTIMES["xnnpack"])
    with contextlib.ExitStack() as loaded:
        with _cannot_be_the_reference(file):
            loaded.enter_context(runner)
        samples, label = start(evaluate), candidates.label_of(file)
        notes = [
            f"Both layouts fit {link.spec.name!r} in the reference {label}; it was read as {layout_name(link.perm)}."
            for link in bindings[0].inputs
            if link.other is not None
        ]
        yield Expectation(label, evaluate, samples, notes=notes, storages=bindings[0].output_storages)


def _bound(model: Model, earlier: Candidate, layout: IoLayout, samples: Sequence[Sample]) -> Binding:
    """``layout`` was given for the candidate. What the earlier file records, or its shapes show, outranks it."""
    if not earlier.layouts:
        with contextlib.suppress(InterfaceMismatch):
            return Binding(model, earlier, layout, samples)
    return Binding(model, earlier, IoLayout(), samples)


@contextlib.contextmanager
def _cannot_be_the_reference(file: FilePath | bytes) -> Iterator[None]:
    try:
        yield
    except (InterfaceMismatch, TaskFailed) as failure:
        raise NoReference(f"{candidates.label_of(file)} cannot be the reference: {failure}") from None


def _in_model_layout(binding: Binding, model: Model, result: Sequence[Array]) -> Sample:
    outputs = {}
    for link in binding.outputs(model.outputs, result):
        array, dims = result[link.position], link.spec.dims
        outputs[link.spec.name] = link.from_file(array, array.ndim if dims is None else len(dims))
    if missing := [name for name in model.outputs if name not in outputs]:
        raise InterfaceMismatch(f"it has no output {missing[0]!r}.")
    return outputs
