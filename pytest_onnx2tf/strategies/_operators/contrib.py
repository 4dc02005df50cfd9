"""ONNX Runtime's own operators, of the domain com.microsoft.

Those that share their name with one of ONNX's are not drawn, since operators are chosen by name.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from pytest_onnx2tf.strategies._operators.convolution import grouping, weighted, window
from pytest_onnx2tf.strategies._operators.entry import OperatorGenerator, from_rank
from pytest_onnx2tf.strategies._operators.quantized import stored_weights, usual_zero_point
from pytest_onnx2tf.strategies._sketch import Sketch
from pytest_onnx2tf.strategies._tensor import BYTE, LIMITS, DrawnTensor, around_zero, is_static, require

_FLOAT32 = ("float32",)
# With their parameters. None of them gives more than 1 or its input, in magnitude.
_ACTIVATIONS = {"Relu": [], "Tanh": [], "Sigmoid": [], "LeakyRelu": [0.2], "HardSigmoid": [0.25, 0.5]}


def _activated(out: DrawnTensor) -> DrawnTensor:
    return out.computed(out.shape, around_zero(max(out.magnitude, 1)))


def fused_conv(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    batch, channels, *sides = x.shape
    (groups, filters), frame = grouping(g, channels), window(g, sides)
    fan_in = channels // groups * math.prod(frame.kernel)
    weights = g.weights([groups * filters, channels // groups, *frame.kernel], x.dtype, fan_in)
    bias, out = weighted(g, x, weights, fan_in, (batch, groups * filters, *frame.output(sides)))
    activation = g.one_of(list(_ACTIVATIONS))
    attributes = frame.attributes(
        group=groups, activation=activation, activation_params=_ACTIVATIONS[activation] or None
    )
    return g.op("FusedConv", x, weights, bias, out=_activated(out), **attributes)


def fused_gemm(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    (rows, depth), columns, transposed = x.shape, g.side(1), g.maybe(1)
    weights = g.weights([columns, depth] if transposed else [depth, columns], x.dtype, depth)
    bias = g.operand([columns], x.dtype)
    out = x.computed((rows, columns), around_zero(depth * x.magnitude * weights.magnitude + bias.magnitude))
    activation = g.one_of(list(_ACTIVATIONS))
    parameters: dict[str, Any] = dict(zip(("activation_alpha", "activation_beta"), _ACTIVATIONS[activation]))
    return g.op(
        "FusedGemm", x, weights, bias, out=_activated(out), transB=transposed, activation=activation, **parameters
    )


def fused_matmul(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    flip_left, flip_right, columns = g.maybe(1), g.maybe(1), g.side(1)
    rows, depth = x.shape[:-3:-1] if flip_left else x.shape[-2:]
    batch = x.shape[:-2] if g.chance(0.5) else ()
    other = g.weights([*batch, *((columns, depth) if flip_right else (depth, columns))], x.dtype, depth, run_time=0.5)
    out = x.computed((*x.shape[:-2], rows, columns), around_zero(depth * x.magnitude * other.magnitude))
    return g.op("FusedMatMul", x, other, out=out, transA=flip_left, transB=flip_right, alpha=g.maybe(0.5, -0.25))


def gelu(op_type: str, g: Sketch, x: DrawnTensor) -> DrawnTensor:
    biased = op_type == "BiasGelu" or (op_type == "FastGelu" and g.chance(0.5))
    bias = g.operand(x.shape[-1:], x.dtype) if biased else None
    out = x.computed(x.shape, around_zero(x.magnitude + (bias.magnitude if bias else 0)))
    return g.op(op_type, x, bias, out=out, alpha=g.maybe(1.0) if op_type == "QuickGelu" else None)


def skip_norm(op_type: str, g: Sketch, x: DrawnTensor) -> DrawnTensor:
    vectors = [g.operand(x.shape[-1:], x.dtype, (-1.5, 1.5)) for _ in range(g.between(1, 2))]
    out = x.computed(x.shape, around_zero(1.5 * math.sqrt(x.shape[-1]) + 2))
    # Dividing by a deviation near zero would magnify rounding.
    return g.op(op_type, x, g.operand(x.shape, x.dtype, run_time=0.8), *vectors, out=out, epsilon=g.choose(0.1, 0.5))


def multi_head_attention(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    x = g.within(x, -8, 8)
    batch, length, width = x.shape
    require(is_static(width))
    heads, causal = g.one_of([count for count in range(1, 5) if width % count == 0]), g.maybe(1)
    keys = length if causal else g.choose(length, g.side(1))
    key, value = (g.operand([batch, keys, width], x.dtype, run_time=0.8) for _ in range(2))
    bias = g.constant([3 * width], x.dtype, (-1, 1)) if g.chance(0.5) else None
    # No sequence is all padding, whose scores would lose digits.
    lengths = g.operand([batch], "int32", (1, keys), run_time=0.8) if is_static(keys) and g.chance(0.5) else None
    added = g.operand([1, heads, length, keys], x.dtype, run_time=0.5) if g.chance(0.3) else None
    out = x.computed(x.shape, around_zero(value.magnitude + 1))
    attributes: dict[str, Any] = {"num_heads": heads, "unidirectional": causal, "scale": g.maybe(0.25)}
    return g.op("MultiHeadAttention", x, key, value, bias, lengths, added, out=out, **attributes)


def group_query_attention(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    """A first prompt, or one more token. ONNX Runtime needs heads whose size is a multiple of 8."""
    batch, shared, past = x.shape[0], g.between(1, 2), g.choose(0, g.side(1))
    require(is_static(batch, past))
    heads, length = shared * g.between(1, 2), 1 if past else g.between(1, 5)
    query, key, value = (g.input([batch, length, 8 * count], x.dtype) for count in (heads, shared, shared))
    cache = [g.input([batch, shared, past, 8], x.dtype) if past else None for _ in range(2)]
    last = g.literal([g.between(length, past + length) - 1 for _ in range(batch)], "int32", run_time=0.7)
    total = g.literal(past + length, "int32", run_time=0.5)
    present = [value.computed((batch, shared, past + length, 8), around_zero(value.magnitude)) for _ in range(2)]
    outs = [value.computed(query.shape, around_zero(value.magnitude)), *present]
    attributes: dict[str, Any] = {"local_window_size": g.maybe(2), "softcap": g.maybe(2.0)}
    operands = query, key, value, *cache, last, total
    return g.ops("GroupQueryAttention", *operands, outs=outs, num_heads=heads, kv_num_heads=shared, **attributes)[0]


def packed_product(op_type: str, g: Sketch, x: DrawnTensor) -> DrawnTensor:
    depth, columns, block = x.shape[-1], g.between(1, 8), g.choose(16, 32)
    require(is_static(depth))
    attributes: dict[str, Any] = {"K": depth, "N": columns, "block_size": block}
    if op_type == "MatMulBnb4":
        attributes["quant_type"] = g.choose(0, 1)
        stored = [g.constant([math.ceil(depth * columns / 2)], "uint8", LIMITS["uint8"])]
        stored.append(g.constant([math.ceil(depth * columns / block)], x.dtype, (0.1, 1)))
    else:
        bits = attributes["bits"] = g.choose(4, 4, 8)
        blocks = math.ceil(depth / block)
        stored = [g.constant([columns, blocks, block * bits // 8], "uint8", LIMITS["uint8"])]
        stored.append(g.constant([columns, blocks], x.dtype, around_zero(2.0**-bits)))
        if g.chance(0.5):
            stored.append(g.constant([columns, math.ceil(blocks * bits / 8)], "uint8", LIMITS["uint8"]))
    out = x.computed((*x.shape[:-1], columns), around_zero(depth * x.magnitude))
    return g.op(op_type, x, *stored, out=out, **attributes)


def _with_parameters(g: Sketch, x: DrawnTensor, scale: float) -> list[DrawnTensor]:
    return [x, g.literal(scale, "float32"), g.literal(usual_zero_point(g, x.dtype), x.dtype)]


def _requantized(g: Sketch, op_type: str, operands: list[DrawnTensor], out: DrawnTensor, step: float) -> DrawnTensor:
    """The exact result is a multiple of `step`, so an odd multiple of that as the scale leaves no tie."""
    _, scale, zero_point = _with_parameters(g, out, step * g.choose(3, 7, 61))
    return g.op(op_type, *operands, scale, zero_point, out=out)


def quantized_binary(op_type: str, g: Sketch, x: DrawnTensor) -> DrawnTensor:
    other = g.operand(x.shape[g.between(0, x.rank) :], x.dtype, LIMITS[x.dtype], run_time=0.6)
    operands = [*_with_parameters(g, x, 2.0**-4), *_with_parameters(g, other, 2.0**-3)]
    out = DrawnTensor(x.shape, x.dtype, LIMITS[x.dtype])
    return _requantized(g, op_type, operands, out, 2.0**-4 if op_type == "QLinearAdd" else 2.0**-7)


def quantized_gemm(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    (rows, depth), columns = x.shape, g.side(1)
    weights = stored_weights(g, (depth, columns), "int8")
    operands = [*_with_parameters(g, x, 2.0**-4), *_with_parameters(g, weights, 2.0**-5)]
    operands.append(g.constant([columns], "int32", (-999, 999)))
    return _requantized(g, "QGemm", operands, DrawnTensor((rows, columns), x.dtype, LIMITS[x.dtype]), 2.0**-9)


OPERATORS = [
    OperatorGenerator("FusedConv", fused_conv, _FLOAT32, (3, 4), 0.6),
    OperatorGenerator("FusedGemm", fused_gemm, _FLOAT32, (2,)),
    OperatorGenerator("FusedMatMul", fused_matmul, _FLOAT32, from_rank(2), 0.4, names_axes=True),
    *(
        OperatorGenerator(name, partial(gelu, name), _FLOAT32, from_rank(1), 0.2)
        for name in ("BiasGelu", "FastGelu", "QuickGelu")
    ),
    *(
        OperatorGenerator(name, partial(skip_norm, name), _FLOAT32, (2, 3), 0.5, names_axes=True)
        for name in ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
    ),
    OperatorGenerator("MultiHeadAttention", multi_head_attention, _FLOAT32, (3,)),
    OperatorGenerator("GroupQueryAttention", group_query_attention, _FLOAT32, (3,), 0.6),
    *(
        OperatorGenerator(name, partial(packed_product, name), _FLOAT32, from_rank(2), 0.3, names_axes=True)
        for name in ("MatMulBnb4", "MatMulNBits")
    ),
    *(
        OperatorGenerator(name, partial(quantized_binary, name), BYTE, weight=3)
        for name in ("QLinearAdd", "QLinearMul")
    ),
    OperatorGenerator("QGemm", quantized_gemm, BYTE, (2,), 6),
]
