"""Which of several nodes that a converter computes as one has gone wrong, where the numbers themselves tell."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto

from pytest_onnx2tf._check.diagnose.causes import alike
from pytest_onnx2tf._check.nodes.matching import fitting_permutations
from pytest_onnx2tf._check.nodes.operators import WEIGHTED
from pytest_onnx2tf._source.graph import RESHAPING, Graph, name_of
from pytest_onnx2tf._source.model import Array, Sample
from pytest_onnx2tf._source.references import Reference

CLAMPS = frozenset({"Relu", "Clip", "HardSigmoid"})
_ACTIVATIONS = CLAMPS | {"LeakyRelu", "Tanh", "Sigmoid"}
_NUDGE = 0.25
_RESIDUAL, _ROUNDING = 0.01, 1e-4
_NORMALIZATIONS = ("LayerNormalization", "InstanceNormalization", "GroupNormalization", "RMSNormalization")
_POINTS_PER_FIT, _POINTS_PER_CURVE = 4, 100

Explanation = tuple[NodeProto, str]
"""A node, and the evidence against it."""
LastTensor = Callable[[str], Array | None]
"""Gives the last tensor that the operators of the node of this name write, if the file tells."""


@dataclass(frozen=True)
class Span:
    """Nodes in graph order, every value that they read or write, and what the file has for the last."""

    graph: Graph
    nodes: Sequence[NodeProto]
    values: Sample
    result: str
    actual: Array

    @property
    def expected(self) -> Array:
        return self.values[self.result]

    def data_of(self, node: NodeProto) -> Array | None:
        """What flows into a node, if it has the shape of the result."""
        arrays = (self.values.get(name) for name in node.input if name in self.graph.live)
        return next((array for array in arrays if array is not None and array.shape == self.actual.shape), None)


@dataclass(frozen=True)
class _Effect:
    """How the result moves when one constant of one node is changed, at the places where no clamp hides it."""

    node: NodeProto
    constant: str
    change: Array
    visible: Array


def findings(span: Span, reference: Reference, last_tensor_of: LastTensor) -> Iterator[Explanation]:
    """The explanations that fit the error, the most specific first."""
    actual = span.actual
    if actual.shape != span.expected.shape or actual.dtype.kind != "f" or not np.isfinite(actual - span.expected).all():
        return
    yield from _without_effect(span)
    if len(span.nodes) > 1:
        yield from _wrong_normalization(span, last_tensor_of)
        effects = list(_effects(span, reference))
        yield from _explaining(span, effects, None)
        yield from _wrong_activation(span)
        if actual.ndim > 1:
            convolves = any(node.op_type.startswith("Conv") for node in span.nodes)
            yield from _explaining(span, effects, 1 if convolves else actual.ndim - 1)


def _without_effect(span: Span) -> Iterator[Explanation]:
    for node in reversed(span.nodes):
        before = span.data_of(node)
        if before is None or node.op_type in RESHAPING or not before.size or before.min() == before.max():
            return
        if alike(before, span.actual):
            yield node, "the node has no effect: the value is what goes into it"


def _wrong_normalization(span: Span, last_tensor_of: LastTensor) -> Iterator[Explanation]:
    """A normalization keeps its operators when its scale and bias move into the next weights, so they can be read."""
    for node in (node for node in span.nodes[:-1] if node.op_type in _NORMALIZATIONS):
        value, partial = span.values[node.output[0]], last_tensor_of(name_of(node))
        if partial is None or partial.size != value.size:
            continue
        layouts = [value.transpose(perm) for perm in fitting_permutations(value.shape, partial.shape)]
        if not any(_same_but_for_scale(array, partial) for array in layouts or [value.reshape(partial.shape)]):
            yield node, "the normalized values are wrong, whatever their scale and bias"


def _same_but_for_scale(expected: Array, actual: Array) -> bool:
    """Whether one is the other times a factor plus an offset, both of which may change along one axis."""
    for channel in range(actual.ndim):
        axes = tuple(axis for axis in range(actual.ndim) if axis != channel)
        ours, theirs = (array - array.mean(axes, keepdims=True, dtype=float) for array in (expected, actual))
        factor = (ours * theirs).sum(axes, keepdims=True) / ((theirs * theirs).sum(axes, keepdims=True) + 1e-300)
        if np.linalg.norm(ours - factor * theirs) <= _ROUNDING * np.linalg.norm(expected):
            return True
    return False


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


def _effects(span: Span, reference: Reference) -> Iterator[_Effect]:
    made = {name for node in span.nodes for name in node.output}
    feeds = {name: span.values[name] for node in span.nodes for name in node.input if name and name not in made}
    evaluate = reference.load(span.graph.build(span.nodes, feeds, [span.result]).SerializeToString())
    clamped = span.nodes[-1].op_type in CLAMPS
    # A wrong factor before the weights looks just like wrong weights, which are by far the likelier.
    host = next((index for index, node in enumerate(span.nodes) if node.op_type in WEIGHTED), 0)
    for node in (node for node in span.nodes[host:] if node.op_type not in RESHAPING | CLAMPS | {"Resize"}):
        for name in (name for name in node.input if name in feeds and name not in span.graph.live):
            constant = feeds[name]
            for changed in (constant * (1 + _NUDGE), constant + _NUDGE) if constant.dtype.kind == "f" else ():
                moved = evaluate(feeds | {name: np.asarray(changed, constant.dtype)})[span.result]
                visible = np.isfinite(moved)
                for array in (span.expected, span.actual, moved) if clamped else ():
                    visible = visible & (array > array.min()) & (array < array.max())
                yield _Effect(node, name, moved - span.expected, visible)


def _explaining(span: Span, effects: Sequence[_Effect], channel: int | None) -> Iterator[Explanation]:
    """The constants whose effect, times one factor or one for each ``channel``, is the error."""
    axes = tuple(axis for axis in range(span.actual.ndim) if axis != channel)
    fits = 1 if channel is None else span.actual.shape[channel]
    for effect in effects:
        if span.values[effect.constant].size < fits or np.count_nonzero(effect.visible) < _POINTS_PER_FIT * fits:
            continue
        error, change = (
            np.where(effect.visible, a, 0).astype(float) for a in (span.actual - span.expected, effect.change)
        )
        factor = (error * change).sum(axes, keepdims=True) / ((change * change).sum(axes, keepdims=True) + 1e-300)
        # Most of the error must be in view, or rounding noise alone would be fitted.
        in_view = np.linalg.norm(error) > _RESIDUAL * np.linalg.norm(span.actual - span.expected)
        if in_view and np.linalg.norm(error - factor * change) < _RESIDUAL * np.linalg.norm(error):
            yield effect.node, f"the error is just what wrong values in {effect.constant!r} would give"
