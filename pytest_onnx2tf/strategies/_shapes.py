"""Strategies for shapes, and for the arguments of the fixture builders."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from onnx2tf_fixtures import BUILDERS, Case
from onnx2tf_fixtures._arguments import choices
from onnx2tf_fixtures._writer import OPSETS
from pytest_onnx2tf.strategies._tensor import DrawnShape


def shapes(*, min_rank: int = 1, max_rank: int = 6, max_side: int = 6) -> st.SearchStrategy[DrawnShape]:
    """Shapes whose sizes are free, all equal, all different, or mixed with ones, each kind on purpose.

    Equal sizes hide a wrong axis from a converter that guesses by size, and a size of 1 lets a wrong axis broadcast.
    """
    if not 0 <= min_rank <= max_rank:
        raise InvalidArgument(f"The ranks must satisfy 0 <= min_rank={min_rank} <= max_rank={max_rank}.")
    if max_side < 1:
        raise InvalidArgument(f"max_side={max_side} must be 1 or more.")
    ranks, sides = st.integers(min_rank, max_rank), st.integers(1, max_side)
    kinds = [
        st.lists(sides, min_size=min_rank, max_size=max_rank),
        st.builds(lambda rank, side: [side] * rank, ranks, sides),
        ranks.flatmap(lambda rank: st.lists(st.just(1) | sides, min_size=rank, max_size=rank)),
    ]
    if min_rank <= max_side:
        distinct = st.permutations(range(1, max_side + 1))
        kinds.append(st.builds(lambda rank, sizes: sizes[:rank], ranks, distinct))
    return st.one_of(kinds).map(tuple)


def broadcast_pairs(
    *, min_rank: int = 1, max_rank: int = 6, max_side: int = 6
) -> st.SearchStrategy[tuple[DrawnShape, DrawnShape]]:
    """Two shapes that broadcast. The result has a rank in the range, and either shape may be shorter than it."""
    results = shapes(min_rank=min_rank, max_rank=max_rank, max_side=max_side)

    @st.composite
    def pair(draw: st.DrawFn) -> tuple[DrawnShape, DrawnShape]:
        result = draw(results)
        # Each size belongs to both operands, or to one while the other has a 1 there.
        owners = [draw(st.sampled_from(["both", "long", "long", "short"])) for _ in result]
        start = draw(st.integers(0, len(result)))
        long = tuple(1 if owner == "short" and n >= start else result[n] for n, owner in enumerate(owners))
        short = tuple(1 if owner == "long" else size for size, owner in zip(result, owners))[start:]
        return (short, long) if draw(st.booleans()) else (long, short)

    return pair()


def builder_arguments(builder: Callable[..., Case]) -> st.SearchStrategy[dict[str, Any]]:
    """Keyword arguments for a builder of `onnx2tf_fixtures`, over all of its parameters."""
    if builder not in BUILDERS.values():
        raise InvalidArgument(f"{builder!r} is not one of the builders of onnx2tf_fixtures: {', '.join(BUILDERS)}.")
    return st.fixed_dictionaries(
        {
            "shape": shapes(min_rank=3, max_rank=5),
            **{name: st.sampled_from(values) for name, values in choices(builder).items()},
            "opset": st.sampled_from(OPSETS),
            "seed": st.integers(0, 2**16),
        }
    )


def fixture_cases(*builders: Callable[..., Case]) -> st.SearchStrategy[Case]:
    """What the given builders, or all of them, build from `builder_arguments`."""

    def cases(builder: Callable[..., Case]) -> st.SearchStrategy[Case]:
        return builder_arguments(builder).map(lambda arguments: builder(**arguments))

    return st.one_of([cases(builder) for builder in builders or BUILDERS.values()])
