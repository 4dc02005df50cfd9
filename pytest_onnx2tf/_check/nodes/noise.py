"""Random arrays that cost a copy. Drawing them afresh would take longer than running the pieces."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from pytest_onnx2tf._source.model import Array

# A prime, so that the repeats in a large array line up with none of its axes.
_POOL = 131071
_SPARSITY = 24


@functools.cache
def _pools() -> tuple[Array, Array, Array]:
    rng = np.random.default_rng(0)
    dense = rng.standard_normal(_POOL, np.float32)
    sparse = dense * (rng.integers(_SPARSITY, size=_POOL) == 0)
    pools = [np.tile(pool, 2) for pool in (dense, sparse, np.sign(dense))]
    for pool in pools:
        pool.flags.writeable = False
    return pools[0], pools[1], pools[2]


def _cut_from(pool: Array, shape: Sequence[int], rng: np.random.Generator) -> Array:
    start, size = int(rng.random() * _POOL), math.prod(shape)
    if size <= _POOL:
        return pool[start : start + size].reshape(shape)
    return np.resize(pool[start : start + _POOL], shape)


def normal(shape: Sequence[int], rng: np.random.Generator) -> Array:
    return _cut_from(_pools()[0], shape, rng)


def sparse(shape: Sequence[int], rng: np.random.Generator) -> Array:
    """Mostly zeros."""
    return _cut_from(_pools()[1], shape, rng)


def signs(shape: Sequence[int], rng: np.random.Generator) -> Array:
    return _cut_from(_pools()[2], shape, rng)
