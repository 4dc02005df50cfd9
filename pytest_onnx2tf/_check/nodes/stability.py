"""How far the model's own result moves when each of its nodes rounds a little differently.

Asked only of a piece whose sides differ. What moves as far by itself, at a tie or where terms cancel, is no fault.
"""

from __future__ import annotations

from collections.abc import Sequence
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
_MOST_SHAKEN_WEIGHTS = 4096
_LARGEST, _SMALLEST, _LARGEST_INTEGER = 1e30, 1e-35, 2**31 - 1
# Where integers overflow in these, ONNX Runtime gives the type's limit, and LiteRT wraps around.
_SATURATING = frozenset({"ReduceSum", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceProd", "ReduceMean", "Pow"})


class Undefined(Exception):
    """On these values the piece meets NaN, an overflow or a cast out of range, where runtimes may differ."""


@dataclass
class _Stage:
    region: Region[str]
    nodes: Sequence[NodeProto]
    run: ModelRun | None = None


class Stability:
    """One piece of the model, run a node at a time."""

    def __init__(self, model: ModelSide, region: Region[str]) -> None:
        self._model, self._region = model, region
        op_types = model.op_types(model.nodes(region))
        in_one = any("Sequence" in op or "Optional" in op for op in op_types) or not self._has_plain_types()
        self._stages = [_Stage(region, model.nodes(region))] if in_one else list(map(self._stage, region.steps))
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
        step = self._model.flow.steps[index]
        return _Stage(Region((index,), step.reads, step.writes), [self._model.graph.nodes[index]])

    def spread(self, feed: Sample, expected: Array) -> Array:
        """For each value of the result, the farthest that it moves. Infinite if its shape does."""
        self._run(feed, 0, 0)
        spread = np.zeros(expected.shape, np.float32)
        for seed in range(_PAIRS):
            for sign in (1, -1):  # One of the two crosses any step that lies very near.
                try:
                    moved = self._run(feed, seed, sign)
                except CannotRun:
                    moved = None
                if moved is None or moved.shape != expected.shape:
                    return np.full(expected.shape, np.inf, np.float32)
                distance = np.abs(moved.astype(np.float64) - expected) if moved.dtype.kind == "f" else moved != expected
                spread = np.maximum(spread, np.nan_to_num(distance, nan=np.inf))
        return spread

    def _run(self, feed: Sample, seed: int, sign: int) -> Array:
        """With a ``sign`` of 0 nothing is shaken, and the values on the way are inspected."""
        rng = np.random.default_rng(seed)
        values = self._constants | feed
        for stage in self._stages:
            if self._model.weight(stage.region.outputs[0]) is not None:
                continue
            given = {name: values[name] for name in (*stage.region.inputs, *stage.region.frozen) if name in values}
            op_types = self._model.op_types(stage.nodes)
            inexact = (
                bool(sign) and not op_types <= operators.EXACT and stage.region.outputs[0] in self._model.flow.live
            )
            if not sign:
                _inspect(stage.nodes, given, self._model)
            elif inexact:
                fixed = _parameters(stage.nodes)
                given = {name: a if name in fixed else _shaken(a, sign, rng) for name, a in given.items()}
            stage.run = stage.run or self._model.load([stage.region], [given])
            (results,) = stage.run([given])
            absolute = _ABSOLUTE if op_types & operators.TRANSCENDENTAL else 0
            for name, array in results.items():
                if not sign and op_types & _SATURATING and _is_saturated(array):
                    raise Undefined
                values[name] = _shaken(array, sign, rng, absolute) if inexact else array
        return values[self._region.outputs[0]]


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
    if array.dtype.kind != "f":
        return array
    unit = rng.random(array.shape, np.float32) - np.float32(0.5)
    unit = sign * (unit + np.copysign(np.float32(0.5), unit))
    if array.dtype == np.float16:
        return np.asarray(array + unit * (_EPSILON_IN_HALF * np.abs(array) + 1e-7), array.dtype)
    return np.asarray(array * (1 + _EPSILON * unit) + absolute * unit, array.dtype)


def _is_saturated(array: Array) -> bool:
    if array.dtype.kind != "i" or not array.size:
        return False
    limits = np.iinfo(array.dtype)
    return bool(array.max() == limits.max or array.min() == limits.min)


def _inspect(nodes: Sequence[NodeProto], given: Sample, model: ModelSide) -> None:
    for name, array in given.items():
        if name in model.flow.live and array.size and array.dtype.kind in "fiu":
            _inspect_value(array, nodes)


def _inspect_value(array: Array, readers: Sequence[NodeProto]) -> None:
    low, high = array.min(), array.max()
    if array.dtype.kind != "f":
        if max(-int(low), int(high)) > _LARGEST_INTEGER:
            raise Undefined
        return
    # A mask's fill goes into a softmax as it is meant to.
    masked = all(node.op_type in ("Softmax", "Add") for node in readers)
    if not float(high) < _LARGEST or not (masked or float(low) > -_LARGEST):
        raise Undefined
    if np.any((array != 0) & (np.abs(array.astype(np.float64)) < _SMALLEST)):
        raise Undefined
    for node in readers:
        target = helper.tensor_dtype_to_np_dtype(attribute(node, "to")) if node.op_type == "Cast" else array.dtype
        if target.kind in "iu" and not np.iinfo(target).min - 1 < float(low) <= float(high) < np.iinfo(target).max + 1:
            raise Undefined
