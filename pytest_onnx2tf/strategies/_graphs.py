"""The strategies for whole graphs and single operators."""

from __future__ import annotations

import functools
import random
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from hypothesis import strategies as st

from onnx2tf_fixtures import Case
from pytest_onnx2tf.strategies._operators.table import OP_TYPES
from pytest_onnx2tf.strategies._recipe import Recipe, grow
from pytest_onnx2tf.strategies._schema import CONTRIB_OPERATORS
from pytest_onnx2tf.strategies._space import (
    Focus,
    Space,
    allowed_operators,
    among,
    known_dtypes,
    known_opsets,
    known_ranks,
)

_STANDARD = frozenset(OP_TYPES) - CONTRIB_OPERATORS
OPERATORS: tuple[str, ...] = OP_TYPES
"""The operators that can be drawn."""

SEED_BYTES = 6
_SHRUNK_SIDES = (1, 2, 3, 4, 5, 6, 7, 8, 32, 300)


def graphs(
    *,
    operators: Iterable[str] | None = None,
    exclude: Iterable[str] = (),
    ranks: Iterable[int] | None = None,
    dtypes: Iterable[Any] | None = None,
    opsets: Iterable[int] | None = None,
    min_nodes: int = 1,
    max_nodes: int = 30,
    max_side: int | None = None,
    max_elements: int | None = None,
    symbolic: bool = True,
    focus: Focus = "layout",
) -> st.SearchStrategy[Case]:
    """Valid, branching graphs with inputs that keep every operator in its domain.

    Args:
        operators: The only operators to use. By default, all of `OPERATORS` but ONNX Runtime's own.
        exclude: Operators to leave out.
        ranks: The ranks, from 0 to 6, that inputs and results may have. Constants are free.
        dtypes: The NumPy dtypes, or their names, that inputs and results may have. Constants are free.
        opsets: The opsets to draw from. By default, 7 to 24.
        min_nodes: The fewest nodes, outside subgraphs.
        max_nodes: The most nodes, outside subgraphs.
        max_side: The largest size that is drawn for an axis. Operators such as Concat lead to larger ones.
            By default most sizes are up to 8, and now and then one axis is long.
        max_elements: The most elements in a tensor. By default 4096, and more where an axis is long.
        symbolic: Whether some graphs leave sizes open.
        focus: "layout" favours a convolution followed by operators that name axes. "transposes" also puts most
            operators between two transposes. "uniform" favours no operator.
    """
    return _cases(make_space(**locals()))


def make_space(**restrictions: Any) -> Space:
    """Check arguments of `graphs`, and fill in its defaults."""
    defaults = graphs.__kwdefaults__ or {}
    if restrictions:
        among("the restrictions", restrictions, defaults)
    given = defaults | restrictions
    named = _STANDARD if given["operators"] is None else given["operators"]
    allowed = allowed_operators(named, given.pop("exclude"), OPERATORS)
    if given["focus"] == "transposes":
        allowed |= {"Transpose"}
    given.update(
        operators=allowed,
        ranks=known_ranks(given["ranks"]),
        dtypes=known_dtypes(given["dtypes"]),
        opsets=known_opsets(given["opsets"]),
    )
    return Space(**given)


def single_operators(*operators: str, **restrictions: Any) -> st.SearchStrategy[Case]:
    """Graphs of one node, of the given operators or of any, over their attributes and opsets.

    `restrictions` are those of `graphs`.
    """
    if operators:
        return st.one_of([graphs(operators=[name], max_nodes=1, **restrictions) for name in operators])
    return graphs(max_nodes=1, **{"focus": "uniform", **restrictions})


def _cases(space: Space) -> st.SearchStrategy[Case]:
    # One draw of bytes. From many small draws, Hypothesis would make most examples by copying parts of an earlier one,
    # and a thousand of them would hold few distinct graphs. It shrinks the bytes one by one, from the left.
    size = space.max_nodes + 2 + SEED_BYTES
    return st.binary(min_size=size, max_size=size).map(functools.partial(_decode, space))


def _decode(space: Space, data: bytes) -> Case:
    """A byte for each node, where 0 leaves it out; one that caps sizes; one that allows symbols; and a seed."""
    *keeps, side, symbolic = data[:-SEED_BYTES]
    recipe = Recipe.sample(space, random.Random(data[-SEED_BYTES:]))
    max_side = min(_SHRUNK_SIDES[side], recipe.max_side) if side < len(_SHRUNK_SIDES) else recipe.max_side
    grown = grow(space, replace(recipe, max_side=max_side, symbolic=recipe.symbolic and symbolic > 0))
    by_need = sorted(range(len(grown.nodes)), key=lambda position: not keeps[position])
    return grown.case(by_need[: max(space.min_nodes, sum(map(bool, keeps[: len(by_need)])))])
