"""What the constants of a piece, in the model and in the file, say about where its behaviour changes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import pytest_onnx2tf._check.nodes.operators as operators
from pytest_onnx2tf._check.nodes.pieces import Piece
from pytest_onnx2tf._check.nodes.subject import Subject
from pytest_onnx2tf._source.graph import live_within, walk
from pytest_onnx2tf._source.model import Array

_MOST_IN_CONSTANT, _MOST_IN_PIECE = 8, 16
_LARGEST = 1e12
_LARGEST_EPSILON = 1e-4
_MODERATE = 10.0
_BESIDE = 0.01
_SAME_IN_HALF = 1e-3


class Level(NamedTuple):
    """Values that are ``centre`` plus ``spread`` times normal noise."""

    centre: float
    spread: float


@dataclass(frozen=True)
class Hints:
    """A fault may move, drop or add any of these, so both sides' count."""

    steps: tuple[float, ...]
    """What values are compared with."""
    clamps: tuple[float, ...]
    epsilons: tuple[float, ...]
    """Tiny addends, which matter only beside values as small."""
    unmatched: tuple[float, ...]
    """What the model compares with inside a branch or a loop, and the file does not."""

    @classmethod
    def of(cls, piece: Piece, subject: Subject, frozen: Mapping[str, Array]) -> Hints:
        found: dict[str, list[float]] = {"step": [], "clamp": [], "addend": []}
        sides = list(_in_model(piece, subject, frozen)), list(_in_file(piece, subject))
        for role, constant in itertools.chain(*sides):
            found[role] += _numbers(constant)
        epsilons = (value for value in found["addend"] if 0 < value <= _LARGEST_EPSILON)
        unmatched = _unmatched(piece, subject, *map(_steps, sides))
        return cls(_distinct(found["step"]), _distinct(found["clamp"]), _distinct(epsilons), _distinct(unmatched))

    @property
    def edges(self) -> tuple[float, ...]:
        return _distinct((*self.steps, *self.clamps))

    def levels(self, covered: tuple[float, float], smallest: float) -> list[Level]:
        """Noise that straddles each constant beyond the ``covered`` magnitudes, or whose square does."""
        spreads: list[float] = []
        for size in map(abs, (*self.edges, *self.epsilons)):
            if size > covered[1]:
                spreads.append(2 * size)
            elif smallest < size < covered[0]:
                spreads += [size / 16, math.sqrt(size) / 8, 0]
        # One of each order of magnitude is enough.
        by_order = {round(math.log10(spread)) if spread else None: spread for spread in sorted(spreads)}
        return [Level(0, spread) for spread in by_order.values()]

    def beside_steps(self) -> list[Level]:
        """All values just below a threshold, then all just above it: for a mean, a maximum or the best few scores."""
        sides = (1 - _BESIDE, 1 + _BESIDE)
        return [Level(step * side, abs(step) * _BESIDE / 5) for step in self.steps if step for side in sides]


BELOW_OVERFLOW = Level(0, _MODERATE)
"""For a piece with an exponential, whose result on large values is infinite and so says nothing."""


def to_one_side(usual: float, low: float, high: float) -> list[Level]:
    """Values that are all negative, then all positive. A maximum or a minimum then shows what fills its border."""
    centres = (max(low, -2 * usual) / 2, min(high, 2 * usual) / 2)
    return [Level(centre, abs(centre) / 8) for centre in centres] if low < 0 < high else []


def _unmatched(piece: Piece, subject: Subject, in_model: Sequence[float], in_file: Sequence[float]) -> Iterator[float]:
    """No cut reaches into a subgraph, so only chance takes a value there to a threshold that the file has moved."""
    model, nodes = subject.model, subject.model.nodes(piece.model)
    inner = [node for outer in nodes for node in walk([outer]) if node is not outer]
    if not inner or all(_is_among(value, in_model) for value in in_file):
        return
    live = live_within(nodes, piece.model.inputs)
    for node in (node for node in inner if node.op_type in operators.COMPARING and node.output[0] in live):
        constants = (value for name in node.input for value in _numbers(model.constant(name)))
        yield from (value for value in constants if not _is_among(value, in_file))


def _steps(constants: Iterable[tuple[str, Array | None]]) -> list[float]:
    return [value for role, constant in constants if role == "step" for value in _numbers(constant)]


def _is_among(value: float, others: Sequence[float]) -> bool:
    return any(math.isclose(value, other, rel_tol=_SAME_IN_HALF) for other in others)


def _distinct(values: Iterable[float]) -> tuple[float, ...]:
    return tuple(dict.fromkeys(values))[:_MOST_IN_PIECE]


def _numbers(constant: Array | None) -> list[float]:
    """Nothing for weights, which are many and all different."""
    if constant is None or constant.dtype.kind not in "fiu" or not constant.size:
        return []
    if constant.size > _MOST_IN_CONSTANT and (constant != constant.flat[0]).any():
        return []
    return [value for value in constant.ravel()[:_MOST_IN_CONSTANT].tolist() if abs(value) < _LARGEST]


def _in_model(piece: Piece, subject: Subject, frozen: Mapping[str, Array]) -> Iterator[tuple[str, Array | None]]:
    model = subject.model
    for node in walk(model.nodes(piece.model)):
        role = operators.ROLES_OF_CONSTANTS.get(node.op_type)
        operands = node.input[4:] if node.op_type == "NonMaxSuppression" else node.input
        for name in operands if role else ():
            yield role or "", frozen[name] if name in piece.model.frozen else model.constant(name)
        for entry in node.attribute:
            if entry.HasField("f") and (role or entry.name == "epsilon"):
                yield role or "addend", np.array([entry.f], np.float32)


def _in_file(piece: Piece, subject: Subject) -> Iterator[tuple[str, Array | None]]:
    file = subject.file.graph
    for step in filter(file.flow.is_live, piece.file.steps):
        for operator, operands in file.within(file.operators[step], file.main):
            if role := operators.ROLES_IN_FILE.get(file.kind(operator)):
                yield from ((role, file.small_constant(tensor)) for tensor in operands)
