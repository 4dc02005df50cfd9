"""Operator classes, as data. An operator that is not listed, or whose class returns None, is a barrier."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._graph import Dialect, attr, const_of, int_list, operand, set_attr, shape_of, sizes
from onnx2tf_converter._layout import products, regrouping
from onnx2tf_converter._layout.law import RESHAPE, TRANSPOSE, Law, Order, ending_with
from onnx2tf_converter._layout.operands import align_operands, broadcast_labels, rank_of
from onnx2tf_converter._limits import MAX_LAYOUT_RANK

# A class gets a node whose first input and whose outputs have known ranks.
_Class = Callable[[ir.Node, Dialect], Law | None]


def _broadcasting(node: ir.Node, dialect: Dialect) -> Law | None:
    rank = rank_of(node.outputs[0])
    if "broadcast" in node.attributes or (node.op_type == "PRelu" and dialect.opset < 7):
        return None
    if any(value is not None and value.shape is None for value in node.inputs):
        return None
    labels = [broadcast_labels(value, range(rank)) for value in node.inputs]
    return Law(rank, labels, [range(rank)], lambda order: align_operands(node, labels, order, dialect))


def _unary(node: ir.Node, dialect: Dialect) -> Law:
    return _same_axes(node, None)


def _same_axes(
    node: ir.Node, rewrite: Callable[[Order], None] | None, operands: int = 1, **rules: Callable[[Order], object]
) -> Law:
    """The law of a node whose first `operands` inputs and whose outputs all have the same axes."""
    axes = range(rank_of(node.inputs[0]))
    return Law(len(axes), [axes] * operands, [axes] * len(node.outputs), rewrite, **rules)  # type: ignore[arg-type]


def _axis_mover(node: ir.Node, default: int) -> Callable[[Order], None]:
    axis = attr(node, "axis", default)
    return lambda order: set_attr(node, "axis", order.index(axis % len(order)))


def _along_axis(default: int, *, operands: int | None = 1) -> _Class:
    return lambda node, _: _same_axes(node, _axis_mover(node, default), operands or len(node.inputs))


def _softmax(node: ir.Node, dialect: Dialect) -> Law | None:
    shape = shape_of(node.inputs[0])
    axis = attr(node, "axis", -1 if dialect.has(13) else 1) % len(shape)
    if not dialect.has(13):
        # These opsets take all the axes from `axis` on as one. Hardmax breaks ties by their order.
        if node.op_type == "Hardmax" and axis < len(shape) - 1:
            return None
        return _same_axes(node, None, repair=ending_with(range(axis, len(shape))))
    if not dialect.core:
        return _same_axes(node, _axis_mover(node, -1))
    # The kernel works on the last axis. Elsewhere it takes five operators, which still beats a transpose.
    return _same_axes(node, _axis_mover(node, -1), penalty=lambda order: (order[-1] != axis) * TRANSPOSE * 3 // 4)


def _last_axis(node: ir.Node, dialect: Dialect) -> Law:
    return _same_axes(node, None, repair=ending_with([rank_of(node.inputs[0]) - 1]))


def _top_k(node: ir.Node, dialect: Dialect) -> Law:
    return _last_axis(node, dialect) if dialect.core else _same_axes(node, _axis_mover(node, -1))


def _layer_norm(node: ir.Node, dialect: Dialect) -> Law | None:
    rank = rank_of(node.inputs[0])
    axis = attr(node, "axis", -1) % rank
    if any(value is not None and (value.shape is None or rank_of(value) > rank - axis) for value in node.inputs[1:]):
        return None
    labels = [min(label, axis) for label in range(rank)]
    return Law(axis + 1, [labels], [labels] * len(node.outputs), repair=ending_with([axis]))


def _quantization(node: ir.Node, dialect: Dialect) -> Law | None:
    scale = sizes(_graph.required(node, 1))
    if scale is None or attr(node, "block_size", 0):
        return None
    return _same_axes(node, None if scale in ((), (1,)) else _axis_mover(node, 1))


def _listed_axes(node: ir.Node, name: str, index: int) -> Law | None:
    """For a parameter that lists the axes that the node works on."""
    axes = int_list(node, name, index)
    if not axes:
        return None
    return _same_axes(node, lambda order: _move_axes(node, name, index, axes, order))


def _move_axes(node: ir.Node, name: str, index: int, axes: Sequence[int], order: Order) -> None:
    _graph.set_int_list(node, name, index, [order.index(axis % len(order)) for axis in axes])


def _per_axis(node: ir.Node, parameters: dict[int, str], repeats: int = 1) -> Law:
    """For parameters that have an entry for each axis, or `repeats` such runs."""

    def rewrite(order: Order) -> None:
        positions = [run * len(order) + axis for run in range(repeats) for axis in order]
        for index, name in parameters.items():
            if name in node.attributes:
                set_attr(node, name, _graph.permuted(attr(node, name), positions))
            elif (vector := operand(node, index)) is not None:
                node.replace_input_with(index, _graph.insert_take(node, vector, positions))

    return _same_axes(node, rewrite)


def _slice(node: ir.Node, dialect: Dialect) -> Law | None:
    if int_list(node, "axes", 3) != []:
        return _listed_axes(node, "axes", 3)
    starts = (len(attr(node, "starts")),) if "starts" in node.attributes else sizes(_graph.required(node, 1))
    if starts == (rank_of(node.inputs[0]),):
        return _per_axis(node, {1: "starts", 2: "ends", 4: "steps"})
    if not starts or not isinstance(count := starts[0], int):
        return None

    def add_axes(order: Order) -> None:
        axes = [order.index(axis) for axis in range(count)]
        if "starts" in node.attributes:
            set_attr(node, "axes", axes)
        else:
            dtype = _graph.required(node, 1).dtype or ir.DataType.INT64
            _graph.set_operand(node, 3, _graph.constant(np.array(axes, dtype.numpy())))

    return _same_axes(node, add_axes)


def _pad(node: ir.Node, dialect: Dialect) -> Law | None:
    if "paddings" in node.attributes:
        return None
    return _per_axis(node, {1: "pads"}, 2) if operand(node, 3) is None else _listed_axes(node, "axes", 3)


def _expand(node: ir.Node, dialect: Dialect) -> Law | None:
    rank = rank_of(node.outputs[0])
    labels = [broadcast_labels(node.inputs[0], range(rank))]
    target = const_of(node.inputs[1])
    if target is None and sizes(_graph.required(node, 1)) != (rank,):
        return None

    def rewrite(order: Order) -> None:
        full = _graph.required(node, 1)
        if target is not None:
            full = _graph.constant(np.concatenate([np.ones(rank - target.size, target.dtype), target]))
        node.replace_input_with(1, _graph.insert_take(node, full, order))
        align_operands(node, labels, order, dialect)

    return Law(rank, labels, [range(rank)], rewrite)


def _reduction(node: ir.Node, dialect: Dialect) -> Law | None:
    rank = rank_of(node.inputs[0])
    is_arg = node.op_type.startswith("Arg")
    axes = [attr(node, "axis", 0)] if is_arg else int_list(node, "axes", 1)
    if axes is None:
        return None
    reduced = {axis % rank for axis in axes} if axes or attr(node, "noop_with_empty_axes") else range(rank)
    kept = [axis for axis in range(rank) if attr(node, "keepdims", 1) or axis not in reduced]
    if is_arg:
        return Law(rank, [range(rank)], [kept], _axis_mover(node, 0))
    return Law(rank, [range(rank)], [kept], (lambda order: _move_axes(node, "axes", 1, axes, order)) if axes else None)


def _gather(node: ir.Node, dialect: Dialect) -> Law:
    rank = rank_of(node.inputs[0])
    axis = attr(node, "axis", 0) % rank
    result = [*range(axis), *[axis] * (rank_of(node.outputs[0]) - rank + 1), *range(axis + 1, rank)]
    # The kernel copies the block behind each index, so it is slow with nothing behind the axis.
    slower = dialect.core and axis < rank - 1
    return Law(
        rank,
        [range(rank)],
        [result],
        _axis_mover(node, 0),
        penalty=lambda order: (slower and order[-1] == axis) * TRANSPOSE // 2,
    )


def _dim(node: ir.Node, dialect: Dialect) -> Law:
    rank = rank_of(node.inputs[0])
    return Law(rank, [range(rank)], [None], _axis_mover(node, 0))


def _shape(node: ir.Node, dialect: Dialect) -> Law:
    rank = rank_of(node.inputs[0])
    wanted = range(rank)[attr(node, "start", 0) : attr(node, "end")]

    def gather_from_shape(order: Order) -> None:
        whole = _graph.insert(node, "Shape", node.inputs, [rank], ir.DataType.INT64)
        node.op_type = "Gather"
        node.attributes.clear()
        node.replace_input_with(0, whole)
        _graph.set_operand(node, 1, _graph.constant(np.array([order.index(axis) for axis in wanted], np.int64)))

    unmoved = tuple(range(rank))
    return Law(rank, [range(rank)], [None], gather_from_shape, penalty=lambda order: (order != unmoved) * RESHAPE)


def _size(node: ir.Node, dialect: Dialect) -> Law:
    rank = rank_of(node.inputs[0])
    return Law(rank, [range(rank)], [None])


def _each(names: str, law: _Class) -> dict[str, _Class]:
    return dict.fromkeys(names.split(), law)


UNARY = [
    "Abs",
    "Acos",
    "Acosh",
    "Asin",
    "Asinh",
    "Atan",
    "Atanh",
    "BitwiseNot",
    "Cast",
    "CastLike",
    "Ceil",
    "Celu",
    "Clip",
    "Cos",
    "Cosh",
    "Elu",
    "Erf",
    "Exp",
    "Expm1",
    "FakeQuantize",
    "Floor",
    "Gelu",
    "HardSigmoid",
    "HardSwish",
    "Identity",
    "IsInf",
    "IsNaN",
    "LeakyRelu",
    "Log",
    "Log1p",
    "Mish",
    "Neg",
    "Not",
    "Reciprocal",
    "Relu",
    "Round",
    "RoundToBfloat",
    "RoundToHalf",
    "Selu",
    "Shrink",
    "Sigmoid",
    "Sign",
    "Sin",
    "Sinh",
    "Softplus",
    "Softsign",
    "Sqrt",
    "Swish",
    "Tan",
    "Tanh",
    "ThresholdedRelu",
]
BROADCASTING = [
    "Add",
    "And",
    "Atan2",
    "BitShift",
    "BitwiseAnd",
    "BitwiseOr",
    "BitwiseXor",
    "Div",
    "Equal",
    "Greater",
    "GreaterOrEqual",
    "Less",
    "LessOrEqual",
    "Max",
    "Mean",
    "Min",
    "FloorDiv",
    "Mod",
    "Mul",
    "Or",
    "Pow",
    "PRelu",
    "Sub",
    "Sum",
    "Where",
    "Xor",
]

CLASSES: dict[str, _Class] = {
    **dict.fromkeys(UNARY, _unary),
    **dict.fromkeys(BROADCASTING, _broadcasting),
    **_each(
        "ArgMax ArgMin ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
        "ReduceSum ReduceSumSquare",
        _reduction,
    ),
    **_each("Hardmax LogSoftmax Softmax", _softmax),
    **_each("DequantizeLinear QuantizeLinear", _quantization),
    **_each("Flatten Reshape", regrouping.reshape),
    **_each("Squeeze Unsqueeze", regrouping.unit_axes),
    **_each("BatchMatMul Gemm", products.with_flags),
    "Concat": _along_axis(1, operands=None),
    "CumSum": lambda node, _: _listed_axes(node, "axis", 1),
    "Dense": _last_axis,
    "Dim": _dim,
    "Expand": _expand,
    "Gather": _gather,
    "GatherElements": _along_axis(0, operands=2),
    "LayerNormalization": _layer_norm,
    "LpNormalization": _along_axis(-1),
    "MatMul": products.matmul,
    "Pad": _pad,
    "ScatterElements": _along_axis(0, operands=3),
    "Shape": _shape,
    "Size": _size,
    "Slice": _slice,
    "Split": _along_axis(0),
    "Tile": lambda node, dialect: _per_axis(node, {1: "repeats"}) if dialect.opset >= 6 else None,
    "TopK": _top_k,
}


def law_of(node: ir.Node, dialect: Dialect) -> Law | None:
    describe = None if node.domain else CLASSES.get(node.op_type)
    if describe is None:
        return None
    tensors = (_graph.required(node), *node.outputs)
    if any(value.shape is None for value in tensors):
        return None
    highest = max(map(rank_of, tensors))
    if highest < 2 or (dialect.core and highest > MAX_LAYOUT_RANK):
        return None
    return describe(node, dialect)
