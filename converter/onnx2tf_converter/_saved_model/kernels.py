"""The table from core operators to TensorFlow's. The core's primitives stay within its ranks and dtypes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx2tf_converter._core import BOOL, F32, I8, I16, I32, I64, U8, U16, U32
from onnx2tf_converter._core.selection import END
from onnx2tf_converter._graph import attr, const_of, operand, required, shape_of
from onnx2tf_converter._saved_model import spatial
from onnx2tf_converter._saved_model.writer import (
    TensorFlowKernel,
    TensorFlowWriter,
    WriteTensorFlow,
    direct,
    relu6,
    static_shape,
    tf_dtype,
)
from onnx2tf_converter._tf import tf

_FLOAT, _LOGICAL = frozenset({F32}), frozenset({BOOL})
_ARITHMETIC = frozenset({F32, I32, I64})
_NUMERIC = _ARITHMETIC | {I8, U8, I16}
_STORABLE = _NUMERIC | _LOGICAL
# The CPU kernels are compiled rank by rank: those that broadcast up to 5, most others up to 8.
_BROADCAST_RANK, _ANY_RANK = 5, 8


def _with_attributes(function: Callable[..., Any], *names: str) -> WriteTensorFlow:
    """A function of the operands and then of these attributes."""
    return lambda out, node: function(*out.operands(node), *(attr(node, name) for name in names))


def _cast(out: TensorFlowWriter, node: ir.Node) -> Any:
    return tf.cast(*out.operands(node), tf_dtype(node.outputs[0]))


def _clip(out: TensorFlowWriter, node: ir.Node) -> Any:
    if const_of(node.inputs[1]) == 0 and const_of(node.inputs[2]) == 6:
        return relu6(out.tensor(required(node)))
    return tf.clip_by_value(*out.operands(node))


def _max(out: TensorFlowWriter, node: ir.Node) -> Any:
    a, b = out.operands(node)
    # With oneDNN, TensorFlow takes `maximum(x, x * slope)` for a leaky ReLU, which it is not for a slope above 1.
    could_be_leaky = a.dtype.is_floating and all(const_of(value) is None for value in node.inputs)
    return -tf.minimum(-a, -b) if could_be_leaky else tf.maximum(a, b)


def _prelu(x: Any, slope: Any) -> Any:
    return tf.where(x < 0, x * slope, x)


def _leaky_relu(x: Any, alpha: float) -> Any:
    # Some kernels take the larger of x and alpha * x.
    return tf.nn.leaky_relu(x, alpha) if 0 <= alpha <= 1 else _prelu(x, alpha)


def _softmax(x: Any, axis: int) -> Any:
    if axis == x.shape.rank - 1:
        return tf.nn.softmax(x)
    powers = tf.exp(x - tf.reduce_max(x, axis, keepdims=True))
    return powers / tf.reduce_sum(powers, axis, keepdims=True)


def _reduction(function: Callable[..., Any]) -> WriteTensorFlow:
    return _with_attributes(lambda x, axes, keepdims: function(x, list(axes), bool(keepdims)), "axes", "keepdims")


def _arg_extreme(function: Callable[..., Any]) -> WriteTensorFlow:
    def write(out: TensorFlowWriter, node: ir.Node) -> Any:
        (x,) = out.operands(node)
        # TensorFlow 2.20 would search the input of a Floor or a ReLU before it, which breaks ties another way.
        return function(tf.ensure_shape(x, x.shape), attr(node, "axis"), tf_dtype(node.outputs[0]))

    return write


def _cumsum(x: Any, axis: Any, exclusive: int, reverse: int) -> Any:
    return tf.cumsum(x, axis, bool(exclusive), bool(reverse))


def _batch_matmul(a: Any, b: Any, flip_a: int, flip_b: int) -> Any:
    return tf.matmul(a, b, transpose_a=bool(flip_a), transpose_b=bool(flip_b))


def _dense(x: Any, weights: Any, bias: Any = None) -> Any:
    product = tf.linalg.matvec(weights, x) if x.shape.rank == 1 else tf.matmul(x, weights, transpose_b=True)
    return product if bias is None else product + bias


def _unsqueeze(x: Any, axes: list[int]) -> Any:
    for axis in sorted(axes):
        x = tf.expand_dims(x, axis)
    return x


def _slice(out: TensorFlowWriter, node: ir.Node) -> Any:
    x, starts, stops, _, steps = out.operands(node)
    last, strides = const_of(node.inputs[2]), const_of(node.inputs[4])
    assert strides is not None
    to_end = [] if last is None else np.flatnonzero(last == np.where(strides > 0, END, -END)).tolist()
    return tf.strided_slice(x, starts, stops, steps, end_mask=sum(1 << axis for axis in to_end))


def _pad(out: TensorFlowWriter, node: ir.Node) -> Any:
    x, pads, fill = out.operands(node)
    pairs = np.arange(2 * x.shape.rank, dtype=np.int32).reshape(2, -1).T
    known = const_of(node.inputs[1])
    amounts = tf.gather(pads, pairs) if known is None else known[pairs]
    if attr(node, "mode") == "reflect":
        return tf.pad(x, amounts, "REFLECT")
    value = const_of(node.inputs[2])
    return (
        tf.pad(x, amounts) if value is not None and not any(value.tobytes()) else tf.pad(x, amounts, "CONSTANT", fill)
    )


def _segments(function: Callable[..., Any]) -> WriteTensorFlow:
    return direct(lambda rows, groups, shape: function(rows, groups, shape[0]))


def _suppress(boxes: Any, scores: Any, limit: Any, overlap: Any) -> Any:
    # TensorFlow suppresses above its threshold, so it gets the next float32 below.
    return tf.image.non_max_suppression(boxes, scores, limit, tf.clip_by_value(overlap * (1 - 2.0**-24), 0, 1), 0.0)


def _random(function: Callable[..., Any]) -> WriteTensorFlow:
    def write(out: TensorFlowWriter, node: ir.Node) -> Any:
        # The kernel seeds itself when both seeds are 0.
        seeds = {"seed": attr(node, "seed"), "seed2": 1} if "seed" in node.attributes else {}
        return function(shape=out.operands(node)[0], dtype=tf.float32, **seeds)

    return write


def _dequantize(out: TensorFlowWriter, node: ir.Node) -> Any:
    rank = len(shape_of(node.inputs[0]))
    scale, zero_point = (np.asarray(const_of(operand(node, index)), F32) for index in (1, 2))
    shape = [-1, *[1] * (rank - 1 - attr(node, "axis") % rank)] if scale.size > 1 else []
    levels = tf.cast(out.operands(node)[0], tf.float32)
    return (levels - zero_point.reshape(shape if zero_point.size > 1 else [])) * scale.reshape(shape)


def _if(out: TensorFlowWriter, node: ir.Node) -> Any:
    then, otherwise = attr(node, "then_branch"), attr(node, "else_branch")
    return tf.cond(*out.operands(node), lambda: out.write(then), lambda: out.write(otherwise))


def _while(out: TensorFlowWriter, node: ir.Node) -> Any:
    body = attr(node, "body")
    shapes = [tf.TensorShape(static_shape(value)) for value in body.inputs]
    return tf.while_loop(lambda *state: state[0], lambda *state: out.write(body, state), out.operands(node), shapes)


def _each(dtypes: frozenset[Any], rank: int, **functions: Callable[..., Any]) -> dict[str, TensorFlowKernel]:
    return {op_type: TensorFlowKernel(direct(function), dtypes, rank) for op_type, function in functions.items()}


KERNELS: dict[str, TensorFlowKernel] = {
    **_each(_FLOAT, _ANY_RANK, Ceil=tf.math.ceil, Cos=tf.cos, Elu=tf.nn.elu, Erf=tf.math.erf, Exp=tf.exp),
    **_each(_FLOAT, _ANY_RANK, Floor=tf.floor, Log=tf.math.log, Relu=tf.nn.relu, Round=tf.round, Sin=tf.sin),
    **_each(_FLOAT, _ANY_RANK, Sigmoid=tf.sigmoid, Sqrt=tf.sqrt, Tanh=tf.tanh),
    **_each(_FLOAT, _ANY_RANK, HardSwish=lambda x: x * relu6(x + 3) * (1 / 6)),
    **_each(_FLOAT, _ANY_RANK, RoundToBfloat=lambda x: tf.cast(tf.cast(x, tf.bfloat16), tf.float32)),
    **_each(_FLOAT, _ANY_RANK, RoundToHalf=lambda x: tf.cast(tf.cast(x, tf.float16), tf.float32)),
    **_each(_FLOAT, _BROADCAST_RANK, Atan2=tf.atan2, Dense=_dense, Pow=tf.pow, PRelu=_prelu),
    **_each(_FLOAT, _BROADCAST_RANK, FloorDiv=tf.math.floordiv),
    **_each(_ARITHMETIC, _ANY_RANK, Abs=tf.abs, Neg=tf.negative, Sign=tf.sign),
    **_each(_ARITHMETIC, _BROADCAST_RANK, Add=tf.add, Sub=tf.subtract, Mul=tf.multiply, Mod=tf.math.floormod),
    **_each(_ARITHMETIC, _BROADCAST_RANK, Div=lambda a, b: a / b if a.dtype.is_floating else tf.truncatediv(a, b)),
    **_each(_ARITHMETIC, _BROADCAST_RANK, Greater=tf.greater, GreaterOrEqual=tf.greater_equal),
    **_each(_ARITHMETIC, _BROADCAST_RANK, Less=tf.less, LessOrEqual=tf.less_equal, Min=tf.minimum),
    **_each(_ARITHMETIC | _LOGICAL, _BROADCAST_RANK, Equal=tf.equal),
    **_each(_ARITHMETIC - _FLOAT, _BROADCAST_RANK, BitwiseXor=tf.bitwise.bitwise_xor),
    **_each(_LOGICAL, _BROADCAST_RANK, And=tf.logical_and, Or=tf.logical_or, Argwhere=tf.where),
    **_each(_LOGICAL, _ANY_RANK, Not=tf.logical_not),
    **_each(_STORABLE, _BROADCAST_RANK, Expand=tf.broadcast_to, Where=tf.where),
    **_each(_STORABLE, _ANY_RANK, Identity=tf.identity, Tile=tf.tile),
    **_each(_STORABLE | {U16, U32}, _ANY_RANK, Reshape=tf.reshape),
    "ArgMax": TensorFlowKernel(_arg_extreme(tf.argmax), _ARITHMETIC, 7),
    "ArgMin": TensorFlowKernel(_arg_extreme(tf.argmin), _ARITHMETIC, 7),
    "AveragePool": TensorFlowKernel(spatial.average_pool, _FLOAT, 4),
    "BatchMatMul": TensorFlowKernel(_with_attributes(_batch_matmul, "transA", "transB"), _FLOAT, _BROADCAST_RANK),
    "Cast": TensorFlowKernel(_cast, _STORABLE, _ANY_RANK),
    "Clip": TensorFlowKernel(_clip, _FLOAT, _ANY_RANK),
    "Concat": TensorFlowKernel(
        lambda out, node: tf.concat(out.operands(node), attr(node, "axis")), _STORABLE, _ANY_RANK
    ),
    "Conv": TensorFlowKernel(spatial.conv, _FLOAT, 5),
    "ConvTranspose": TensorFlowKernel(spatial.conv_transpose, _FLOAT, 5),
    "CumSum": TensorFlowKernel(_with_attributes(_cumsum, "exclusive", "reverse"), _ARITHMETIC, _ANY_RANK),
    "DepthToSpace": TensorFlowKernel(_with_attributes(tf.nn.depth_to_space, "blocksize"), _ARITHMETIC, 4),
    "DequantizeLinear": TensorFlowKernel(_dequantize, frozenset({I8}), _BROADCAST_RANK),
    "Dim": TensorFlowKernel(
        _with_attributes(lambda x, axis: tf.shape(x)[axis : axis + 1], "axis"), _STORABLE, _ANY_RANK
    ),
    "Gather": TensorFlowKernel(
        _with_attributes(lambda x, i, axis: tf.gather(x, i, axis=axis), "axis"), _STORABLE, _ANY_RANK
    ),
    "Gelu": TensorFlowKernel(
        _with_attributes(lambda x, form: tf.nn.gelu(x, form == "tanh"), "approximate"), _FLOAT, _ANY_RANK
    ),
    "If": TensorFlowKernel(_if, _STORABLE, _ANY_RANK),
    "InterfaceCast": TensorFlowKernel(_cast, _FLOAT, _ANY_RANK),
    "LeakyRelu": TensorFlowKernel(_with_attributes(_leaky_relu, "alpha"), _FLOAT, _BROADCAST_RANK),
    "Max": TensorFlowKernel(_max, _ARITHMETIC, _BROADCAST_RANK),
    "MaxPool": TensorFlowKernel(spatial.max_pool, _FLOAT, 4),
    "Pad": TensorFlowKernel(_pad, _NUMERIC, 5),
    "RandomNormal": TensorFlowKernel(_random(tf.raw_ops.RandomStandardNormal), _FLOAT, _ANY_RANK),
    "RandomUniform": TensorFlowKernel(_random(tf.raw_ops.RandomUniform), _FLOAT, _ANY_RANK),
    "Range": TensorFlowKernel(direct(tf.range), frozenset({I32}), 1),
    "ReduceMax": TensorFlowKernel(_reduction(tf.reduce_max), _ARITHMETIC, _ANY_RANK),
    "ReduceMean": TensorFlowKernel(_reduction(tf.reduce_mean), _FLOAT, _ANY_RANK),
    "ReduceMin": TensorFlowKernel(_reduction(tf.reduce_min), _ARITHMETIC, _ANY_RANK),
    "ReduceProd": TensorFlowKernel(_reduction(tf.reduce_prod), _ARITHMETIC, _ANY_RANK),
    "ReduceSum": TensorFlowKernel(_reduction(tf.reduce_sum), _ARITHMETIC, _ANY_RANK),
    "Resize": TensorFlowKernel(spatial.resize, _FLOAT, 4),
    "SegmentMax": TensorFlowKernel(_segments(tf.math.unsorted_segment_max), _ARITHMETIC, _ANY_RANK),
    "SegmentMin": TensorFlowKernel(_segments(tf.math.unsorted_segment_min), _ARITHMETIC, _ANY_RANK),
    "SegmentProd": TensorFlowKernel(_segments(tf.math.unsorted_segment_prod), _ARITHMETIC, _ANY_RANK),
    "SegmentSum": TensorFlowKernel(_segments(tf.math.unsorted_segment_sum), _ARITHMETIC, _ANY_RANK),
    "Slice": TensorFlowKernel(_slice, _STORABLE, _ANY_RANK),
    "Softmax": TensorFlowKernel(_with_attributes(_softmax, "axis"), _FLOAT, _BROADCAST_RANK),
    "SpaceToDepth": TensorFlowKernel(_with_attributes(tf.nn.space_to_depth, "blocksize"), _ARITHMETIC, 4),
    "Split": TensorFlowKernel(_with_attributes(tf.split, "split", "axis"), _STORABLE, _ANY_RANK),
    "Squeeze": TensorFlowKernel(_with_attributes(tf.squeeze, "axes"), _STORABLE, _ANY_RANK),
    "SuppressOverlaps": TensorFlowKernel(direct(_suppress), _FLOAT, 2),
    "TopK": TensorFlowKernel(direct(tf.math.top_k), _ARITHMETIC, _ANY_RANK),
    "Transpose": TensorFlowKernel(_with_attributes(tf.transpose, "perm"), _STORABLE, _ANY_RANK),
    "Unsqueeze": TensorFlowKernel(_with_attributes(_unsqueeze, "axes"), _STORABLE, _ANY_RANK),
    "UpdateSlice": TensorFlowKernel(
        direct(lambda x, row, at: tf.tensor_scatter_nd_update(x, at[None, :1], row)), _ARITHMETIC, 2
    ),
    "While": TensorFlowKernel(_while, _STORABLE, _ANY_RANK),
}
