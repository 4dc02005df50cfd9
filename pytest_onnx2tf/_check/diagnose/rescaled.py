"""Look between the operators of a piece, where the file holds the model's values but for a scale on each channel.

Converters move a normalization's scale into the next weights, and quantizers even out the channels between two layers.
Such a tensor is no cut, yet it still shows whether the node that writes it is right.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from pytest_onnx2tf._check.diagnose.fused import Explanation, Span
from pytest_onnx2tf._check.nodes.cuts import fitting_permutations
from pytest_onnx2tf._check.nodes.operators import WEIGHTED
from pytest_onnx2tf._source.graph import name_of
from pytest_onnx2tf._source.model import Array

LastTensor = Callable[[str], Array | None]
"""Gives the last tensor that the operators of the node of this name write, if the file tells."""

_NORMALIZATIONS = ("LayerNormalization", "InstanceNormalization", "GroupNormalization", "RMSNormalization")
_ROUNDING = 1e-4
_FAINT_CHANNEL = 1e-3


def wrong_normalization(span: Span, last_tensor_of: LastTensor) -> Explanation | None:
    for node in (node for node in span.nodes[:-1] if node.op_type in _NORMALIZATIONS):
        value, partial = span.values[node.output[0]], last_tensor_of(name_of(node))
        if partial is None or partial.size != value.size:
            continue
        if not any(_same_but_for_scale(array, partial) for array in _layouts(value, partial)):
            return node, "the normalized values are wrong, whatever their scale and bias"
    return None


def wrong_layer(span: Span, last_tensor_of: LastTensor) -> Explanation | None:
    """Of several layers in a row, the first whose result is wrong."""
    hosts = [position for position, node in enumerate(span.nodes) if node.op_type in WEIGHTED]
    for position, following in itertools.pairwise(hosts):
        partial = last_tensor_of(name_of(span.nodes[position]))
        if partial is None:
            return None
        values = (span.values[node.output[0]] for node in span.nodes[position:following])
        arrays = [array for value in values if value.size == partial.size for array in _layouts(value, partial)]
        if not any(_same_but_for_powers_of_two(array, partial, span.residual) for array in arrays):
            return (span.nodes[position], "") if arrays else None
    return (span.nodes[hosts[-1]], "") if len(hosts) > 1 else None


def _layouts(value: Array, tensor: Array) -> Iterator[Array]:
    perms = fitting_permutations(value.shape, tensor.shape)
    yield from [value.transpose(perm) for perm in perms] or [value.reshape(tensor.shape)]


def _same_but_for_scale(expected: Array, actual: Array) -> bool:
    """Whether one is the other times a factor plus an offset, both of which may change along one axis."""
    for channel in range(actual.ndim):
        axes = tuple(axis for axis in range(actual.ndim) if axis != channel)
        ours, theirs = (array - array.mean(axes, keepdims=True, dtype=float) for array in (expected, actual))
        factor = (ours * theirs).sum(axes, keepdims=True) / ((theirs * theirs).sum(axes, keepdims=True) + 1e-300)
        if np.linalg.norm(ours - factor * theirs) <= _ROUNDING * np.linalg.norm(expected):
            return True
    return False


def _same_but_for_powers_of_two(expected: Array, actual: Array, residual: float) -> bool:
    """Whether each channel, along the last axis, is the model's times a power of two."""
    ours, theirs = (array.reshape(-1, array.shape[-1]).astype(float) for array in (expected, actual))
    sizes = np.linalg.norm(ours, axis=0)
    seen = sizes > _FAINT_CHANNEL * sizes.max()
    exponents = np.log2(np.linalg.norm(theirs, axis=0)[seen] / sizes[seen])
    errors = np.linalg.norm(theirs[:, seen] / 2 ** np.rint(exponents) - ours[:, seen], axis=0)
    # A channel that a clamp nearly shuts is mostly rounding error.
    return bool(np.all(errors <= residual * np.maximum(sizes[seen], np.median(sizes) / 2)))
