"""The data of onnx2tf's ``-cind``."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from onnx2tf_converter._for_plugin import io_permutations, read_calibration, read_whole
from pytest_onnx2tf._errors import UsageError, suggest
from pytest_onnx2tf._source.model import Array, Declaration, Model, Sample


def read_samples(
    entries: Sequence[Sequence[Any]], model: Model, layouts: Mapping[str, Any], shapes: Mapping[str, Any]
) -> list[Sample]:
    """Return the samples, normalised and in the model's layout. An entry is a name, a file, a mean and a deviation."""
    arrays = {}
    for entry in entries:
        if isinstance(entry, str) or len(entry) not in (2, 4):
            raise UsageError(f"-cind takes NAME FILE, or NAME FILE MEAN STD, not {entry!r}.")
        name, file, *statistics = entry
        if name not in model.inputs:
            raise UsageError(f"-cind names {name!r}, which is not an input. {suggest(name, model.inputs)}")
        array = read_whole(Path(file))
        if statistics:
            array = _normalised(array, model.inputs[name], *statistics)
        arrays[name] = _in_model_layout(array, model.inputs[name], layouts[name])
    return list(read_calibration(model.proto, arrays, shapes))


def _normalised(array: Array, spec: Declaration, mean: Any, std: Any) -> Array:
    # The narrowest float that holds the data: a stack of images may be large.
    dtype = np.promote_types(array.dtype, np.float32)
    try:
        offset, scale = (np.asarray(ast.literal_eval(x) if isinstance(x, str) else x, dtype) for x in (mean, std))
        with np.errstate(divide="raise", invalid="raise"):
            return ((array - offset) / scale).astype(spec.dtype, copy=False)
    except (SyntaxError, ValueError, TypeError, FloatingPointError) as error:
        raise UsageError(f"-cind {spec.name}: cannot normalise by {mean} and {std}: {error}") from None


def _in_model_layout(array: Array, spec: Declaration, layout: Any) -> Array:
    """The data is in the converted file's layout, as onnx2tf documents, unless only the model's own fits."""
    if array.ndim != len(spec.dims or ()):
        return array
    (perm,) = io_permutations({spec.name: layout}, {spec.name: array.ndim}).values()
    moved = array.transpose(np.argsort(perm))
    return moved if spec.with_batch(None).accepts(moved.shape) else array
