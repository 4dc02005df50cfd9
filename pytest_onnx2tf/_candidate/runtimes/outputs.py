"""Hold what a user's runtime returns against what the file declares, so that its slips are not taken for the file's."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pytest_onnx2tf._candidate.runtimes.base import RuntimeFailed
from pytest_onnx2tf._record.record import Port
from pytest_onnx2tf._source.model import Array
from pytest_onnx2tf._text import counted


def as_outputs(result: object, ports: Sequence[Port]) -> list[Array]:
    """Return copies, in the file's dtypes: a runtime may write the next sample's outputs into the same arrays."""
    arrays = [result] if isinstance(result, np.ndarray) else result
    if not isinstance(arrays, list | tuple):
        raise RuntimeFailed(f"The runtime returned {type(result).__name__}, and must return a list of arrays.")
    if len(arrays) != len(ports):
        raise RuntimeFailed(f"The runtime returned {counted(len(arrays), 'array')}, and the file has {len(ports)}.")
    return [_in_dtype(np.array(array), port) for array, port in zip(arrays, ports)]


def _in_dtype(array: Array, port: Port) -> Array:
    if port.dtype not in np.sctypeDict or array.dtype == port.dtype:
        return array
    dtype = np.dtype(port.dtype)
    # Numbers that came through JSON or a list are float64 and int64.
    if array.dtype.kind == dtype.kind == "f":
        return array.astype(dtype)
    if array.dtype.kind in "iu" and np.array_equal(array.astype(dtype), array):
        return array.astype(dtype)
    raise RuntimeFailed(
        f"The runtime returned {array.dtype} for {port.name!r}, which is {port.dtype} in the file. "
        "Return each tensor as it is: the check dequantizes it."
    )
