"""The norms."""

from __future__ import annotations

import math
from functools import partial

from pytest_onnx2tf.strategies._operators.entry import FEATURE_MAPS, OperatorGenerator, from_rank
from pytest_onnx2tf.strategies._sketch import Sketch
from pytest_onnx2tf.strategies._tensor import FLOAT, DrawnShape, DrawnTensor, around_zero, is_static, require

_SCALE = (-1.5, 1.5)


def deviates(g: Sketch, x: DrawnTensor, count: int) -> bool:
    """Whether `count` neighbours in `x` are far from all equal. After a pool or an Expand they may be copies."""
    return x.spread and count >= 6 and x.dtype != "float16" and g.producer(x) in (None, "Conv", "MatMul", "Gemm")


def _epsilon(g: Sketch, x: DrawnTensor, count: int) -> float | None:
    """Dividing by a deviation near zero magnifies rounding, unless epsilon is large."""
    if not deviates(g, x, count):
        return g.choose(0.1, 0.5)
    return g.maybe(1e-3, 0.1, 0.5) if x.magnitude > 0.01 else g.maybe(1e-6, 1e-12)


def _standardized(x: DrawnTensor, count: int) -> DrawnTensor:
    return x.computed(x.shape, around_zero(1.5 * math.sqrt(count) + 2))


def _scale_and_bias(g: Sketch, x: DrawnTensor, shape: DrawnShape) -> tuple[DrawnTensor, DrawnTensor]:
    # Beside hard values a bias may be as small as they are, but not as large.
    bias_bounds = (-2, 2) if x.magnitude > 2 else None
    return g.operand(shape, x.dtype, _SCALE, run_time=0.03), g.operand(shape, x.dtype, bias_bounds, run_time=0.03)


def batch_norm(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    channels = x.shape[1:2]
    require(is_static(*channels))
    # Beside a small variance, even the default epsilon counts.
    variances = (1e-3, 4e-3) if x.dtype == "float32" and g.chance(0.2) else (0.25, 2)
    mean, variance = g.constant(channels, x.dtype, (-1, 1)), g.constant(channels, x.dtype, variances)
    out = x.computed(x.shape, around_zero(1.5 * (x.magnitude + 1) / math.sqrt(variances[0]) + 2), spread=x.spread)
    scale, bias = _scale_and_bias(g, x, channels)
    epsilon, momentum = g.maybe(1e-3, 0.1, 0.5), g.maybe(0.99)
    return g.op("BatchNormalization", x, scale, bias, mean, variance, out=out, epsilon=epsilon, momentum=momentum)


def instance_norm(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    count = math.prod(x.shape[2:])
    scale, bias = _scale_and_bias(g, x, x.shape[1:2])
    return g.op("InstanceNormalization", x, scale, bias, out=_standardized(x, count), epsilon=_epsilon(g, x, count))


def group_norm(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    channels = x.shape[1]
    require(is_static(channels))
    groups = g.one_of([count for count in range(1, min(channels, 64) + 1) if channels % count == 0])
    count = math.prod(x.shape[1:]) // groups
    scale, bias = _scale_and_bias(g, x, (channels,))
    out = _standardized(x, count)
    return g.op("GroupNormalization", x, scale, bias, out=out, num_groups=groups, epsilon=_epsilon(g, x, count))


def layer_norm(op_type: str, g: Sketch, x: DrawnTensor) -> DrawnTensor:
    axis = g.axis(x)
    count = math.prod(x.shape[axis:])
    scale, bias = _scale_and_bias(g, x, x.shape[axis:])
    outs = [_standardized(x, count)]
    if op_type == "LayerNormalization" and x.dtype == "float32" and g.chance(0.15):
        # The mean, and the reciprocal of the deviation.
        reduced = (*x.shape[:axis], *[1] * (x.rank - axis))
        outs += [x.computed(reduced, x.bounds), x.computed(reduced, (0, 1e6))][: g.between(1, 2)]
    results = g.ops(
        op_type,
        x,
        scale,
        # Without a bias, equal values would leave a result of nothing but rounding.
        None if op_type == "RMSNormalization" or (g.chance(0.5) and deviates(g, x, count)) else bias,
        outs=outs,
        axis=None if axis == x.rank - 1 and g.chance(0.5) else g.written(axis, x.rank),
        epsilon=_epsilon(g, x, count),
    )
    return results[0]


def lp_norm(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    # It has no epsilon, so the values must not all be zero.
    axis = g.axis(x)
    require(x.spread and x.shape[axis] > 1)
    return g.op("LpNormalization", x, out=x.computed(x.shape, (-1, 1)), axis=g.written(axis, x.rank), p=g.maybe(1, 2))


def mean_variance_norm(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    # Copies of one element would leave it no variance to divide by.
    x = g.unrelated(x)
    # ONNX's checker cannot expand the operator's body without this attribute.
    axes = g.choose([0, 2, 3], [2, 3], [1, 2, 3])
    count = math.prod(x.shape[axis] for axis in axes)
    require(count >= 6)
    return g.op("MeanVarianceNormalization", x, out=_standardized(x, count), axes=axes)


def local_response_norm(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    out = x.computed(x.shape, around_zero(x.magnitude))
    return g.op("LRN", x, out=out, size=g.choose(1, 3, 5, 7), alpha=g.maybe(0.5), beta=g.maybe(0.5), bias=g.maybe(2.0))


OPERATORS = [
    OperatorGenerator("BatchNormalization", batch_norm, FLOAT, range(2, 6), 3, names_axes=True),
    OperatorGenerator("InstanceNormalization", instance_norm, FLOAT, FEATURE_MAPS, 1.5, names_axes=True),
    OperatorGenerator("GroupNormalization", group_norm, ("float32",), FEATURE_MAPS, 1.5, names_axes=True),
    OperatorGenerator("LayerNormalization", partial(layer_norm, "LayerNormalization"), FLOAT, from_rank(1), 2.5, True),
    OperatorGenerator("RMSNormalization", partial(layer_norm, "RMSNormalization"), FLOAT, from_rank(1), 2, True),
    OperatorGenerator("LpNormalization", lp_norm, ("float32",), from_rank(1), 0.5, names_axes=True),
    OperatorGenerator("MeanVarianceNormalization", mean_variance_norm, ("float32",), (4,), 0.2),
    OperatorGenerator("LRN", local_response_norm, ("float32",), (4,), 0.5, names_axes=True),
]
