"""Weights of a few bits each, with a scale for each block of them. They stay packed in the file."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._core.packed import stored_levels
from onnx2tf_converter._errors import ConversionError, InvalidModelError
from onnx2tf_converter._graph import Array
from onnx2tf_converter._lower.contrib.common import plus_bias, refuse_features
from onnx2tf_converter._lower.types import type_name

_FP4_MAGNITUDES = np.array([0, 0.0625, 8, 12, 4, 6, 2, 3]) / 12
# What the 16 codes of bitsandbytes' two formats stand for, by quant_type: FP4, and the normal quantiles of NF4.
_BNB4_CODES = {
    0: [*_FP4_MAGNITUDES, *-_FP4_MAGNITUDES],
    1: [
        *(-1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0),
        *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
    ],
}


def _unpacked(packed: Tensor, bits: int, name: str) -> Array:
    """The numbers in stored bytes, along the last axis and low bits first."""
    if bits not in (2, 4, 8):
        raise ConversionError(f"it has {bits} bits for a weight, and 2, 4 and 8 are supported")
    if packed.dtype != c.U8 or packed.rank == 0:
        raise InvalidModelError(f"its {name} is {packed}, not an array of bytes")
    data = packed.require_const(name)
    numbers = (data[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) & np.uint8(2**bits - 1)
    return numbers.reshape(*data.shape[:-1], data.shape[-1] * 8 // bits)


def _centred(numbers: Array, bits: int) -> Tensor:
    """Unsigned numbers less the middle of their range, as floats."""
    return stored_levels((numbers - np.uint8(2 ** (bits - 1))).view(np.int8), bits)


def _check_sizes(**sizes: int) -> None:
    for name, size in sizes.items():
        if size < 1:
            raise InvalidModelError(f"its {name} is {size}")


def _times_rows(a: Tensor, weights: Tensor) -> Tensor:
    """`a @ weights.T`"""
    if a.rank > 1 and a.is_float and weights.const is None:
        return c.dense(a, weights)
    return a @ c.transpose(weights, (1, 0))


def MatMulNBits(
    a: Tensor,
    packed: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    g_idx: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Tensor:
    """`g_idx` gives each input's block, where those are not in order."""
    refuse_features(weight_prepacked=weight_prepacked)
    if g_idx is not None and zero_points is not None:
        raise ConversionError(
            "with g_idx, ONNX Runtime ignores the zero points that its description uses",
            hint="Quantize without reordering the inputs, or symmetrically.",
        )
    _check_sizes(K=K, N=N, block_size=block_size, bits=bits)
    if accuracy_level > 1:
        c.note("MatMulNBits multiplies in float32. Its accuracy_level lets ONNX Runtime round the activations first.")
    blocks = c.ceil_div(K, block_size)
    levels = _centred(_unpacked(c.reshape(packed, [N, blocks, block_size * bits // 8]), bits, "input B"), bits)

    def by_weight(table: Tensor) -> Tensor:
        table = c.reshape(table, [N, blocks])
        if g_idx is None:
            return table[..., None]
        groups = c.pad(c.cast(c.flatten(g_idx)[:K], c.I32), [(0, blocks * block_size - K)])
        return c.reshape(c.gather(table, groups, 1), levels.shape)

    if zero_points is not None and zero_points.is_float:
        levels -= by_weight(zero_points - 2 ** (bits - 1))
    elif zero_points is not None:
        zeros = _unpacked(c.reshape(zero_points, [N, c.ceil_div(blocks * bits, 8)]), bits, "zero_points")
        levels -= by_weight(_centred(zeros[:, :blocks], bits))
    weights = c.reshape(levels * by_weight(scales), [N, blocks * block_size])
    return plus_bias(_times_rows(a, c.narrow(weights, 1, 0, K)), bias)


def MatMulBnb4(
    a: Tensor,
    packed: Tensor,
    absmax: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Tensor:
    """Its blocks run on across the rows. `training_mode` changes no result."""
    # That is for the backward pass, and ONNX Runtime's kernel does not follow its description.
    refuse_features(transB=not transB)
    _check_sizes(K=K, N=N, block_size=block_size)
    if quant_type not in _BNB4_CODES:
        raise InvalidModelError(f"{quant_type} is not a quant_type")
    blocks = int(c.ceil_div(N * K, block_size))
    # Here the high bits come first.
    codes = _unpacked(c.reshape(packed, [c.ceil_div(N * K, 2), 1]), 4, "input B")[:, ::-1].reshape(-1)[: N * K]
    c.reserve([blocks, block_size], 1)
    codes = np.pad(codes, (0, blocks * block_size - N * K)).reshape(blocks, block_size)
    table = c.constant(_BNB4_CODES[quant_type], c.F32)
    if c.current().target.requantizes:
        values = c.constant(table.require_const("codes")[codes])
    else:
        values = c.gather(table, c.cast(_centred(codes, 4) + 8, c.I32), 0)
    weights = c.reshape(c.narrow(c.flatten(values * c.reshape(absmax, [blocks, 1])), 0, 0, N * K), [N, K])
    return _times_rows(a, weights)


def GatherBlockQuantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """Only the slices that are read are unpacked. An index out of range gives zeros."""
    _check_sizes(block_size=block_size)
    gather_axis, quantize_axis = data.axis(gather_axis), data.axis(quantize_axis)
    numbers, bits, middle = _unsigned(data, bits, "data")
    shape = list(numbers.shape)
    shape[quantize_axis] = c.ceil_div(shape[quantize_axis], block_size)
    scales = c.with_shape(scales, shape, "scales")

    count = numbers.shape[gather_axis]
    wrapped = c.wrap_negative(indices, count)
    rows = c.flatten(c.cast(c.clip(wrapped, 0, count - 1), c.I32))
    scale_rows = rows / block_size if quantize_axis == gather_axis else rows

    def by_element(table: Tensor) -> Tensor:
        """From the gathered parameters, which along another axis still have one entry for each block."""
        if quantize_axis == gather_axis:
            return table
        return c.gather(table, c.arange(numbers.shape[quantize_axis]) / block_size, quantize_axis)

    levels = _gather_packed(numbers, bits, rows, gather_axis)
    if zero_points is None:
        levels -= middle
    else:
        zeros = _unsigned(zero_points, bits, "zero_points")[0][..., : shape[-1]]
        c.with_shape(c.constant(zeros), shape, "zero_points")
        levels -= by_element(_gather_packed(zeros, bits, scale_rows, gather_axis))
    inside = c.reshape(
        c.cast((wrapped >= 0) & (wrapped < count), c.F32), [rows.size, *[1] * (data.rank - gather_axis - 1)]
    )
    result = levels * by_element(c.gather(scales, scale_rows, gather_axis) * inside)
    return c.reshape(result, [*numbers.shape[:gather_axis], *indices.shape, *numbers.shape[gather_axis + 1 :]])


def _unsigned(stored: Tensor, bits: int, name: str) -> tuple[Array, int, int]:
    """A table as unsigned numbers, how many bits they take, and the number that stands for 0 without zero points."""
    if stored.declared == TensorProto.INT4:
        return (stored.require_const(name) + 8).astype(np.uint8), 4, 8
    if stored.declared == TensorProto.UINT4:
        return stored.require_const(name), 4, 0
    if stored.dtype != c.U8:
        raise ConversionError(f"its {name} is of the type {type_name(stored.declared or 0)}, not int4, uint4 or uint8")
    return _unpacked(stored, bits, name), bits, 2 ** (bits - 1)


def _gather_packed(numbers: Array, bits: int, rows: Tensor, axis: int) -> Tensor:
    """`np.take` as floats, from a table that the file holds with several numbers to a byte."""
    slices, per_byte = np.moveaxis(numbers, axis, 0), 8 // bits
    width = int(np.prod(slices.shape[1:]))
    padded = np.pad(slices.reshape(len(slices), width), [(0, 0), (0, -width % per_byte)])
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    table = (padded.reshape(len(slices), padded.shape[1] // per_byte, per_byte) << shifts).sum(-1, np.uint8)
    picked = c.cast(c.gather(c.constant(table), rows, 0), c.F32)[..., None]
    digits = c.floor(picked * (0.5**shifts)) % 2**bits
    flat = c.narrow(c.reshape(digits, [rows.size, padded.shape[1]]), 1, 0, width)
    return c.move_axis(c.reshape(flat, [rows.size, *slices.shape[1:]]), 0, axis)
