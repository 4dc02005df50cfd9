"""What the generator knows about a tensor without computing it: shape, dtype, bounds, and whether steps are safe."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_onnx2tf.strategies import _values
from pytest_onnx2tf.strategies._values import Bounds as Bounds
from pytest_onnx2tf.strategies._values import Fill

DrawnShape = tuple[int, ...]

# The groups follow the kernels of ONNX Runtime, which has to run each graph as the reference.
FLOAT = ("float32", "float16")
REAL = (*FLOAT, "float64")
WIDE = ("int32", "int64")
BYTE = ("int8", "uint8")
NUMBER = (*REAL, *WIDE)
INTEGER = (*WIDE, *BYTE, "int16")
BOOL = ("bool",)
ANY = (*REAL, *INTEGER, *BOOL)

# Floats stay far from overflow. Integers stay inside their type, and inside what a double holds exactly.
LIMITS: dict[str, Bounds] = {
    "float16": (-2e4, 2e4),
    "float32": (-1e6, 1e6),
    "float64": (-1e6, 1e6),
    "int8": (-128, 127),
    "uint8": (0, 255),
    "int16": (-(2**15), 2**15 - 1),
    "int32": (-(2**30), 2**30),
    "int64": (-(2**30), 2**30),
    "bool": (0, 1),
}
# For results that nothing else reads.
FULL_LIMITS: dict[str, Bounds] = LIMITS | {
    "float32": (-3e38, 3e38),
    "int32": (-(2**31), 2**31 - 1),
    "int64": (-(2**62), 2**62),
}
# Among more values than this, one would too often lie within rounding of a step.
_MOST_VALUES_AT_STEPS = 4096


class Unfit(Exception):
    """The choices made so far lead to no valid node. The step is undone, and tried with other choices."""


def require(condition: object) -> None:
    if not condition:
        raise Unfit


class Symbolic(int):
    """A size that the model leaves open, at the value that it has in the drawn inputs.

    Two of them are the same dimension only if they are the same object.
    """

    sources: tuple[Symbolic, ...] = ()
    """The open sizes from which it is computed."""
    pinned = False
    """At another value, a node would meet a case that the spec leaves open."""

    def roots(self) -> list[Symbolic]:
        return [root for source in self.sources for root in source.roots()] or [self]


def is_static(*sizes: int) -> bool:
    return not any(isinstance(size, Symbolic) for size in sizes)


def derived(value: int, *sources: int) -> int:
    """A size computed from `sources`, which is symbolic if any of them is."""
    if is_static(*sources):
        return int(value)
    size = Symbolic(value)
    size.sources = tuple(source for source in sources if isinstance(source, Symbolic))
    return size


def pin(*sizes: int) -> None:
    """Keep these sizes as they are when the graph is run at a second size."""
    for size in sizes:
        for root in size.roots() if isinstance(size, Symbolic) else ():
            root.pinned = True


def product(sizes: Sequence[int]) -> int:
    return derived(math.prod(sizes), *sizes)


def same(a: int, b: int) -> bool:
    return a is b or (a == b and is_static(a, b))


def same_shape(a: DrawnShape, b: DrawnShape) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def is_one(size: int) -> bool:
    return same(size, 1)


def resized(shape: DrawnShape, axis: int, *sizes: int) -> DrawnShape:
    """`shape` with `axis` replaced by `sizes`, of which there may be none."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def scaled(shape: DrawnShape, factors: Sequence[int]) -> DrawnShape:
    return tuple(size if factor == 1 else derived(size * factor, size) for size, factor in zip(shape, factors))


def broadcast(a: DrawnShape, b: DrawnShape) -> DrawnShape | None:
    """The broadcast shape, or None unless the two fit at every value of their symbolic sizes."""
    pairs = list(zip((1,) * (len(b) - len(a)) + a, (1,) * (len(a) - len(b)) + b))
    if all(same(m, n) or is_one(m) or is_one(n) for m, n in pairs):
        return tuple(n if is_one(m) else m for m, n in pairs)
    return None


def span(values: Iterable[float]) -> Bounds:
    listed = list(values)
    return min(listed), max(listed)


def around_zero(magnitude: float) -> Bounds:
    return -magnitude, magnitude


def usual_bounds(dtype: str) -> Bounds:
    if dtype in REAL:
        return -2.0, 2.0
    low, high = LIMITS[dtype]
    return max(low, -9), min(high, 9)


@dataclass(eq=False, slots=True)
class DrawnTensor:
    """A value of the graph. `Sketch` sets `name` and `seed` when it takes one in."""

    shape: DrawnShape
    dtype: str
    bounds: Bounds
    exact: bool = True
    """Every correct runtime gives the same bits, so ties and steps are safe."""
    spread: bool = True
    """The values are continuously distributed, so they are almost never within rounding of a tie or a step."""
    value: NDArray[Any] | None = None
    """Set where consumers depend on the very values, as with shapes and indices."""
    constant: bool = False
    fill: Fill = Fill.ORDINARY
    exposed: bool = False
    """It is an output of the graph even if a node reads it."""
    name: str = ""
    seed: int = 0

    @classmethod
    def of_sizes(cls, sizes: int | Sequence[int]) -> DrawnTensor:
        """A computed shape, or a part of one."""
        value = np.array(sizes, np.int64)
        return cls(value.shape, "int64", span(value.ravel().tolist()), spread=False, value=value)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def magnitude(self) -> float:
        return max(abs(self.bounds[0]), abs(self.bounds[1]))

    @property
    def clear_of_steps(self) -> bool:
        """Whether rounding, comparing or ranking these values gives one answer on every runtime."""
        moderate = self.magnitude <= 1e3 and self.size <= _MOST_VALUES_AT_STEPS
        return self.exact or (self.spread and self.dtype != "float16" and moderate)

    def moved(self, shape: Iterable[int], *others: DrawnTensor) -> DrawnTensor:
        """A result whose elements are copies of those of this tensor and of `others`."""
        sources = (self, *others)
        bounds = span(bound for source in sources for bound in source.bounds)
        exact = all(source.exact for source in sources)
        # Two sources may hold one value, reached by two routes that round differently.
        return DrawnTensor(tuple(shape), self.dtype, bounds, exact, self.spread and not others)

    def computed(self, shape: Iterable[int], bounds: Bounds, *, spread: bool = False) -> DrawnTensor:
        """A result of arithmetic in this tensor's dtype."""
        return DrawnTensor(tuple(shape), self.dtype, bounds, self.dtype not in REAL, spread)

    def data(self) -> NDArray[Any]:
        """Values for an input or a constant: seeded, and inside the bounds."""
        if self.value is not None:
            return self.value
        rng = np.random.default_rng(self.seed)
        if self.dtype not in REAL:
            return _values.integers(rng, self.shape, self.bounds).astype(self.dtype)
        # Through float32, so that a converter without float64 still sees the same numbers.
        return _values.reals(rng, self.shape, self.bounds, self.fill).astype(np.float32).astype(self.dtype)
