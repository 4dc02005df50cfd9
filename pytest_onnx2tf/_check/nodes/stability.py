"""How far the model's own result moves when each of its nodes rounds a little differently.

Asked only of a piece whose sides differ. What moves as far by itself, at a tie or where terms cancel, is no fault.
Nor is what follows from NaN, an overflow or a cast out of range, on which runtimes differ.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto, helper

import pytest_onnx2tf._check.nodes.operators as operators
from pytest_onnx2tf._check.nodes.flow import Region
from pytest_onnx2tf._check.nodes.stepwise import Change, Stage, Stepwise
from pytest_onnx2tf._check.nodes.subject import Subject
from pytest_onnx2tf._check.nodes.values import CannotRun
from pytest_onnx2tf._source.graph import attribute
from pytest_onnx2tf._source.model import Array, Sample

_EPSILON, _EPSILON_IN_HALF, _ABSOLUTE = 1e-5, 1e-3, 5e-7
_ABSOLUTE_BEHIND_A_GATE = 5e-6
"""A shut gate is off by up to 1e-7, and multiplies a state that may be in the hundreds."""
_PAIRS, _MOST_PAIRS = 4, 32
_MOST_VALUES = 3000
_STAND_INS = (0.1, -0.1, 1e4, -1e4)
_LARGEST, _SMALLEST, _LARGEST_INTEGER = 1e30, 1e-35, 2**31 - 1
# Past this, XNNPACK's sigmoid gives NaN for some arguments.
_LARGEST_IN_SIGMOID, _BY_SIGMOID = 1e22, ("Sigmoid", "Mish", "Swish", "QuickGelu")
# Past this, XNNPACK's results are not even between -1 and 1.
_LARGEST_ANGLE, _PERIODIC = 1e7, frozenset({"Sin", "Cos", "Tan"})
_PADDING_MASKS, _BIAS_OF_SCORES, _BESIDE_PADDING = {"Attention": 3, "MultiHeadAttention": 4}, 5, 1e-3
# Where integers overflow in these, ONNX Runtime gives the type's limit, and LiteRT wraps around.
_SATURATING = frozenset({"ReduceSum", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceProd", "ReduceMean", "Pow"})


class Stability:
    """One piece of the model."""

    def __init__(self, subject: Subject, region: Region[str]) -> None:
        model, self._watchdog = subject.model, subject.watchdog
        self._outside = Stepwise(model, region, model.flow.live, enters=False)
        has_subgraphs = model.op_types(model.nodes(region)) & operators.CONTROL_FLOW
        self._inside = Stepwise(model, region, model.flow.live, enters=True) if has_subgraphs else None

    def spread(self, feed: Sample, expected: Array, wanted: Array | None = None) -> Array:
        """For each value of the result, the farthest that it moves. Infinite if it is undefined, or its shape moves.

        A value that is as good as random, as behind the sine of a huge number, may land where it was several times
        in a row. So there are more tries while some value moves as far as is still ``wanted`` of the others.
        """
        stepwise = self._faithful(feed)
        spread = self._undefined_in(stepwise, feed, expected)
        for seed in range(_MOST_PAIRS):
            if seed >= _PAIRS and not _may_reach(spread, wanted):
                break
            for sign in (1, -1):  # One of the two crosses any step that lies very near.
                shaking = functools.partial(_rounded_otherwise, sign, np.random.default_rng(seed))
                moved = self._distance(stepwise, feed, expected, shaking)
                spread = np.maximum(spread, np.inf if moved is None else moved)
        return spread

    def _faithful(self, feed: Sample) -> Stepwise:
        """Subgraphs are followed only if that is quick and gives the reference's result: a difference would excuse."""
        if self._inside is None:
            return self._outside
        with contextlib.suppress(CannotRun):
            inside, outside = (each.run(feed, _Unchanged())[0] for each in (self._inside, self._outside))
            if inside.shape == outside.shape and np.allclose(inside, outside, _EPSILON, 0, equal_nan=True):
                return self._inside
        return self._outside

    def _undefined_in(self, stepwise: Stepwise, feed: Sample, expected: Array) -> Array:
        """Infinite where the result follows from an undefined value, and otherwise 0."""
        spread = np.zeros(expected.shape, np.float32)
        rng = np.random.default_rng(0)
        for size in _STAND_INS:
            replacing = _Replacing(size, rng)
            moved = self._distance(stepwise, feed, expected, replacing)
            if not replacing.found_any:
                if moved is None:
                    raise CannotRun("the piece does not run a node at a time")
                break
            spread = np.where(True if moved is None else moved > _EPSILON * np.abs(expected), np.inf, spread)
        return spread

    def _distance(self, stepwise: Stepwise, feed: Sample, expected: Array, change: Change) -> Array | None:
        """None if the piece then fails, or gives another shape."""
        self._watchdog.feed()
        try:
            moved = stepwise.run(feed, change)[0]
        except CannotRun:
            return None
        if moved.shape != expected.shape:
            return None
        distance = np.abs(moved.astype(np.float64) - expected) if moved.dtype.kind == "f" else moved != expected
        return np.asarray(np.nan_to_num(distance, nan=np.inf, posinf=np.inf), np.float32)


def _may_reach(spread: Array, wanted: Array | None) -> bool:
    if wanted is None or not (short := wanted > spread).any():
        return False
    return bool(wanted[short].max() <= spread.max(where=np.isfinite(spread), initial=0))


def _rounded_otherwise(sign: int, rng: np.random.Generator, array: Array, stage: Stage, name: str | None) -> Array:
    if array.dtype.kind != "f" or not stage.is_live:
        return array
    if sign > 0:  # Some kernels take the smallest numbers for 0.
        array = np.where(np.abs(array, dtype=np.float64) < _SMALLEST, array.dtype.type(0), array)
    if stage.op_types <= operators.EXACT or name in _parameters(stage.nodes):
        return array
    if name is None and stage.op_types & operators.RECURRENT:
        return _shaken(array, sign, rng, _ABSOLUTE_BEHIND_A_GATE)
    if name is None:
        return _shaken(array, sign, rng, _ABSOLUTE if stage.op_types & operators.TRANSCENDENTAL else 0)
    return _shaken(array, sign, rng, _BESIDE_PADDING if _is_added_to_padding(name, stage.nodes[0]) else 0)


def _is_added_to_padding(name: str, node: NodeProto) -> bool:
    """ONNX Runtime's attention adds its bias and -10,000 to a padded key's score, which rounds the sum coarsely."""
    mask = _PADDING_MASKS.get(node.op_type) if node.domain == "com.microsoft" else None
    return mask is not None and node.input[_BIAS_OF_SCORES:][:1] == [name] and bool(node.input[mask])


@dataclass
class _Unchanged:
    """Leaves each value as it is, and gives up on a run that has too many."""

    count: int = 0

    def __call__(self, array: Array, stage: Stage, name: str | None) -> Array:
        self.count += 1
        if self.count > _MOST_VALUES:
            raise CannotRun("the piece has too many steps")
        return array


@dataclass
class _Replacing:
    """Puts arbitrary numbers in place of the undefined ones, to show which results follow from those."""

    size: float
    rng: np.random.Generator
    found_any: bool = False

    def __call__(self, array: Array, stage: Stage, name: str | None) -> Array:
        if (
            name in stage.live_values
            and stage.op_types <= _PERIODIC
            and (beyond := np.abs(array) > _LARGEST_ANGLE).any()
        ):
            self.found_any = True  # Of NaN comes NaN, for which the next stage takes any number.
            return np.where(beyond, np.nan, array).astype(array.dtype)
        if name is None:
            undefined = _saturated(array) if stage.op_types & _SATURATING else False
        else:
            undefined = _undefined(array, stage.nodes) if name in stage.live_values else False
        if not np.any(undefined):
            return array
        self.found_any = True
        others = self.size * (1 + self.rng.random(array.shape)) if array.dtype.kind == "f" else int(self.size > 0)
        return np.where(undefined, others, array).astype(array.dtype)


def _parameters(nodes: Sequence[NodeProto]) -> set[str]:
    """A quantizing operator's scales are shaken, since it has no other real input."""
    return {
        name
        for node in nodes
        if node.op_type not in operators.REQUANTIZING
        for position, name in enumerate(node.input)
        if position in operators.PARAMETERS.get(node.op_type, ())
    }


def _shaken(array: Array, sign: int, rng: np.random.Generator, absolute: float = 0) -> Array:
    unit = rng.random(array.shape, np.float32) - np.float32(0.5)
    unit = sign * (unit + np.copysign(np.float32(0.5), unit))
    if array.dtype == np.float16:
        return np.asarray(array + unit * (_EPSILON_IN_HALF * np.abs(array) + 1e-7), array.dtype)
    return np.asarray(array * (1 + _EPSILON * unit) + absolute * unit, array.dtype)


def _saturated(array: Array) -> Array | bool:
    if array.dtype.kind != "i":
        return False
    limits = np.iinfo(array.dtype)
    return np.asarray((array == limits.max) | (array == limits.min))


def _undefined(array: Array, readers: Sequence[NodeProto]) -> Array | bool:
    if array.dtype.kind not in "fiu":
        return False
    wide = array.astype(np.float64)
    if array.dtype.kind != "f":
        return np.asarray(np.abs(wide) > _LARGEST_INTEGER)
    # A mask's fill goes into a softmax as it is meant to.
    masked = all(node.op_type in ("Softmax", "Add") for node in readers)
    defined = (wide < _LARGEST) & (masked | (wide > -_LARGEST))
    if any(node.op_type in _BY_SIGMOID for node in readers):
        defined &= np.abs(wide) < _LARGEST_IN_SIGMOID
    for node in (node for node in readers if node.op_type == "Cast"):
        target = helper.tensor_dtype_to_np_dtype(attribute(node, "to"))
        if target.kind in "iu":
            defined &= (wide > np.iinfo(target).min - 1) & (wide < np.iinfo(target).max + 1)
    return np.asarray(~defined)
