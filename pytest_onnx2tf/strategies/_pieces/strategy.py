"""The strategy for pieces of a model."""

from __future__ import annotations

import functools
import random
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from hypothesis import strategies as st

from onnx2tf_fixtures import Case
from pytest_onnx2tf._source.model import ModelLike
from pytest_onnx2tf.strategies._graphs import SEED_BYTES
from pytest_onnx2tf.strategies._pieces.cutting import Pieces
from pytest_onnx2tf.strategies._space import among


def subgraphs(
    model: ModelLike,
    *,
    operators: Iterable[str] | None = None,
    exclude: Iterable[str] = (),
    max_nodes: int = 8,
    max_side: int = 12,
) -> st.SearchStrategy[Case]:
    """Small connected pieces of `model`, a path, bytes or a `ModelProto`, with its weights and at other sizes.

    Args:
        operators: The only operators that a piece may have. By default, all of the model's.
        exclude: Operators to leave out.
        max_nodes: The most nodes, outside subgraphs.
        max_side: The largest size that is drawn for an axis. A size that the weights fix stays as it is.
    """
    pieces = Pieces.of(model, operators, exclude, max_nodes, max_side)
    # Shrinking leaves nodes out of one piece again and again.
    draw = functools.lru_cache(maxsize=4)(pieces.draw)

    def decode(data: bytes) -> Case:
        """A byte for each node, where 0 leaves it out; one that caps sizes; and a seed."""
        *keeps, side = data[:-SEED_BYTES]
        recipe = pieces.recipe(random.Random(data[-SEED_BYTES:]))
        piece = draw(replace(recipe, max_side=min(side + 1, max_side)))
        return piece.case(piece.connected([index for index in range(len(piece)) if keeps[index]]))

    size = max_nodes + 1 + SEED_BYTES
    return st.binary(min_size=size, max_size=size).map(decode)


def make_pieces(model: ModelLike, **restrictions: Any) -> Pieces:
    """Check arguments of `subgraphs`, and fill in its defaults."""
    defaults = subgraphs.__kwdefaults__ or {}
    if restrictions:
        among("the restrictions on pieces of a model", restrictions, defaults)
    return Pieces.of(model, **defaults | restrictions)
