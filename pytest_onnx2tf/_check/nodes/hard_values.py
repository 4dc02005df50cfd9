"""Values for one input of a piece that reach what a whole run on noise does not."""

from __future__ import annotations

import enum
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

import pytest_onnx2tf._check.nodes.noise as noise
from pytest_onnx2tf._check.nodes.grids import Grid
from pytest_onnx2tf._check.nodes.hints import Level
from pytest_onnx2tf._check.nodes.ranges import Range
from pytest_onnx2tf._source.model import Array

_LOUD, _LOUD_IF_SPARSE, _QUIET, _FAINT, _LARGE = 100.0, 1000.0, 1e-3, 1e-6, 1e5
_FILL = 1e8
_SMALL_INTEGERS = 12
# Past 2**24, where float32 starts to lose integers, and within int32 even when a few are added.
_LARGE_INTEGERS = (2**24, 2**28)
_STEPS_AND_TIES = (0.0, 0.5, -0.5, 1.0, -1.0, 1.5, -1.5, 2.5, -2.5, 3.0)
_PROBES = 509
_MOST_TRIPS = 8192
_BESIDE_OVERLAP = 0.005
_SHUFFLED_DRAW = 3
"""Among the edges, one draw is at random even if some have not had their turn."""


class Kind(enum.Enum):
    """A kind of values, by its name in messages."""

    SAMPLE = "a sample's values"
    PLAIN = "noise of the usual magnitude"
    LOUD = "large values"
    QUIET = "small values"
    FAINT = "very small values"
    LARGE = "very large values"
    EDGES = "ties, and values equal to its constants"
    NEAR = "values of the size of its constants"
    OFF_CENTRE = "values that all lie to one side of zero"
    MIXED = "values of one sign, or of mixed sizes"
    ROWS = "each index in turn"
    NEGATIVE = "negative indices"
    PATTERNS = "the patterns that its filters look for"
    UNANIMOUS = "flags that are all alike"
    KEYS = "each of its keys in turn"
    LONG = "many trips"
    OVERLAPS = "boxes that overlap about as much as its threshold allows"


class Drawer(Protocol):
    """Draws the values of one input."""

    def draw(self, kind: Kind, number: int, rng: np.random.Generator) -> Array:
        """``number`` counts the draws of this kind."""


class Special(Protocol):
    """Draws one kind of values in the place of an input's drawer."""

    kind: ClassVar[Kind]

    def draw(self, number: int, rng: np.random.Generator) -> Array: ...


@dataclass(frozen=True)
class Kept:
    """For a size, a scale or the like."""

    natural: Array

    def draw(self, kind: Kind, number: int, rng: np.random.Generator) -> Array:
        return self.natural


@dataclass(frozen=True)
class TripCount:
    natural: Array
    constants: Sequence[float]
    """The file may stop its loop at one of these."""

    def draw(self, kind: Kind, number: int, rng: np.random.Generator) -> Array:
        beyond = max((int(limit) + 2 for limit in self.constants if 0 < limit <= _MOST_TRIPS), default=0)
        counts = {Kind.QUIET: 1, Kind.FAINT: self.natural.item() + 1, Kind.LONG: max(self.natural.item() + 30, beyond)}
        return np.full_like(self.natural, counts.get(kind, self.natural.item()))


@dataclass(frozen=True)
class Lowered:
    """Lengths or coordinates, each at most the sample's largest in its column. Many of them repeat."""

    natural: Array
    least: int

    def draw(self, kind: Kind, number: int, rng: np.random.Generator) -> Array:
        natural = self.natural
        most = np.maximum(natural.max(tuple(range(max(natural.ndim - 1, 1))) if natural.ndim else None), self.least)
        most = np.minimum(most, self.least + 1) if kind is Kind.LOUD else most
        return np.asarray(rng.integers(self.least, most, natural.shape, endpoint=True), natural.dtype)


@dataclass(frozen=True)
class Flags:
    """A single flag is true and false in turn, out of step with the others of its piece."""

    natural: Array
    position: int

    def draw(self, kind: Kind, number: int, rng: np.random.Generator) -> Array:
        if kind is Kind.UNANIMOUS:
            return np.full_like(self.natural, number % 2)
        if self.natural.size == 1 and kind is not Kind.MIXED:
            turns = (0, 1, 0, 1) if self.position % 2 == 0 else (1, 0, 0, 1)
            return np.full_like(self.natural, turns[number % len(turns)])
        return np.asarray(noise.normal(self.natural.shape, rng) > 0, self.natural.dtype)


@dataclass(frozen=True)
class Positions:
    """Indices from ``low`` to ``high`` into an axis of ``size``."""

    natural: Array
    low: int
    high: int
    size: int
    in_table: bool
    may_be_negative: bool
    axes: tuple[int, ...] = ()
    """If given, each position is a row of coordinates along axes of these sizes."""

    @property
    def draws_for_all(self) -> int:
        return math.ceil((self.high - self.low + 1) / self._count)

    @property
    def _count(self) -> int:
        return self.natural.size // max(len(self.axes), 1)

    def draw(self, kind: Kind, number: int, rng: np.random.Generator) -> Array:
        count = self._count
        if kind is Kind.ROWS:
            positions = self.low + np.arange(number * count, (number + 1) * count) % (self.high - self.low + 1)
        elif kind is Kind.NEGATIVE and self.may_be_negative:
            positions = rng.integers(-self.size, 0, count) if number else -1 - np.arange(count) % self.size
        else:
            positions = rng.integers(self.low, self.high, count, endpoint=True)
        if self.axes:
            positions = np.stack(np.unravel_index(positions, self.axes), -1)
        return positions.reshape(self.natural.shape).astype(self.natural.dtype)


@dataclass(frozen=True)
class Integers:
    """From ``low`` to ``high``. Edges and large values go beyond, as far as ``limits`` allows."""

    natural: Array
    low: int
    high: int
    limits: Range
    constants: Sequence[float] = ()

    @classmethod
    def unbounded(cls, natural: Array, constants: Sequence[float]) -> Integers:
        info = np.iinfo(natural.dtype)
        low = max(info.min, min(-_SMALL_INTEGERS, int(natural.min())))
        high = max(_SMALL_INTEGERS, int(natural.max()))
        return cls(natural, low, high, Range(max(info.min, -(2**31)), min(info.max, 2**31 - 1)), constants)

    def draw(self, kind: Kind, number: int, rng: np.random.Generator) -> Array:
        shape, dtype = self.natural.shape, self.natural.dtype
        if kind is Kind.MIXED and self.constants and rng.random() < 0.5:
            constant = np.clip(rng.choice(self.constants), self.limits.low, self.limits.high)
            return np.full(shape, int(constant), dtype)
        if kind in (Kind.EDGES, Kind.MIXED):
            near = [int(constant) + step for constant in self.constants for step in (0, -1, 1)]
            if valid := [
                value for value in (*near, self.low, self.high) if self.limits.low <= value <= self.limits.high
            ]:
                return _in_turn(np.array(valid, dtype), shape, number, rng)
        low, high = _LARGE_INTEGERS
        if kind is Kind.LARGE and self.limits.high >= high:
            return rng.integers(low, high, shape, dtype)
        return np.asarray(rng.integers(self.low, self.high, shape, dtype, endpoint=True))


class Reals:
    """Noise at several magnitudes, within what the value can hold."""

    def __init__(
        self,
        natural: Array,
        limits: Range,
        grid: Grid | None,
        constants: Sequence[float],
        levels: Mapping[Kind, Sequence[Level]],
        *,
        sparse: bool,
        narrow: bool,
        saturates: bool,
    ) -> None:
        self._natural, self._limits, self._grid, self._constants = natural, limits, grid, constants
        self._levels = levels
        # Dense values of one sign would keep every channel with mostly negative weights shut.
        self._sparse = sparse
        usual = magnitude(natural)
        self._scales = {
            Kind.LOUD: (_LOUD_IF_SPARSE if sparse and not narrow else _LOUD) * max(usual, 1),
            Kind.QUIET: _QUIET * min(usual, 1),
            Kind.FAINT: _FAINT,
            Kind.LARGE: _LARGE,
            Kind.OVERLAPS: _LOUD * max(usual, 1),  # So that many scores are above their threshold.
        }
        if grid is not None:
            extent = max(-grid.low, grid.high)
            usual, self._scales = max(min(usual, extent), extent / 8), {Kind.LOUD: extent}
        elif saturates:  # The piece quantizes it first, to about the range of the sample.
            self._scales = {Kind.LOUD: 3 * usual}
        self._usual = max(usual, 2) if limits.whole else usual

    def draw(self, kind: Kind, number: int, rng: np.random.Generator) -> Array:
        shape, levels = self._natural.shape, self._levels.get(kind)
        if kind is Kind.EDGES:
            array = _in_turn(self._edges(), shape, number, rng)
        elif kind is Kind.MIXED or levels:
            level = levels[number % len(levels)] if levels else self._mixed(rng)
            array = np.float32(level.centre) + noise.normal(shape, rng) * np.float32(level.spread)
        else:
            pattern = noise.sparse if self._sparse and kind is Kind.LOUD else noise.normal
            array = pattern(shape, rng) * np.float32(self._scales.get(kind, self._usual))
            if self._grid is not None:  # A quantizer may correct a bias for the mean of the real inputs.
                array = array + self._natural
        array = _folded(np.asarray(array), self._limits)
        if self._grid is not None:
            array = self._grid.snapped(array)
        if self._natural.dtype == np.float16:
            array = np.clip(array, -6e4, 6e4)
        return np.asarray(array, self._natural.dtype)

    def _mixed(self, rng: np.random.Generator) -> Level:
        """A condition on a sum or a minimum holds only where the values keep to one side."""
        sizes = [self._usual, self._scales[Kind.LOUD], self._scales.get(Kind.QUIET, self._usual)]
        size = rng.choice(sizes + [2 * abs(constant) for constant in self._constants if constant])
        side = rng.choice([1, 1, -1, 0])
        return Level(side * size, size / 4 if side else size)

    def _edges(self) -> Array:
        near = [value + side * max(abs(value), 1) / 512 for value in self._constants for side in (-1, 1)]
        wide = self._natural.dtype == np.float64
        return np.array([*self._constants, *near, *_STEPS_AND_TIES], np.float64 if wide else np.float32)


@dataclass(frozen=True)
class Keys:
    """For a lookup by equality, which no random integer would match."""

    natural: Array
    keys: Array
    kind: ClassVar[Kind] = Kind.KEYS

    def draw(self, number: int, rng: np.random.Generator) -> Array:
        places = number * self.natural.size + np.arange(self.natural.size)
        return np.asarray(self.keys.take(places, mode="wrap").reshape(self.natural.shape), self.natural.dtype)


@dataclass(frozen=True)
class Boxes:
    """For a suppression: copies of two boxes, whose overlap is just below its threshold and just above it in turn.

    Whichever box scores best, the other is kept in one draw and dropped in the next.
    """

    natural: Array
    threshold: float
    by_centre: bool
    kind: ClassVar[Kind] = Kind.OVERLAPS

    def draw(self, number: int, rng: np.random.Generator) -> Array:
        overlap = self.threshold * (1 + _BESIDE_OVERLAP * (1 if number % 2 else -1))
        shift = (1 - overlap) / (1 + overlap)
        pair = [[1, 1, 1, 1], [1 + shift, 1, 1, 1]] if self.by_centre else [[0, 0, 1, 1], [shift, 0, 1 + shift, 1]]
        which = np.broadcast_to(np.arange(self.natural.shape[1]) % 2, self.natural.shape[:2])
        # Halved, they lie within the unit square, as the boxes behind a sigmoid do.
        return np.asarray(np.array(pair)[which] / 2, self.natural.dtype)


def _in_turn(values: Array, shape: tuple[int, ...], number: int, rng: np.random.Generator) -> Array:
    """First all of them in order, so that two inputs tie everywhere, then at random."""
    size = math.prod(shape)
    in_order = number == 0 or (number * size < len(values) and number != _SHUFFLED_DRAW)
    first = (number - (number > _SHUFFLED_DRAW)) * size
    places = (first + np.arange(size)) % len(values) if in_order else rng.integers(len(values), size=size)
    return values[places].reshape(shape)


def magnitude(natural: Array) -> float:
    """That of the values that are not zero, without the fill of a mask."""
    probes = np.abs(natural.ravel()[:: natural.size // _PROBES + 1], dtype=np.float32)
    ordinary = probes[(probes > _FAINT) & (probes < _FILL)]
    return float(ordinary.mean()) if ordinary.size else 1.0


def _folded(array: Array, limits: Range) -> Array:
    """Reflect values into the range. Clipping would pile them up in ties at its ends."""
    low, high = limits.low, limits.high
    if low > -_FILL and (array.min(initial=0) < low or array.max(initial=0) > high):
        above_low = np.abs(array - low) if low else np.abs(array)
        width = high - low
        if 0 < width < above_low.max(initial=0):
            above_low = above_low - np.floor(above_low / width) * width
        # Small values inside a wide range would not survive the way there and back.
        array = np.where((array >= low) & (array <= high), array, above_low + low) if low else above_low
    elif low <= -_FILL and high < _FILL:
        array = np.where(array <= high, array, 2 * high - array)
    if limits.whole:
        array = np.rint(array)
    return np.clip(array, low, high) if low > -_FILL and high < _FILL else array
