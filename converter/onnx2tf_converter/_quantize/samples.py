"""The user's calibration data, as the file takes it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from onnx2tf_converter._errors import OptionError
from onnx2tf_converter._graph import inverse, permuted, shape_of
from onnx2tf_converter._lower.model import CoreModel
from onnx2tf_converter._quantize.running import Sample
from onnx2tf_converter._samples.declaration import Declaration
from onnx2tf_converter._samples.reader import SampleReader, takes_generator

# How often a function that draws a sample from a random generator is called.
_DRAWS = 32


def calibration_samples(given: object, core: CoreModel) -> Iterator[tuple[str, Sample]]:
    """Each sample with its label, one at a time."""
    graph, layouts = core.graph, core.layouts
    inputs = {name: _declared(name, value, core) for name, value in zip(core.input_names, graph.inputs)}
    outputs = {name: _declared(name, value, core) for name, value in zip(core.output_names, graph.outputs)}
    calls = _DRAWS if takes_generator(given) else None
    for sample in SampleReader(given, inputs, "calibration", calls=calls, outputs=outputs):
        for name, array in sample.arrays.items():
            if not np.isfinite(array).all() and not _is_mask(array):
                raise OptionError(f"{sample.name} has NaN or infinity in {name!r}", hint="Mend or remove that sample.")
        yield sample.name, {name: np.array(sample.arrays[name].transpose(layouts[name]), order="C") for name in inputs}


def _declared(name: str, value: ir.Value, core: CoreModel) -> Declaration:
    """In ONNX's axis order, with the sizes that `input_shapes` fixed."""
    assert value.dtype is not None
    sizes = permuted(shape_of(value), inverse(core.layouts[name]))
    return Declaration(name, value.dtype.numpy(), tuple(size if isinstance(size, int) else None for size in sizes))


def _is_mask(array: np.ndarray) -> bool:
    """Such as attention takes: nothing but 0 and -inf."""
    return bool(((array == 0) | (array == -np.inf)).all())
