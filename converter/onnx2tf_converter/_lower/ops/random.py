"""Random numbers. The file draws new ones at each run, from the same distribution as the model."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._errors import InvalidModelError
from onnx2tf_converter._lower.types import core_dtype, type_name


def _draw(op_type: str, shape: Sequence[c.Dim], dtype: int, seed: float | None) -> Tensor:
    if core_dtype(dtype) != c.F32:
        raise InvalidModelError(f"it cannot draw numbers of the type {type_name(dtype)}")
    c.note("The model draws random numbers. The file's have the same distribution as ONNX Runtime's, but other values.")
    seeds = {} if seed is None else {"seed": int(np.float32(seed).view(np.uint32))}
    if not shape:
        return c.reshape(_draw(op_type, [1], dtype, seed), [])
    return c.emit(op_type, [c.vector(shape)], shape, c.F32, data=(), **seeds)


def RandomNormal(
    *,
    shape: Sequence[c.Dim],
    dtype: int = TensorProto.FLOAT,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    standard = _draw("RandomNormal", shape, dtype, seed)
    return standard if (mean, scale) == (0, 1) else standard * scale + mean


def RandomUniform(
    *,
    shape: Sequence[c.Dim],
    dtype: int = TensorProto.FLOAT,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    standard = _draw("RandomUniform", shape, dtype, seed)
    return standard if (low, high) == (0, 1) else standard * (high - low) + low


def RandomNormalLike(
    x: Tensor, *, dtype: int = TensorProto.FLOAT, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Tensor:
    return RandomNormal(shape=x.shape, dtype=dtype, mean=mean, scale=scale, seed=seed)


def RandomUniformLike(
    x: Tensor, *, dtype: int = TensorProto.FLOAT, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Tensor:
    return RandomUniform(shape=x.shape, dtype=dtype, low=low, high=high, seed=seed)


def Multinomial(
    logits: Tensor, *, dtype: int = TensorProto.INT32, sample_size: int = 1, seed: float | None = None
) -> Tensor:
    batches, _ = logits.shape
    bounds = c.cumsum(c.softmax(logits, 1), 1)[:, None]
    draws = RandomUniform(shape=[batches, sample_size, 1], seed=seed) * bounds[..., -1:]
    return c.cast(c.arg_extreme("ArgMax", c.cast(draws < bounds, c.I32), 2), core_dtype(dtype))


def Bernoulli(x: Tensor, *, dtype: int | None = None, seed: float | None = None) -> Tensor:
    """1 with the probability `x`. ONNX's function body, which ONNX Runtime runs, gives 1 with the probability 1 - x."""
    c.note("Bernoulli gives 1 with the probability in its input, as specified. ONNX Runtime may give 0 instead.")
    return c.cast(RandomUniformLike(x, seed=seed) < x, x.dtype if dtype is None else core_dtype(dtype))
