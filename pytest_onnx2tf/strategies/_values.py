"""The numbers in inputs and constants: ordinary ones, and those that are hard on a converter."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Bounds = tuple[float, float]

_ORDINARY = 2.0
_MANY_INTEGERS = 64


class Fill(enum.Enum):
    """How values are spread between their bounds."""

    EVEN = enum.auto()
    ORDINARY = enum.auto()
    """Evenly, but no larger than activations commonly are, where the bounds allow that."""
    MAGNITUDES = enum.auto()
    """Over several orders of magnitude, up to the bounds themselves."""
    GRID = enum.auto()
    """On halves or quarters, so that there are zeros, ties, and values exactly on a threshold."""
    NON_FINITE = enum.auto()
    """Evenly, but with NaN and both infinities among them."""
    PRUNED = enum.auto()
    """Mostly zeros, with whole rows of them."""
    REPEATED = enum.auto()
    """One value throughout, or everywhere but in one place."""


@dataclass(frozen=True)
class HardValues:
    dtype: str
    bounds: Bounds
    fill: Fill = Fill.EVEN


def integers(rng: np.random.Generator, shape: tuple[int, ...], bounds: Bounds) -> NDArray[Any]:
    low, high = map(int, bounds)
    values = np.asarray(rng.integers(low, high, shape, endpoint=True))
    if high - low > _MANY_INTEGERS and values.size > 2:
        # Chance alone would not reach the last row of a large table.
        values.flat[rng.choice(values.size, 2, replace=False)] = low, high
    return values


def reals(rng: np.random.Generator, shape: tuple[int, ...], bounds: Bounds, fill: Fill) -> NDArray[Any]:
    low, high = bounds
    if fill is Fill.ORDINARY and min(high, _ORDINARY) - max(low, -_ORDINARY) >= 1:
        low, high = max(low, -_ORDINARY), min(high, _ORDINARY)
    if fill is Fill.MAGNITUDES and low > 0:
        return np.asarray(np.exp(rng.uniform(np.log(low), np.log(high), shape)))
    values = rng.uniform(low, high, shape)
    if fill is Fill.MAGNITUDES:
        values *= rng.choice([1, 1, 1, 0.1, 0.01], shape)
    if fill is Fill.GRID:
        steps = rng.choice([2, 4])
        # Adding zero turns -0.0 into 0.0: the spec does not say which of the two is the larger.
        values = np.round(values * steps) / steps + 0.0
    if fill is Fill.PRUNED:
        rows = rng.random((*shape[:1], *[1] * (len(shape) - 1))) < 0.7
        values = np.where(rows & (rng.random(shape) < 0.5), values, 0)
    if fill is Fill.REPEATED:
        is_odd = np.arange(values.size).reshape(shape) == rng.choice([-1, values.size - 1, values.size // 2])
        values = np.where(is_odd, values, rng.choice([0, 1, 1, high / 4]))
    values = np.asarray(np.clip(values, low, high))
    if fill is Fill.NON_FINITE:
        return np.where(rng.random(shape) < 0.5, values, rng.choice([np.nan, np.inf, -np.inf], shape))
    return values
