"""Hold arrays as people save them to what the model takes: the dtype, the batch axis and the order of the axes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx2tf_converter._errors import OptionError
from onnx2tf_converter._graph import Array
from onnx2tf_converter._samples.declaration import Declaration, is_float


@dataclass(frozen=True)
class Split:
    """How the values of one array make samples."""

    count: int
    shape: tuple[int, ...]
    """Of one sample as it is stored, with its batch axis."""
    channels_last: bool = False

    def arranged(self, values: Array) -> Array:
        """One sample's flat values, in the model's layout."""
        array = values.reshape(self.shape)
        return np.ascontiguousarray(np.moveaxis(array, -1, 1)) if self.channels_last else array


def split_of(shape: tuple[int, ...], declared: Declaration, label: str) -> Split:
    """The first reading of an array's shape that fits. One that needs nothing explained comes first."""
    for count, sample in _readings(shape, declared):
        if declared.accepts(sample):
            return Split(count, sample)
        if len(sample) >= 3 and declared.accepts((sample[0], sample[-1], *sample[1:-1])):
            return Split(count, sample, channels_last=True)
    batch = _fixed_batch(declared)
    if batch and declared.with_batch(None).accepts(shape):
        raise OptionError(f"{label} has {shape[0]} rows for a batch of {batch}, which make no whole number of samples")
    raise OptionError(f"{label} has shape [{','.join(map(str, shape))}], but the model takes {declared.shape_text}")


def _fixed_batch(declared: Declaration) -> int | None:
    """The size of the first axis, if that is fixed and can be a batch: a vector's is one only if it is 1."""
    first, *rest = declared.dims or (None,)
    return first if isinstance(first, int) and (first == 1 or rest) else None


def _readings(shape: tuple[int, ...], declared: Declaration) -> Iterator[tuple[int, tuple[int, ...]]]:
    yield 1, shape
    yield 1, (1, *shape)  # One sample without its batch axis.
    if not shape or not shape[0]:
        return
    batch = _fixed_batch(declared)
    if batch and shape[0] % batch == 0:  # Samples joined along the batch axis.
        yield shape[0] // batch, (batch, *shape[1:])
    yield shape[0], shape[1:]  # Samples stacked on an axis of their own.


def cast(array: Array, dtype: np.dtype[Any], label: str) -> Array:
    """The same numbers in ``dtype``. Real numbers may be rounded, but nothing else is lost."""
    if array.dtype == dtype:
        return array
    if dtype.kind == "O" and array.dtype.kind in "SU":
        return array.astype(str).astype(object)
    complaint = f"{label} has dtype {array.dtype.name}, but the model takes {dtype.name}"
    if not (array.dtype.kind in "biu" or is_float(array.dtype) or array.dtype.kind == dtype.kind == "c"):
        raise OptionError(complaint)
    if is_float(dtype) and array.dtype.kind in "iu" and array.dtype.itemsize <= 2:
        raise OptionError(
            f"{complaint}. Such integers are often pixels or sound that the model expects scaled",
            hint=f"Scale them as in training, or if they need none, cast them with .astype({dtype.name!r}).",
        )
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
    if is_float(dtype) and is_float(array.dtype):
        lost = np.isfinite(array) & ~np.isfinite(result)
    else:
        lost = (result != array) & (dtype.kind != "c")
    if lost.any():
        raise OptionError(f"{complaint}, which cannot hold its value {array[lost][0]}")
    return result


def sample_bytes(shape: Sequence[int], *dtypes: np.dtype[Any]) -> int:
    """What an array takes in the widest of these dtypes."""
    return math.prod(shape) * max(dtype.itemsize for dtype in dtypes)
