"""A graph as a few integers, and the loop that grows it from them.

The operators, operands and attributes all follow from one seed. So a graph costs Hypothesis one draw however rich it
is, and a campaign draws the same kind of graphs without Hypothesis.
"""

from __future__ import annotations

import functools
import random
from collections.abc import Collection
from dataclasses import dataclass

from hypothesis.errors import InvalidArgument

from onnx2tf_fixtures import Case
from pytest_onnx2tf._source.model import Sample
from pytest_onnx2tf.strategies._blocks.table import add_block
from pytest_onnx2tf.strategies._export import export, second_sample
from pytest_onnx2tf.strategies._extremes import add_extreme
from pytest_onnx2tf.strategies._operators import movement, table
from pytest_onnx2tf.strategies._sketch import Node, Sketch
from pytest_onnx2tf.strategies._space import Space
from pytest_onnx2tf.strategies._tensor import DrawnTensor, require

_ATTEMPTS = 24
_ATTEMPTS_FOR_FIRST_NODE, _ATTEMPTS_FOR_A_PAIR = 400, 8
# The mean number of steps, as a share of the range that is allowed. Some steps add several nodes.
_MEAN_SHARE = 0.29
# The shares of steps that add a block, operators on an extreme input, rare operators, and an operator anywhere.
_SHARES_OF_STEPS = (0.31, 0.18, 0.11, 0.40)
# Ranks with a layout to lose come up most.
_INPUT_RANKS = (4, 4, 4, 4, 4, 4, 4, 4, 3, 3, 3, 3, 5, 5, 5, 5, 2, 2, 1, 6, 0)


@dataclass(frozen=True)
class Recipe:
    seed: int
    steps: int
    """Each adds a block, or an operator with any nodes that it needs."""
    opset: int
    dtype: str
    """Of the first input. Casts, comparisons and indices bring in others."""
    max_side: int
    symbolic: bool
    wishes: tuple[tuple[str, str], ...] = ()
    """Pairs of operators. The last steps try to add them, the second reading the first."""

    @classmethod
    def sample(cls, space: Space, rng: random.Random) -> Recipe:
        return cls(
            seed=rng.getrandbits(64),
            steps=space.min_nodes + int(rng.gammavariate(2, _MEAN_SHARE / 2) * (space.max_nodes - space.min_nodes + 1)),
            opset=rng.choice(space.opset_menu),
            dtype=rng.choice(space.dtype_menu),
            max_side=space.longest_side,
            symbolic=space.symbolic and rng.random() < 0.2,
        )


@dataclass(frozen=True, eq=False)
class Grown:
    """The nodes that a recipe gives."""

    nodes: tuple[Node, ...]
    opset: int
    space: Space

    def __len__(self) -> int:
        return len(self.nodes)

    def case(self, kept: Collection[int] | None = None) -> Case:
        """The graph of the nodes at the positions `kept`, or of all."""
        if kept is None:
            return self._whole
        left_out = [node for position, node in enumerate(self.nodes) if position not in kept]
        return export([self.nodes[position] for position in sorted(kept)], self.opset, left_out)

    def second_sample(self) -> Sample | None:
        return second_sample(self.nodes, self.space)

    @functools.cached_property
    def _whole(self) -> Case:
        return export(self.nodes, self.opset)


def grow(space: Space, recipe: Recipe) -> Grown:
    # Under tight restrictions, the drawn opset may be too old for every operator and dtype that is left.
    for opset in dict.fromkeys([recipe.opset, *reversed(space.opsets)]):
        g = Sketch(space, opset, recipe.dtype, recipe.max_side, recipe.symbolic)
        for step in range(recipe.steps):
            # Afresh for each step, so that smaller sizes in one leave the choices of the next alone.
            g.rng.seed(recipe.seed + step)
            wish = recipe.wishes[recipe.steps - 1 - step :][:1]
            if not any(_add_pair(g, *pair) for pair in wish):
                _add_step(g)
            if not 0 < len(g.nodes) < space.max_nodes:
                break
        if len(g.nodes) >= space.min_nodes:
            # Whatever is left of a graph when its last nodes go is still a graph.
            return Grown(tuple(g.nodes[: space.max_nodes]), opset, space)
    raise InvalidArgument(
        f"No graph of {', '.join(sorted(space.operators)[:8])} fits ranks={space.ranks}, dtypes={space.dtypes}, "
        f"opsets={space.opsets}, max_side={space.usual_side} and max_elements={space.usual_elements}. "
        "Allow more of them."
    )


def _add_step(g: Sketch) -> None:
    (special,) = g.rng.choices((add_block, add_extreme, _add_rare, None), _SHARES_OF_STEPS)
    if special and g.attempt(functools.partial(special, g)):
        return
    needed = len(g.nodes) < g.space.min_nodes
    for attempt in range(_ATTEMPTS_FOR_FIRST_NODE if needed else _ATTEMPTS):
        extend = g.pool and attempt < _ATTEMPTS * 2 // 3 and g.chance(0.97)
        if g.attempt(functools.partial(_extend if extend else _start, g, attempt)):
            return


def _add_rare(g: Sketch) -> DrawnTensor | None:
    """Two operators on inputs of their own. By their weights alone, many would be in none of a thousand graphs."""

    def build(operator: table.OperatorGenerator) -> DrawnTensor:
        is_usual = g.chance(0.75) and g.dtype in operator.dtypes
        dtype = g.dtype if is_usual else g.one_of([dtype for dtype in operator.dtypes if dtype in g.space.dtypes])
        with g.apart():
            return _apply(g, operator, _input_for(g, operator, dtype))

    result = None
    for operator in (table.rare(g), table.rare(g)):
        tries = (g.attempt(functools.partial(build, operator)) for _ in range(_ATTEMPTS_FOR_A_PAIR))
        result = next(filter(None, tries), result)
    return result


def _add_pair(g: Sketch, first: str, second: str) -> bool:
    def build() -> DrawnTensor:
        dtype = g.dtype if g.chance(0.6) else g.one_of(g.space.dtypes)
        operator = table.named(first, g, None, dtype)
        x = g.existing(lambda y: y.dtype == dtype and y.rank in operator.ranks)
        y = operator.generate(g, x if x and g.chance(0.5) else _input_for(g, operator, dtype))
        require(y in g.pool)
        return table.apply(second, g, y)

    return any(g.attempt(build) for _ in range(_ATTEMPTS_FOR_A_PAIR))


def _input_for(g: Sketch, operator: table.OperatorGenerator, dtype: str) -> DrawnTensor:
    rank = g.one_of([rank for rank in _INPUT_RANKS if rank in operator.ranks and rank in g.space.ranks])
    return g.input(g.new_shape(rank), dtype)


def _start(g: Sketch, attempt: int) -> DrawnTensor:
    """Begin a branch at a new input."""
    dtype = g.dtype if attempt < _ATTEMPTS // 2 else g.one_of(g.space.dtypes)
    operator = table.draw(g, None, dtype, table.Moment.FIRST)
    return _apply(g, operator, _input_for(g, operator, dtype))


def _extend(g: Sketch, attempt: int) -> DrawnTensor:
    """Most often continue from the newest tensor; otherwise branch off an older one."""
    newest = g.pool[-1]
    x = newest if g.chance(0.75 if newest.dtype == g.dtype else 0.5) else g.one_of(g.pool)
    moment = table.Moment.AFTER_LAYOUT_CHANGE if g.producer(x) in table.CHANGE_LAYOUT else table.Moment.ANY
    return _apply(g, table.draw(g, x.rank, x.dtype, moment), x)


def _apply(g: Sketch, operator: table.OperatorGenerator, x: DrawnTensor) -> DrawnTensor:
    count = len(g.nodes)
    wrapped = g.chance(0.6 if g.space.focus == "transposes" else 0.06) and x.rank >= 2 and g.allows("Transpose")
    result = movement.between_transposes(g, x, operator.generate) if wrapped else operator.generate(g, x)
    require(len(g.nodes) > count)
    return result
