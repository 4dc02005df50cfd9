"""The strategies for whole graphs and single operators."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from onnx2tf_fixtures import Case
from pytest_onnx2tf.strategies._operators.table import OP_TYPES
from pytest_onnx2tf.strategies._recipe import SEEDS, Grown, Recipe, grow
from pytest_onnx2tf.strategies._space import Focus, Space, among, known_dtypes, known_opsets, known_ranks, listed

OPERATORS: tuple[str, ...] = OP_TYPES
"""The operators that can be drawn."""

# How much of a step to keep. Shrinking lowers it: 0 leaves the step's nodes out and 1 keeps only the last of them.
_KEEP = st.integers(0, 31)
_STEP = st.tuples(_KEEP, st.integers(0, SEEDS - 1))
_SALT = st.integers(0, SEEDS - 1)
_SYMBOLIC = st.sampled_from([False, False, False, False, True])


def make_space(
    *,
    operators: Iterable[str] | None = None,
    exclude: Iterable[str] = (),
    ranks: Iterable[int] | None = None,
    dtypes: Iterable[Any] | None = None,
    opsets: Iterable[int] | None = None,
    min_nodes: int = 1,
    max_nodes: int = 20,
    max_side: int = 8,
    max_elements: int = 4096,
    symbolic: bool = True,
    focus: Focus = "layout",
) -> Space:
    """Check the arguments of `graphs`."""
    allowed = set(OPERATORS if operators is None else among("operators", operators, OPERATORS))
    if unwanted := listed(exclude):
        allowed -= set(among("exclude", unwanted, OPERATORS))
    if not allowed:
        raise InvalidArgument("exclude leaves no operator to draw.")
    if focus == "transposes":
        allowed.add("Transpose")
    restricted = known_ranks(ranks), known_dtypes(dtypes), known_opsets(opsets)
    return Space(frozenset(allowed), *restricted, min_nodes, max_nodes, max_side, max_elements, symbolic, focus)


def graphs(
    *,
    operators: Iterable[str] | None = None,
    exclude: Iterable[str] = (),
    ranks: Iterable[int] | None = None,
    dtypes: Iterable[Any] | None = None,
    opsets: Iterable[int] | None = None,
    min_nodes: int = 1,
    max_nodes: int = 20,
    max_side: int = 8,
    max_elements: int = 4096,
    symbolic: bool = True,
    focus: Focus = "layout",
) -> st.SearchStrategy[Case]:
    """Valid, branching graphs with inputs that keep every operator in its domain.

    Args:
        operators: The only operators to use. By default, all of `OPERATORS`.
        exclude: Operators to leave out.
        ranks: The ranks, from 0 to 6, that inputs and results may have. Constants are free.
        dtypes: The NumPy dtypes, or their names, that inputs and results may have. Constants are free.
        opsets: The opsets to draw from. By default, 7 to 24.
        min_nodes: The fewest nodes, outside subgraphs.
        max_nodes: The most nodes, outside subgraphs.
        max_side: The largest size that is drawn for an axis. Operators such as Concat lead to larger ones.
        max_elements: The most elements in a tensor.
        symbolic: Whether some graphs leave sizes open.
        focus: "layout" favours a convolution followed by operators that name axes. "transposes" also puts most
            operators between two transposes. "uniform" favours no operator.
    """
    space = make_space(
        operators=operators,
        exclude=exclude,
        ranks=ranks,
        dtypes=dtypes,
        opsets=opsets,
        min_nodes=min_nodes,
        max_nodes=max_nodes,
        max_side=max_side,
        max_elements=max_elements,
        symbolic=symbolic,
        focus=focus,
    )
    return _cases(space)


def single_operators(*operators: str, **restrictions: Any) -> st.SearchStrategy[Case]:
    """Graphs of one node, of the given operators or of any, over their attributes and opsets.

    `restrictions` are those of `graphs`.
    """
    if operators:
        return st.one_of([graphs(operators=[name], max_nodes=1, **restrictions) for name in operators])
    return graphs(max_nodes=1, **{"focus": "uniform", **restrictions})


def _cases(space: Space) -> st.SearchStrategy[Case]:
    steps = st.lists(_STEP, min_size=space.min_nodes, max_size=space.max_nodes)
    opsets, dtypes = st.sampled_from(space.opset_menu), st.sampled_from(space.dtype_menu)
    # Nearly always the full size, yet it shrinks one size at a time.
    sides = st.integers(1, 8 * space.max_side)

    @st.composite
    def graph(draw: st.DrawFn) -> Case:
        keeps, seeds = zip(*draw(steps))
        recipe = Recipe(
            steps=seeds,
            salt=draw(_SALT),
            opset=draw(opsets),
            dtype=draw(dtypes),
            max_side=min(draw(sides), space.max_side),
            symbolic=space.symbolic and draw(_SYMBOLIC),
        )
        grown = grow(space, recipe)
        return grown.case(_kept(grown, keeps, space.min_nodes))

    return graph()


def _kept(grown: Grown, keeps: Sequence[int], least: int) -> set[int]:
    kept = {
        position for keep, step in zip(keeps, grown.steps) for position in (step[:0], step[-1:], step)[min(keep, 2)]
    }
    spare = [position for position in range(len(grown.nodes)) if position not in kept]
    while len(kept) < least:
        kept.add(spare.pop())
    return kept
