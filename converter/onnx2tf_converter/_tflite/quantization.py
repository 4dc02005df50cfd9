"""How the integers of a tensor stand for real numbers, kept beside the value in the graph."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._core import DType
from onnx2tf_converter._core.own_scales import OwnScale
from onnx2tf_converter._graph import Array


@dataclass(frozen=True)
class Quantization:
    """One scale for a tensor: the real number is `(integer - zero_point) * scale`."""

    dtype: DType
    scale: float
    zero_point: int = 0

    @property
    def limits(self) -> tuple[int, int]:
        info = np.iinfo(self.dtype)
        return int(info.min), int(info.max)

    @property
    def range(self) -> tuple[float, float]:
        low, high = self.limits
        return (low - self.zero_point) * self.scale, (high - self.zero_point) * self.scale

    def quantize(self, reals: Array) -> Array:
        levels = np.rint(np.asarray(reals, np.float64) / self.scale) + self.zero_point
        return np.asarray(np.clip(levels, *self.limits), self.dtype)

    def dequantize(self, levels: Array) -> Array:
        return (levels.astype(np.float32) - self.zero_point) * np.float32(self.scale)


@dataclass(frozen=True, eq=False)
class ChannelQuantization:
    """A scale for each entry of an axis, or one for all, and no zero point."""

    scales: Array
    axis: int


@dataclass(frozen=True, eq=False)
class BlockQuantization:
    """A matrix of 4-bit integers, with a float16 scale for each block of each row."""

    scales: Array
    block_size: int


AnyQuantization: TypeAlias = Quantization | ChannelQuantization | BlockQuantization


def port_quantization(own: OwnScale) -> Quantization:
    return Quantization(own.dtype, own.scale, own.zero_point)


def quantization_of(value: ir.Value) -> AnyQuantization | None:
    return value.meta.get("quantization")


def with_quantization(value: ir.Value, quantization: AnyQuantization | None) -> ir.Value:
    if quantization is not None:
        value.meta["quantization"] = quantization
    return value


def quantized_constant(levels: Array, quantization: AnyQuantization) -> ir.Value:
    return with_quantization(_graph.constant(levels), quantization)


def packed_int4(levels: Array) -> Array:
    """Two to a byte, the first in the low half."""
    halves = np.resize(levels.reshape(-1).view(np.uint8), levels.size + levels.size % 2) & 0x0F
    return halves[0::2] | (halves[1::2] << 4)
