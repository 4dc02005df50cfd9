"""Where a campaign's graphs come from: the generator, or the user's model."""

from __future__ import annotations

import functools
import math
import random
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import onnx

from onnx2tf_fixtures import Case
from pytest_onnx2tf._source.model import Sample
from pytest_onnx2tf.strategies._recipe import Grown, Recipe, grow
from pytest_onnx2tf.strategies._space import Space

Pair = tuple[str, str]
"""An operator, and one that reads its result."""

_SMALLER_SIDES = (3, 4, 8, 32, 300)


class Drawn(Protocol):
    """A graph from which any nodes can be left out."""

    def __len__(self) -> int: ...

    def case(self, kept: Collection[int] | None = None) -> Case: ...

    def second_sample(self) -> Sample | None:
        """Inputs for the whole graph at other sizes, if it leaves any open."""


class Source(Protocol):
    """A recipe is small and can be pickled. It is all that a worker needs to draw a graph again."""

    @property
    def operators(self) -> frozenset[str]: ...

    def recipe(self, rng: random.Random, scale: float = 1.0, wishes: Sequence[Pair] = ()) -> Any:
        """`scale` is the graph's size, as a share of the usual one. `wishes` are pairs that it should have."""

    def nodes(self, recipe: Any) -> Sequence[onnx.NodeProto]:
        """The graph's nodes, at less cost than `draw` may have."""

    def draw(self, recipe: Any) -> Drawn: ...

    def simpler(self, recipe: Any) -> Iterator[Any]:
        """Recipes that may give the same nodes at smaller or fixed sizes, the simplest first."""


@dataclass(frozen=True)
class Generated:
    space: Space

    @property
    def operators(self) -> frozenset[str]:
        return self.space.operators

    def recipe(self, rng: random.Random, scale: float = 1.0, wishes: Sequence[Pair] = ()) -> Recipe:
        usual = Recipe.sample(self.space, rng)
        steps = max(self.space.min_nodes, math.ceil(usual.steps * scale))
        # Most of a graph stays as models have it.
        return replace(usual, steps=steps, wishes=tuple(wishes[: (steps + rng.randrange(4)) // 4]))

    def nodes(self, recipe: Recipe) -> Sequence[onnx.NodeProto]:
        return self.draw(recipe).case().model.graph.node

    def draw(self, recipe: Recipe) -> Grown:
        return _grow(self.space, recipe)

    def simpler(self, recipe: Recipe) -> Iterator[Recipe]:
        for side in (*(side for side in _SMALLER_SIDES if side < recipe.max_side), recipe.max_side):
            for symbolic in sorted({False, recipe.symbolic}):
                yield replace(recipe, max_side=side, symbolic=symbolic)


# Steering has just grown the graph that is checked next.
_grow = functools.lru_cache(maxsize=8)(grow)
