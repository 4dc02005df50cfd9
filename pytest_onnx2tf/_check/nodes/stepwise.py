"""Run a piece of the model a node at a time, also inside its branches and loops, and change each value on the way."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto, TensorProto, numpy_helper

from pytest_onnx2tf._check.nodes.flow import Region
from pytest_onnx2tf._check.nodes.model_side import ModelRun, ModelSide
from pytest_onnx2tf._check.nodes.values import CannotRun, refusal
from pytest_onnx2tf._source.graph import Graph, attribute
from pytest_onnx2tf._source.model import Array, Sample

_MOST_CHANGED_WEIGHTS = 4096
_MOST_TRIPS = 1000

Change = Callable[[Array, "Stage", str | None], Array]
"""Takes a value, the stage that reads or wrote it, and its name if it is being read."""
_Body = Callable[[str, Sequence[Array]], list[Array]]
"""Runs the subgraph in the attribute of that name."""


@dataclass
class Stage:
    """What runs in one go."""

    region: Region[str]
    nodes: Sequence[NodeProto]
    op_types: set[str]
    is_live: bool
    live_values: Container[str]
    run: ModelRun | None = None


class Stepwise:
    """Each stage is loaded once, on the first values that reach it. Unless it ``enters`` them, a subgraph runs whole.

    ``live`` has the values that depend on what the inputs hold. In a subgraph, not all of its own inputs do.
    """

    def __init__(self, model: ModelSide, region: Region[str], live: Container[str], *, enters: bool) -> None:
        self._model, self._region, self._live, self._enters = model, region, live, enters
        nodes = model.nodes(region)
        op_types = model.op_types(nodes)
        written = (name for index in region.steps for name in model.flow.steps[index].writes)
        if any("Sequence" in op or "Optional" in op for op in op_types) or not model.unreadable.isdisjoint(written):
            self._stages = [Stage(region, nodes, op_types, True, live)]
        else:
            self._stages = [self._stage(index) for index in region.steps]
        self._bodies: dict[tuple[str, str], Stepwise] = {}
        read = sorted({name for stage in self._stages for node in stage.nodes for name in node.input})
        weights = ((name, model.weight(name)) for name in read)
        self._constants = {name: numpy_helper.to_array(w) for name, w in weights if w is not None and _is_small(w)}

    def _stage(self, index: int) -> Stage:
        model, step = self._model, self._model.flow.steps[index]
        nodes, region = [model.graph.nodes[index]], Region((index,), step.reads, step.writes)
        return Stage(region, nodes, model.op_types(nodes), any(name in self._live for name in step.writes), self._live)

    def run(self, feed: Sample, change: Change) -> list[Array]:
        """The region's outputs. Raises ``CannotRun`` if a stage refuses the changed values."""
        values = self._constants | feed
        for stage in self._stages:
            if any(self._model.weight(name) is None for name in stage.region.outputs):
                values |= self._from_inside(stage, values, change) or self._in_one_go(stage, values, change)
        return [self._value(name, values) for name in self._region.outputs]

    def _value(self, name: str, values: Sample) -> Array:
        if (weight := self._model.weight(name)) is not None:
            return numpy_helper.to_array(weight)
        if name not in values:
            raise CannotRun(f"{name!r} is no tensor")
        return values[name]

    def _in_one_go(self, stage: Stage, values: Sample, change: Change) -> Sample:
        read = (name for name in (*stage.region.inputs, *stage.region.frozen) if name in values)
        given = {name: change(values[name], stage, name) for name in read}
        stage.run = stage.run or self._model.load([stage.region], [given])
        (results,) = stage.run([given])
        return {name: change(array, stage, None) for name, array in results.items()}

    def _from_inside(self, stage: Stage, values: Sample, change: Change) -> Sample:
        """Nothing for a node without subgraphs, and for a loop of no trips."""
        is_control_flow = len(stage.region.steps) == 1 and stage.is_live and stage.nodes[0].op_type in _CONTROL_FLOW
        if not self._enters or not is_control_flow:
            return {}
        (node,) = stage.nodes
        if node.op_type == "Scan" and self._model.graph.opset < 9:  # It had a batch axis then.
            return {}
        known = {name: values[name] for name in stage.region.inputs if name in values}
        captured = {name: array for name, array in known.items() if self._model.weight(name) is None}

        def body(name: str, arguments: Sequence[Array]) -> list[Array]:
            feed = captured | {info.name: array for info, array in zip(attribute(node, name).input, arguments)}
            return self._body(stage, name, feed).run(feed, change)

        operands = [self._value(name, values) if name else None for name in node.input]
        with refusal(ValueError):  # Rounding may give the rows of a loop's result unlike shapes.
            return dict(zip(node.output, _CONTROL_FLOW[node.op_type](node, operands, body)))

    def _body(self, stage: Stage, name: str, like: Sample) -> Stepwise:
        key = stage.region.outputs[0], name
        if key not in self._bodies:
            outer, body = self._model, attribute(stage.nodes[0], name)
            outputs = tuple(info.name for info in body.output)
            weights = {each: outer.weight(each) for each in stage.region.inputs if each not in outer.graph.initializers}
            weights |= {tensor.name: tensor for tensor in body.initializer}
            constants = {each: numpy_helper.to_array(tensor) for each, tensor in weights.items() if tensor is not None}
            inner = ModelSide(Graph(outer.graph.build(body.node, like, outputs, constants)), outer.reference)
            carried = [info.name for info in body.input[stage.nodes[0].op_type == "Loop" :]]
            live = inner.graph.downstream(
                [*carried, *(each for each in like if each in self._live)], through_shapes=False
            )
            self._bodies[key] = Stepwise(
                inner, Region(tuple(range(len(body.node))), tuple(like), outputs), live, enters=True
            )
        return self._bodies[key]


def _is_small(weight: TensorProto) -> bool:
    return weight.data_type == TensorProto.FLOAT and math.prod(weight.dims) <= _MOST_CHANGED_WEIGHTS


def _if(node: NodeProto, operands: Sequence[Array | None], body: _Body) -> list[Array]:
    return body("then_branch" if operands[0] else "else_branch", [])


def _loop(node: NodeProto, operands: Sequence[Array | None], body: _Body) -> list[Array]:
    count, condition, *rest = operands
    state = [array for array in rest if array is not None]
    going = np.array(True) if condition is None else condition
    rows: list[list[Array]] = []
    while going and (count is None or len(rows) < count):
        if len(rows) == _MOST_TRIPS:
            raise CannotRun("the loop goes on for too long")
        going, *results = body("body", [np.array(len(rows), np.int64), going, *state])
        state, row = results[: len(state)], results[len(state) :]
        rows.append(row)
    return [*state, *map(np.stack, zip(*rows))] if rows else []


def _scan(node: NodeProto, operands: Sequence[Array | None], body: _Body) -> list[Array]:
    def ways(side: str) -> zip[tuple[int, int]]:
        """The axis of each sequence, and whether it runs backwards."""
        lists = (attribute(node, f"scan_{side}_{what}") or itertools.repeat(0) for what in ("axes", "directions"))
        return zip(next(lists), next(lists))

    arrays, count = [array for array in operands if array is not None], attribute(node, "num_scan_inputs")
    state, scanned = arrays[:-count], zip(arrays[-count:], ways("input"))
    sequences = [np.moveaxis(array, axis, 0)[:: -1 if backwards else 1] for array, (axis, backwards) in scanned]
    if not len(sequences[0]):
        return []
    rows = []
    for items in zip(*sequences):
        results = body("body", [*state, *map(np.array, items)])
        state, row = results[: len(state)], results[len(state) :]
        rows.append(row)
    columns = zip(zip(*rows), ways("output"))
    return [*state, *(np.stack(column[:: -1 if backwards else 1], axis) for column, (axis, backwards) in columns)]


_CONTROL_FLOW = {"If": _if, "Loop": _loop, "Scan": _scan}
