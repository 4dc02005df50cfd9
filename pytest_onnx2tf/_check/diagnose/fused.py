"""Which of several nodes that a converter computes as one has gone wrong, where the numbers themselves tell."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto, helper

from pytest_onnx2tf._check.diagnose.causes import alike
from pytest_onnx2tf._check.nodes.operators import WEIGHTED
from pytest_onnx2tf._source.graph import RESHAPING, Graph
from pytest_onnx2tf._source.model import Array, Sample
from pytest_onnx2tf._source.references import Reference, ReferenceFailed

CLAMPS = frozenset({"Relu", "Clip", "HardSigmoid"})
_ACTIVATIONS = CLAMPS | {"LeakyRelu", "Tanh", "Sigmoid"}
_NUDGE = 0.25
_IN_VIEW = 0.01
_POINTS_PER_FIT, _POINTS_PER_CURVE = 4, 100

Explanation = tuple[NodeProto, str]
"""A node, and the evidence against it."""


@dataclass(frozen=True)
class Span:
    """Nodes in graph order, every value that they read or write, and what the file has for the last."""

    graph: Graph
    nodes: Sequence[NodeProto]
    values: Sample
    result: str
    actual: Array
    residual: float
    """The share of the error that an explanation may leave over."""

    @property
    def feeds(self) -> Sample:
        """What the nodes read from outside, their constants included."""
        made = {name for node in self.nodes for name in node.output}
        read = (name for node in self.nodes for name in node.input)
        return {name: self.values[name] for name in read if name in self.values and name not in made}

    @property
    def expected(self) -> Array:
        return self.values[self.result]

    def data_of(self, node: NodeProto) -> Array | None:
        """What flows into a node, if it has the shape of the result."""
        arrays = (self.values.get(name) for name in node.input if name in self.graph.live)
        return next((array for array in arrays if array is not None and array.shape == self.actual.shape), None)


@dataclass(frozen=True)
class _Effect:
    """How the result moves when one constant or attribute of one node is changed, where no clamp hides it."""

    node: NodeProto
    constant: str
    size: int
    change: Array
    visible: Array


def findings(span: Span, reference: Reference) -> Iterator[Explanation]:
    """The explanations that fit the error, the most specific first."""
    actual = span.actual
    if actual.shape != span.expected.shape or actual.dtype.kind != "f" or not np.isfinite(actual - span.expected).all():
        return
    if len(span.nodes) > 1:
        effects = [effect for effect in _effects(span, reference) if effect is not None]
        yield from _explaining(span, effects, None)
        yield from _wrong_activation(span)
        if actual.ndim > 1:
            convolves = any(node.op_type.startswith("Conv") for node in span.nodes)
            yield from _explaining(span, effects, 1 if convolves else actual.ndim - 1)


def without_effect(span: Span, reference: Reference) -> Explanation | None:
    """The last node that the file seems to have left out: without it, the model gives what the file does."""
    if span.actual.shape != span.expected.shape or not span.actual.size or span.actual.min() == span.actual.max():
        return None
    for node in reversed(span.nodes):
        result = span.values.get(node.output[0])
        if result is None or node.op_type in RESHAPING or _another_may_round_otherwise(span, node):
            continue
        for data in (name for name in node.input if name in span.graph.live and name in span.values):
            if (span.values[data].shape, span.values[data].dtype) != (result.shape, result.dtype):
                continue
            bypass = helper.make_node("Identity", [data], node.output[:1])
            nodes = [bypass if other is node else other for other in span.nodes]
            model = span.graph.build(nodes, span.feeds, [span.result])
            with contextlib.suppress(ReferenceFailed):
                if _explains(span, reference.evaluate(model, span.feeds)[span.result]):
                    return node, "the node has no effect: the result is what it would be without it"
    return None


def _another_may_round_otherwise(span: Span, node: NodeProto) -> bool:
    """Whole numbers that are off by one may lack an added 1, or may have been rounded the other way."""
    if span.expected.dtype.kind not in "iu" or np.abs(span.actual.astype(np.float64) - span.expected).max() > 1:
        return False
    return any(other is not node and other.op_type in ("Div", "Cast", "Round", "Floor", "Ceil") for other in span.nodes)


def _explains(span: Span, result: Array) -> bool:
    """Whether little is left of the error. In a quantized file, the rounding of the weights always is."""
    if result.shape != span.actual.shape:
        return False
    left, whole = (np.linalg.norm(span.actual.astype(float) - array) for array in (result, span.expected))
    return bool(left < span.residual * whole)


def _wrong_activation(span: Span) -> Iterator[Explanation]:
    """The result still rises with the activation's input alone, so the weighted sums behind that input are right."""
    *earlier, last = span.nodes
    before = span.data_of(last)
    kinds = {node.op_type for node in earlier}
    if kinds.isdisjoint(WEIGHTED) or not kinds.isdisjoint(_ACTIVATIONS):
        return
    if last.op_type not in _ACTIVATIONS or before is None or not before.size:
        return
    low, high = span.actual.min(), span.actual.max()
    narrower = any(alike(np.clip(array, low, high), span.actual) for array in (before, span.expected))
    right_low, right_high = span.expected.min(), span.expected.max()
    wider = right_low < right_high and alike(span.expected, np.clip(span.actual, right_low, right_high))
    if low < high and (narrower or wider):
        yield last, f"the values are clamped to [{low:.4g}, {high:.4g}]"
    # Few values stay in order under any small error, and a ReLU passes a wrong scale straight through.
    if last.op_type not in ("Relu", "Clip"):
        rises = np.diff(span.actual.ravel()[np.argsort(before, axis=None)])
        if np.count_nonzero(rises > 0) >= _POINTS_PER_CURVE and rises.min() >= -1e-5 * max(-low, high):
            yield last, "the input is right, and another curve is applied to it"


def _effects(span: Span, reference: Reference) -> Iterator[_Effect | None]:
    feeds = span.feeds
    evaluate = reference.load(span.graph.build(span.nodes, feeds, [span.result]).SerializeToString())
    # A wrong factor before the weights looks just like wrong weights, which are by far the likelier.
    host = next((index for index, node in enumerate(span.nodes) if node.op_type in WEIGHTED), 0)
    for node in (node for node in span.nodes[host:] if node.op_type not in RESHAPING | CLAMPS | {"Resize"}):
        for name in (name for name in node.input if name in feeds and name not in span.graph.live):
            constant = feeds[name]
            for changed in (constant * (1 + _NUDGE), constant + _NUDGE) if constant.dtype.kind == "f" else ():
                moved = evaluate(feeds | {name: np.asarray(changed, constant.dtype)})[span.result]
                yield _effect(span, node, name, constant.size, moved)
    for node in span.nodes[host:]:
        for position in (position for position, entry in enumerate(node.attribute) if entry.HasField("f")):
            changed = copy.deepcopy(node)
            changed.attribute[position].f *= 1 + _NUDGE
            model = span.graph.build([changed if n is node else n for n in span.nodes], feeds, [span.result])
            yield _effect(span, node, node.attribute[position].name, 1, reference.evaluate(model, feeds)[span.result])


def _effect(span: Span, node: NodeProto, constant: str, size: int, moved: Array) -> _Effect | None:
    """None if the constant decides how many results there are, as a threshold does."""
    if moved.shape != span.expected.shape:
        return None
    visible = np.isfinite(moved)
    for array in (span.expected, span.actual, moved) if span.nodes[-1].op_type in CLAMPS else ():
        visible = visible & (array > array.min()) & (array < array.max())
    return _Effect(node, constant, size, moved - span.expected, visible)


def _explaining(span: Span, effects: Sequence[_Effect], channel: int | None) -> Iterator[Explanation]:
    """The constants whose effect, times one factor or one for each ``channel``, is the error."""
    axes = tuple(axis for axis in range(span.actual.ndim) if axis != channel)
    fits = 1 if channel is None else span.actual.shape[channel]
    for effect in effects:
        if effect.size < fits or np.count_nonzero(effect.visible) < _POINTS_PER_FIT * fits:
            continue
        error, change = (
            np.where(effect.visible, a, 0).astype(float) for a in (span.actual - span.expected, effect.change)
        )
        factor = (error * change).sum(axes, keepdims=True) / ((change * change).sum(axes, keepdims=True) + 1e-300)
        # Most of the error must be in view, or rounding noise alone would be fitted.
        in_view = np.linalg.norm(error) > _IN_VIEW * np.linalg.norm(span.actual - span.expected)
        if in_view and np.linalg.norm(error - factor * change) < span.residual * np.linalg.norm(error):
            yield effect.node, f"the error is just what wrong values in {effect.constant!r} would give"
