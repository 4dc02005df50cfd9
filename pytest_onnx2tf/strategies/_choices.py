"""The random choices of which graphs are made: options, sizes, axes and shapes."""

from __future__ import annotations

import math
import random
from collections.abc import Iterable, Sequence
from typing import TypeVar

from pytest_onnx2tf.strategies._space import Space
from pytest_onnx2tf.strategies._tensor import DrawnShape, DrawnTensor, Symbolic, require

T = TypeVar("T")

# Sizes of real models, and sizes just past a vector's width, a tile, or what 8 and 16 bits can count.
_LONG_SIDES = (
    *(9, 10, 12, 13, 16, 17, 24, 32, 33, 49, 64, 65, 77, 96, 100),
    *(128, 129, 130, 197, 224, 256, 257, 300, 300, 384, 513, 640, 768, 1000),
    *(1025, 1100, 2050, 3000, 4100, 5000, 33_000, 40_000, 66_000, 70_000),
)


class Choices:
    def __init__(self, space: Space, opset: int, max_side: int, symbolic: bool) -> None:
        self.space, self.opset, self.symbolic = space, opset, symbolic
        self.max_side = max_side
        """No drawn size is larger. Shrinking lowers it."""
        self.rng = random.Random(0)

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def choose(self, *options: T) -> T:
        return self.one_of(options)

    def one_of(self, options: Sequence[T]) -> T:
        require(options)
        return options[int(self.rng.random() * len(options))]

    def between(self, low: int, high: int) -> int:
        return self.one_of(range(low, high + 1))

    def maybe(self, *options: T, since: int = 0) -> T | None:
        """One of `options` for an attribute that came with opset `since`, or None to leave it at its default."""
        return self.one_of(options) if self.opset >= since and self.chance(0.6) else None

    def shuffled(self, items: Iterable[T]) -> list[T]:
        return sorted(items, key=lambda _: self.rng.random())

    def some(self, items: Iterable[T]) -> list[T]:
        """One or more of `items`, most often few, in any order."""
        mixed = self.shuffled(items)
        return mixed[: min(self.between(1, len(mixed)), self.between(1, len(mixed) + 1))]

    def side(self, least: int = 2) -> int:
        """A size. A smaller `max_side` shrinks it, and leaves the choices that follow as they are."""
        return min(self.between(least, max(least, 7, self.space.usual_side - 1)), self.max_side)

    def long_side(self, most: float = math.inf) -> int:
        """A size as real models have them."""
        return min(self.one_of([size for size in _LONG_SIDES if size <= most]), self.max_side)

    def count(self, *usual: int, rarely: Sequence[int], odds: float = 0.15) -> int:
        """How many of something: one of `usual`, or now and then one of the larger numbers `rarely`."""
        allowed = [number for number in rarely if number <= self.max_side]
        return self.one_of(allowed if self.chance(odds) and allowed else usual)

    def axis(self, x: DrawnTensor) -> int:
        """Most often a long, empty or open axis, or else one of the two that trade places in a channels-last layout."""
        require(x.rank)
        unusual = [axis for axis, size in enumerate(x.shape) if not 0 < size <= self.space.usual_side]
        if self.chance(0.7) and unusual:
            return self.one_of(unusual)
        if (left_open := [axis for axis, size in enumerate(x.shape) if isinstance(size, Symbolic)]) and self.chance(
            0.3
        ):
            return self.one_of(left_open)
        return self.choose(min(1, x.rank - 1), x.rank - 1, *range(x.rank))

    def written(self, axis: int, rank: int) -> int:
        """`axis` as a model may write it: from opset 11, also counted from the end."""
        return axis - rank if self.chance(0.3) and self.opset >= 11 else axis

    def all_written(self, axes: Iterable[int], rank: int) -> list[int]:
        return [self.written(axis, rank) for axis in axes]

    def new_shape(self, rank: int) -> DrawnShape:
        """Sizes that are all equal, or all different, or that include ones, each on purpose."""
        kind, first = self.choose("equal", "equal", "unequal", "unequal", "ones", "free"), self.side()
        distinct = [min(size, self.max_side) for size in self.shuffled(range(2, max(8, self.space.usual_side + 1)))]
        sizes = [first if kind == "equal" else distinct[n] if kind == "unequal" else self.side() for n in range(rank)]
        sizes = [1 if self.chance(0.4) and kind == "ones" else size for size in sizes]
        if rank >= 3 and self.chance(0.8):
            sizes[0] = min(self.choose(1, 1, 2), self.max_side)
        # Leave room for nodes that grow their input.
        while math.prod(sizes) > max(1, self.space.usual_elements // 4):
            largest = max(sizes)
            sizes = [size - (size == largest) for size in sizes]
        return self._some_open(sizes)

    def static_shape(self, rank: int) -> DrawnShape:
        return tuple(map(int, self.new_shape(rank)))

    def long_shape(self, rank: int, most: float = math.inf) -> DrawnShape:
        """One long axis among short ones."""
        require(rank)
        long = self.long_side(min(most, max(self.space.most_elements, _LONG_SIDES[0])))
        sizes = [min(self.choose(1, 2, 2, 3), self.max_side) for _ in range(rank)]
        axis = self.choose(min(1, rank - 1), rank - 1, self.between(0, rank - 1))
        sizes[axis] = 1
        while math.prod(sizes) > max(2, self.space.usual_elements // long):
            sizes[sizes.index(max(sizes))] -= 1
        sizes[axis] = long
        return self._some_open(sizes)

    def _some_open(self, sizes: Sequence[int]) -> DrawnShape:
        odds = {0: 0.8, 1: 0.1}
        open_axes = [self.chance(odds.get(axis, 0.25)) for axis in range(len(sizes))]
        return tuple(Symbolic(size) if self.symbolic and is_open else size for size, is_open in zip(sizes, open_axes))
