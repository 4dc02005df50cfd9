"""The user's calibration data, as the file takes it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from onnx2tf_converter._errors import OptionError
from onnx2tf_converter._graph import inverse, permuted, shape_of
from onnx2tf_converter._lower.model import CoreModel
from onnx2tf_converter._quantize.running import Sample


def calibration_samples(given: Any, core: CoreModel) -> Iterator[tuple[str, Sample]]:
    """Each sample with its label, one at a time."""
    for number, sample in enumerate([given] if isinstance(given, Mapping) else given):
        label = f"calibration sample {number}"
        if not isinstance(sample, Mapping) or sample.keys() != set(core.input_names):
            found = list(sample) if isinstance(sample, Mapping) else f"a {type(sample).__name__}"
            raise OptionError(f"{label} must hold arrays by the names {list(core.input_names)}, not {found}")
        arrays = {}
        for name, value in zip(core.input_names, core.graph.inputs):
            assert value.dtype is not None
            array, dtype = np.asarray(sample[name]), value.dtype.numpy()
            sizes = permuted(shape_of(value), inverse(core.layouts[name]))
            shape = [size if isinstance(size, int) else -1 for size in sizes]
            if array.ndim != len(shape) or any(size not in (-1, own) for size, own in zip(shape, array.shape)):
                raise OptionError(f"{label} gives {name!r} the shape {list(array.shape)}, and the file takes {shape}")
            if not np.can_cast(array.dtype, dtype, "same_kind") or (array.dtype.kind == "f") != (dtype.kind == "f"):
                raise OptionError(f"{label} gives {name!r} as {array.dtype}, and the file takes {dtype}")
            if not np.isfinite(array).all():
                raise OptionError(f"{label} has NaN or infinity in {name!r}")
            arrays[name] = array.transpose(core.layouts[name]).astype(dtype, order="C")
        yield label, arrays
