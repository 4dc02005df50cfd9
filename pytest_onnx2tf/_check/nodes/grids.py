"""The real numbers that a file's narrow tensors stand for, and how far apart they lie."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from pytest_onnx2tf._source.model import Array

TYPES = schema.TensorType
_TYPE_NAMES = {code: name.lower() for name, code in vars(TYPES).items() if name.isupper()}
_PACKED_BITS = {"int4": 4, "uint4": 4, "int2": 2}
_HALF_STEP, _SMALLEST_HALF_STEP = 2.0**-10, 2.0**-24


def dtype_of(tensor: Any) -> np.dtype[Any] | None:
    """None for a string, a resource and whatever else is no array of plain numbers."""
    name = _TYPE_NAMES[tensor.type]
    plain = name == "bool" or name in ("float16", "float32", "float64") or ("int" in name and name not in _PACKED_BITS)
    return np.dtype(name) if plain else None


def shape_of(tensor: Any) -> tuple[int, ...]:
    return () if tensor.shape is None else tuple(map(int, tensor.shape))


def is_quantized(tensor: Any) -> bool:
    quantization = tensor.quantization
    if quantization is None or "int" not in _TYPE_NAMES[tensor.type]:
        return False
    return quantization.details is not None or (quantization.scale is not None and bool(np.any(quantization.scale)))


@dataclass(frozen=True)
class Grid:
    """An integer ``q`` of this dtype stands for ``(q - zero_point) * step``."""

    dtype: np.dtype[Any]
    step: float
    zero_point: int

    @classmethod
    def of(cls, tensor: Any) -> Grid | None:
        """That of a quantized activation."""
        dtype, quantization = dtype_of(tensor), tensor.quantization
        if dtype is None or not is_quantized(tensor) or quantization.details is not None:
            return None
        zero_points = () if quantization.zeroPoint is None else quantization.zeroPoint
        return cls(dtype, float(quantization.scale[0]), int(next(iter(zero_points), 0)))

    @property
    def low(self) -> float:
        return (np.iinfo(self.dtype).min - self.zero_point) * self.step

    @property
    def high(self) -> float:
        return (np.iinfo(self.dtype).max - self.zero_point) * self.step

    @property
    def reach(self) -> float:
        return max(-self.low, self.high)

    def real(self, integers: Array) -> Array:
        """Integers of the other signedness are taken to be shifted by half the range, as converters do."""
        same_width = integers.dtype.itemsize == self.dtype.itemsize
        shift = np.iinfo(integers.dtype).min - np.iinfo(self.dtype).min if same_width else 0
        return np.asarray((integers.astype(np.float32) - (self.zero_point + shift)) * np.float32(self.step))

    def snapped(self, array: Array) -> Array:
        """The nearest real numbers that the tensor can hold."""
        step = np.float32(self.step)
        return np.asarray(np.rint(np.clip(array, self.low, self.high) / step) * step, array.dtype)


def real_weights(tensor: Any, content: Callable[[Any], Array], tensors: list[Any]) -> tuple[Array, Array]:
    """A float16 or quantized constant as float32, and the step between neighbouring values, shaped to broadcast."""
    if tensor.type == TYPES.FLOAT16:
        weights = content(tensor).view(np.float16).astype(np.float32)
        # A constant of which nothing is left has been lost, and not rounded.
        smallest = _SMALLEST_HALF_STEP if weights.any() else 0
        return weights, np.maximum(np.abs(weights) * np.float32(_HALF_STEP), np.float32(smallest))
    weights, quantization = _integers(tensor, content(tensor)).astype(np.float32), tensor.quantization
    if quantization.details is None:
        steps = np.asarray(quantization.scale, np.float32)
        zero_points = np.zeros(1) if quantization.zeroPoint is None else np.asarray(quantization.zeroPoint)
        sizes = shape_of(tensor)
        # Old files name the channel axis of a convolution's weights for its bias too.
        after = math.prod(sizes[quantization.quantizedDimension + 1 :])
        weights = weights.reshape(-1, steps.size, after) if steps.size > 1 else weights.reshape(1, 1, -1)
    else:
        blocks = quantization.details
        scales = tensors[blocks.scales]
        steps = np.frombuffer(content(scales), dtype_of(scales)).astype(np.float32)
        offsets = tensors[blocks.zeroPoints] if blocks.zeroPoints > 0 else None
        zero_points = np.zeros(1) if offsets is None else _integers(offsets, content(offsets))
        weights = weights.reshape(1, steps.size, blocks.blockSize)
    steps = steps.reshape(-1, 1)
    if zero_points.any():
        weights -= zero_points.reshape(-1, 1).astype(np.float32)
    weights *= steps
    return weights, steps


def _integers(tensor: Any, raw: Array) -> Array:
    name = _TYPE_NAMES[tensor.type]
    if name not in _PACKED_BITS:
        return raw.view(name)
    bits = _PACKED_BITS[name]
    # The first value is in the lowest bits. Shifting each to the top and back extends its sign.
    topmost = np.stack([raw << shift for shift in range(8 - bits, -1, -bits)], axis=-1)
    unpacked = topmost.view(np.uint8 if name.startswith("u") else np.int8) >> (8 - bits)
    return unpacked.ravel()[: math.prod(shape_of(tensor))]
