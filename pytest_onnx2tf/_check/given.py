"""The samples that the user gives."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnx2tf_converter._for_plugin import NamedSample, SampleReader, with_fixed_batches
from pytest_onnx2tf._check.expectation import FIRST_BATCH, Start, from_given
from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._options.kinds import STORED
from pytest_onnx2tf._options.options import Options, Shapes
from pytest_onnx2tf._source.model import Declaration, Model
from pytest_onnx2tf._worker.functions import local_function


class GivenSamples:
    """The first few are read at once, so that bad inputs are refused before the model is converted."""

    def __init__(self, model: Model, options: Options) -> None:
        state = list((options.feedback or {}).values())
        self.reader = SampleReader(
            options.inputs,
            with_fixed_batches(model.inputs, options.input_shapes),
            preprocess=None if options.preprocess is None else local_function(options.preprocess, "preprocess"),
            seed=options.seed,
            calls=options.samples,
            outputs=model.outputs,
            wants_outputs=options.reference == STORED,
            optional=state,
            not_samples=options.label_files,
        )
        self._rest = iter(self.reader)
        self.first = list(itertools.islice(self._rest, 1 if state else FIRST_BATCH))
        self.first[0] = _with_initial_state(self.first[0], model, options.input_shapes or {})

    @property
    def start(self) -> Start:
        return from_given(self.first, self._rest)


def _with_initial_state(sample: NamedSample, model: Model, fixed: Shapes) -> NamedSample:
    """A state that the first step does not give starts as zeros."""
    arrays = {
        name: sample.arrays[name] if name in sample.arrays else _zeros(declared, fixed.get(name), sample)
        for name, declared in model.inputs.items()
    }
    return replace(sample, arrays=arrays)


def _zeros(declared: Declaration, fixed: Sequence[int] | None, sample: NamedSample) -> np.ndarray:
    dims = declared.dims if fixed is None else fixed
    sizes = [size for size in dims or () if isinstance(size, int) and size >= 0]
    if dims is None or len(sizes) < len(dims):
        raise UsageError(
            f"{sample.name} lacks the state {declared.name!r}, and its shape {declared.shape_text} is open. "
            "Give it in the first sample, or fix its shape with input_shapes."
        )
    return np.zeros(sizes, declared.dtype)
