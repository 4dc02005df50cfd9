"""How far the model's own result moves when each of its nodes rounds a little differently.

Asked only of a piece whose sides differ. What moves as far by itself, at a tie or where terms cancel, is no fault.
Nor is what follows from NaN, an overflow or a cast out of range, on which runtimes differ.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

import pytest_onnx2tf._check.nodes.operators as operators
from pytest_onnx2tf._check.nodes.flow import Region
from pytest_onnx2tf._check.nodes.model_side import ModelRun, ModelSide
from pytest_onnx2tf._check.nodes.values import CannotRun
from pytest_onnx2tf._source.graph import attribute
from pytest_onnx2tf._source.model import Array, Sample

_EPSILON, _EPSILON_IN_HALF, _ABSOLUTE = 1e-5, 1e-3, 5e-7
_PAIRS = 4
_STAND_INS = (0.1, -0.1, 1e4, -1e4)
_MOST_SHAKEN_WEIGHTS = 4096
_LARGEST, _SMALLEST, _LARGEST_INTEGER = 1e30, 1e-35, 2**31 - 1
# Where integers overflow in these, ONNX Runtime gives the type's limit, and LiteRT wraps around.
_SATURATING = frozenset({"ReduceSum", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceProd", "ReduceMean", "Pow"})


_Change = Callable[[Array, "_Stage", str | None], Array]
"""Takes a value, the stage that reads or wrote it, and its name if it is being read."""


@dataclass
class _Stage:
    region: Region[str]
    nodes: Sequence[NodeProto]
    op_types: set[str]
    is_live: bool
    run: ModelRun | None = None


class Stability:
    """One piece of the model, run a node at a time."""

    def __init__(self, model: ModelSide, region: Region[str]) -> None:
        self._model, self._region = model, region
        op_types = model.op_types(model.nodes(region))
        in_one = any("Sequence" in op or "Optional" in op for op in op_types) or not self._has_plain_types()
        self._stages = (
            [_Stage(region, model.nodes(region), op_types, True)] if in_one else list(map(self._stage, region.steps))
        )
        self._constants: Sample = {}
        for name in {name for stage in self._stages for node in stage.nodes for name in node.input}:
            weight = model.weight(name)
            if (
                weight is not None
                and weight.data_type == TensorProto.FLOAT
                and np.prod(weight.dims) <= _MOST_SHAKEN_WEIGHTS
            ):
                self._constants[name] = numpy_helper.to_array(weight)

    def _has_plain_types(self) -> bool:
        return self._model.unreadable.isdisjoint(
            name for index in self._region.steps for name in self._model.flow.steps[index].writes
        )

    def _stage(self, index: int) -> _Stage:
        model, step = self._model, self._model.flow.steps[index]
        nodes = [model.graph.nodes[index]]
        return _Stage(
            Region((index,), step.reads, step.writes), nodes, model.op_types(nodes), model.flow.is_live(index)
        )

    def spread(self, feed: Sample, expected: Array) -> Array:
        """For each value of the result, the farthest that it moves. Infinite if it is undefined, or its shape moves."""
        spread = np.zeros(expected.shape, np.float32)
        rng = np.random.default_rng(0)
        for size in _STAND_INS:
            replacing = _Replacing(self._model, size, rng)
            moved = self._distance(feed, expected, replacing)
            if not replacing.found_any:
                if moved is None:
                    raise CannotRun("the piece does not run a node at a time")
                break
            spread = np.where(True if moved is None else moved > _EPSILON * np.abs(expected), np.inf, spread)
        for seed in range(_PAIRS):
            for sign in (1, -1):  # One of the two crosses any step that lies very near.
                shaking = functools.partial(_rounded_otherwise, sign, np.random.default_rng(seed))
                moved = self._distance(feed, expected, shaking)
                spread = np.maximum(spread, np.inf if moved is None else moved)
        return spread

    def _distance(self, feed: Sample, expected: Array, change: _Change) -> Array | None:
        """None if the piece then fails, or gives another shape."""
        try:
            moved = self._run(feed, change)
        except CannotRun:
            return None
        if moved.shape != expected.shape:
            return None
        distance = np.abs(moved.astype(np.float64) - expected) if moved.dtype.kind == "f" else moved != expected
        return np.asarray(np.nan_to_num(distance, nan=np.inf, posinf=np.inf), np.float32)

    def _run(self, feed: Sample, change: _Change) -> Array:
        values = self._constants | feed
        for stage in self._stages:
            if self._model.weight(stage.region.outputs[0]) is not None:
                continue
            read = (name for name in (*stage.region.inputs, *stage.region.frozen) if name in values)
            given = {name: change(values[name], stage, name) for name in read}
            stage.run = stage.run or self._model.load([stage.region], [given])
            (results,) = stage.run([given])
            values |= {name: change(array, stage, None) for name, array in results.items()}
        return values[self._region.outputs[0]]


def _rounded_otherwise(sign: int, rng: np.random.Generator, array: Array, stage: _Stage, name: str | None) -> Array:
    if array.dtype.kind != "f" or not stage.is_live:
        return array
    if sign > 0:  # Some kernels take the smallest numbers for 0.
        array = np.where(np.abs(array, dtype=np.float64) < _SMALLEST, array.dtype.type(0), array)
    if stage.op_types <= operators.EXACT or name in _parameters(stage.nodes):
        return array
    return _shaken(array, sign, rng, _ABSOLUTE if name is None and stage.op_types & operators.TRANSCENDENTAL else 0)


@dataclass
class _Replacing:
    """Puts arbitrary numbers in place of the undefined ones, to show which results follow from those."""

    model: ModelSide
    size: float
    rng: np.random.Generator
    found_any: bool = False

    def __call__(self, array: Array, stage: _Stage, name: str | None) -> Array:
        if name is None:
            undefined = _saturated(array) if stage.op_types & _SATURATING else False
        else:
            undefined = _undefined(array, stage.nodes) if name in self.model.flow.live else False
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
    for node in (node for node in readers if node.op_type == "Cast"):
        target = helper.tensor_dtype_to_np_dtype(attribute(node, "to"))
        if target.kind in "iu":
            defined &= (wide > np.iinfo(target).min - 1) & (wide < np.iinfo(target).max + 1)
    return np.asarray(~defined)
