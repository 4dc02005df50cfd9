"""The user's restrictions on graphs, checked once."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import onnx
from hypothesis.errors import InvalidArgument

from pytest_onnx2tf.strategies._tensor import ANY

Focus = Literal["layout", "transposes", "uniform"]
MAX_RANK = 6
OLDEST_OPSET = 7
# The newest that the oldest supported ONNX Runtime loads. A newer one is drawn only on request.
NEWEST_DEFAULT_OPSET = 24
# Where the user sets no limit, most tensors keep to the usual one, and a few have a long axis.
_USUAL_SIDE, _LONGEST_SIDE = 8, 70_000
_USUAL_ELEMENTS, _MOST_ELEMENTS = 4096, 150_000


@dataclass(frozen=True)
class Space:
    """The graphs that may be drawn."""

    operators: frozenset[str]
    ranks: tuple[int, ...]
    dtypes: tuple[str, ...]
    opsets: tuple[int, ...]
    min_nodes: int
    max_nodes: int
    max_side: int | None
    max_elements: int | None
    symbolic: bool
    focus: Focus

    def __post_init__(self) -> None:
        limits = {"max_side": self.max_side, "max_elements": self.max_elements}
        given = {name: value for name, value in limits.items() if value is not None}
        check_counts(min_nodes=self.min_nodes, max_nodes=self.max_nodes, **given)
        if self.min_nodes > self.max_nodes:
            raise InvalidArgument(f"min_nodes={self.min_nodes} is above max_nodes={self.max_nodes}.")
        among("focus", [self.focus], get_args(Focus))

    @property
    def usual_side(self) -> int:
        return self.max_side or _USUAL_SIDE

    @property
    def longest_side(self) -> int:
        return self.max_side or _LONGEST_SIDE

    @property
    def usual_elements(self) -> int:
        return self.max_elements or _USUAL_ELEMENTS

    @property
    def most_elements(self) -> int:
        return self.max_elements or (_USUAL_ELEMENTS if self.max_side else _MOST_ELEMENTS)

    # Both menus repeat what users meet most.

    @functools.cached_property
    def opset_menu(self) -> tuple[int, ...]:
        return (*(opset for opset in (17, 13, 18, 11, 21, 23) * 3 if opset in self.opsets), *self.opsets)

    @functools.cached_property
    def dtype_menu(self) -> tuple[str, ...]:
        return (*(dtype for dtype in ("float32",) * 48 + ("int64", "float16") if dtype in self.dtypes), *self.dtypes)


def check_counts(**counts: object) -> None:
    for name, value in counts.items():
        if not isinstance(value, int) or value < 1:
            raise InvalidArgument(f"{name}={value!r} must be an integer of 1 or more.")


def allowed_operators(
    operators: Iterable[str] | None, exclude: Iterable[str], known: Collection[str]
) -> frozenset[str]:
    allowed = frozenset(known if operators is None else among("operators", operators, known))
    if unwanted := listed(exclude):
        allowed -= set(among("exclude", unwanted, known))
    if not allowed:
        raise InvalidArgument("exclude leaves no operator to draw.")
    return allowed


def among(name: str, given: Iterable[Any], known: Collection[Any]) -> tuple[Any, ...]:
    """Return the given values in the order of `known`, or say which one is not among them."""
    values = listed(given)
    if not values:
        raise InvalidArgument(f"{name} is empty, so there is nothing to draw.")
    for value in values:
        if value not in known:
            nearest = difflib.get_close_matches(value, list(map(str, known)), n=1) if isinstance(value, str) else []
            way_out = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from {', '.join(map(str, known))}."
            raise InvalidArgument(f"{name} cannot include {value!r}. {way_out}")
    return tuple(value for value in known if value in values)


def listed(given: Any) -> list[Any]:
    """A single name or number stands for a list of one."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def known_ranks(ranks: Iterable[int] | None) -> tuple[int, ...]:
    return tuple(range(MAX_RANK + 1)) if ranks is None else among("ranks", ranks, range(MAX_RANK + 1))


def known_dtypes(dtypes: Iterable[Any] | None) -> tuple[str, ...]:
    if dtypes is None:
        return ANY
    try:
        names = [dtype if isinstance(dtype, str) else np.dtype(dtype).name for dtype in listed(dtypes)]
    except TypeError:
        raise InvalidArgument(f"dtypes={dtypes!r} must hold NumPy dtypes or their names.") from None
    return among("dtypes", names, ANY)


def known_opsets(opsets: Iterable[int] | None) -> tuple[int, ...]:
    every = range(OLDEST_OPSET, onnx.defs.onnx_opset_version() + 1)
    return tuple(n for n in every if n <= NEWEST_DEFAULT_OPSET) if opsets is None else among("opsets", opsets, every)
