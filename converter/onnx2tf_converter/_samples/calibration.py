"""Read the real inputs from which quantization learns its ranges."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from onnx2tf_converter._errors import OptionError
from onnx2tf_converter._graph import Array
from onnx2tf_converter._interface import InputShapes
from onnx2tf_converter._samples.declaration import Declaration, declared_inputs, with_fixed_batches
from onnx2tf_converter._samples.reader import NamedSample, SampleReader, takes_generator

# How often a function that draws a sample from a random generator is called.
_DRAWS = 32


def calibration_samples(
    given: Any,
    inputs: Mapping[str, Declaration],
    outputs: Mapping[str, Declaration],
    preprocess: Callable[[Path], Any] | None = None,
    seed: int = 0,
    not_samples: Collection[Path] = (),
) -> Iterator[NamedSample]:
    """Stream samples in the model's layout, from anything that a check's ``inputs`` may be."""
    calls = _DRAWS if takes_generator(given) else None
    for sample in SampleReader(given, inputs, "calibration", preprocess, seed, calls, outputs, not_samples=not_samples):
        for name, array in sample.arrays.items():
            if array.dtype.kind == "f" and not np.isfinite(array).all() and not _is_mask(array):
                raise OptionError(f"{sample.name} has NaN or infinity in {name!r}", hint="Mend or remove that sample.")
        yield sample


def read_calibration(
    model: onnx.ModelProto, given: Any, input_shapes: InputShapes | None = None
) -> Iterator[dict[str, Array]]:
    """The same for a model that has not been loaded into a check or a conversion."""
    inputs = with_fixed_batches(declared_inputs(model.graph), input_shapes)
    outputs = {info.name: Declaration.of(info) for info in model.graph.output}
    return (sample.arrays for sample in calibration_samples(given, inputs, outputs))


def _is_mask(array: Array) -> bool:
    """Such as attention takes: nothing but 0 and -inf."""
    return bool(((array == 0) | (array == -np.inf)).all())
