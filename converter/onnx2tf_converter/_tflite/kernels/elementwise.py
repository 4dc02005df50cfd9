"""Elementwise kernels. The rank of a binary one is its limit where the operands broadcast, on tflite-runtime 2.14."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NoReturn

import onnx_ir as ir

from onnx2tf_converter._core import F32, I8, I16, I32, I64, DType
from onnx2tf_converter._graph import attr, const_of, required
from onnx2tf_converter._tflite.integer_rules import KEEPS_SCALE, RESCALES, IntegerRule, Scaling
from onnx2tf_converter._tflite.kernels.common import (
    ANY_RANK,
    ARITHMETIC,
    FLOAT,
    LOGICAL,
    STORABLE,
    Write,
    activation,
    direct,
)
from onnx2tf_converter._tflite.quantization import Quantization
from onnx2tf_converter._tflite.writer import Kernel, SubgraphWriter, options, tensor_type

_CLAMPS: dict[tuple[float, float], str] = {(0, math.inf): "RELU", (0, 6): "RELU6", (-1, 1): "RELU_N1_TO_1"}


def _arithmetic(name: str, kind: str) -> Write:
    def write(out: SubgraphWriter, node: ir.Node) -> None:
        chosen = options(kind, fusedActivationFunction=activation(node))
        if name in ("ADD", "SUB") and node.outputs[0].dtype == ir.DataType.INT16:
            # The default is an older kernel, for scales that are powers of two.
            chosen[1].potScaleInt16 = False
        out.op(name, node.inputs, node.outputs, chosen)

    return write


def _convert(out: SubgraphWriter, value: ir.Value, result: ir.Value) -> ir.Value:
    chosen = options("Cast", inDataType=tensor_type(value.dtype), outDataType=tensor_type(result.dtype))
    return out.op("CAST", [value], [result], chosen)


def _cast(out: SubgraphWriter, node: ir.Node) -> None:
    _convert(out, required(node), node.outputs[0])


def _round_to(dtype: ir.DataType) -> Write:
    def write(out: SubgraphWriter, node: ir.Node) -> None:
        _convert(out, _convert(out, required(node), out.temp(node.outputs[0], dtype)), node.outputs[0])

    return write


def _clip(out: SubgraphWriter, node: ir.Node) -> None:
    _, low, high = node.inputs
    bounds = float(const_of(low)), float(const_of(high))  # type: ignore[arg-type]
    if bounds in _CLAMPS and _CLAMPS[bounds] not in out.model.target.avoid:
        out.op(_CLAMPS[bounds], node.inputs[:1], node.outputs)
        return
    x = _apart_from_window(out, required(node), _excludes_zero(low, 1) or _excludes_zero(high, -1))
    # XNNPACK gives zeros for a chain of clamps in which one has no finite bound.
    if bounds[1] == math.inf:
        out.op("MAXIMUM", [x, low], node.outputs)
    elif bounds[0] == -math.inf:
        out.op("MINIMUM", [x, high], node.outputs)
    else:
        out.op("MINIMUM", [out.op("MAXIMUM", [x, low], [out.temp(node.outputs[0])]), high], node.outputs)


def _extreme(name: str, sign: int) -> Write:
    def write(out: SubgraphWriter, node: ir.Node) -> None:
        a, b = required(node, 0), required(node, 1)
        operands = [_apart_from_window(out, x, _excludes_zero(bound, sign)) for x, bound in ((a, b), (b, a))]
        out.op(name, operands, node.outputs)

    return write


def _excludes_zero(bound: ir.Value | None, sign: int) -> bool:
    array = const_of(bound)
    return array is not None and array.size == 1 and array.dtype == F32 and array.item() * sign > 0


def _apart_from_window(out: SubgraphWriter, x: ir.Value, needed: bool) -> ir.Value:
    """On LiteRT 2.1.2, XNNPACK fuses a clamp into a convolution or a pool, and then fails if the range excludes 0."""
    return out.duplicate(x) if needed and x.producer() is not None else x


def _gelu(out: SubgraphWriter, node: ir.Node) -> None:
    out.op("GELU", node.inputs, node.outputs, options("Gelu", approximate=attr(node, "approximate") == "tanh"))


def _leaky_relu(out: SubgraphWriter, node: ir.Node) -> None:
    out.op("LEAKY_RELU", node.inputs, node.outputs, options("LeakyRelu", alpha=attr(node, "alpha")))


def _expanded(out: SubgraphWriter, node: ir.Node) -> NoReturn:
    raise AssertionError(f"{node.op_type} has no builtin, and is expanded before a file is written")


_FLOAT_UNARY = {
    "Ceil": "CEIL",
    "Cos": "COS",
    "Elu": "ELU",
    "Exp": "EXP",
    "Floor": "FLOOR",
    "HardSwish": "HARD_SWISH",
    "Log": "LOG",
    "Relu": "RELU",
    "Round": "ROUND",
    "Sigmoid": "LOGISTIC",
    "Sin": "SIN",
    "Sqrt": "SQRT",
    "Tanh": "TANH",
}
_ORDERINGS = {"Greater": "GREATER", "GreaterOrEqual": "GREATER_EQUAL", "Less": "LESS", "LessOrEqual": "LESS_EQUAL"}

_ADDS = IntegerRule(Scaling.RESCALED, (0, 1))
_CLAMPS_TO_SCALE = IntegerRule(Scaling.SHARED)
# The kernels bring each operand to multiples of 1/256, by its scale taken as a fraction.
_COMPARES = IntegerRule(Scaling.NONE, (0, 1), int16=False, steps={I8: (1 / 256, 0.99)})
_LOOKS_UP = IntegerRule(Scaling.RESCALED, int16=False)
_SELECTS = IntegerRule(Scaling.SHARED, (0, 1))


def _squashing(results: Mapping[DType, Quantization]) -> IntegerRule:
    """The int16 kernels multiply their input by 12,288 times its scale, in 32 bits."""
    return IntegerRule(Scaling.FIXED, fixed=results, steps={I16: (0, 5)})


_INTEGER_UNARY = {
    "Elu": _LOOKS_UP,
    # The int16 kernel interpolates in a table of 513 entries, which is within 0.1% over a range of up to 46.
    "Exp": IntegerRule(Scaling.RESCALED, steps={I16: (0, 7e-4)}),
    "Relu": _CLAMPS_TO_SCALE,
    "Sigmoid": _squashing({I8: Quantization(I8, 1 / 256, -128), I16: Quantization(I16, 2**-15)}),
    "Tanh": _squashing({I8: Quantization(I8, 1 / 128), I16: Quantization(I16, 2**-15)}),
}

KERNELS = {
    **{
        op_type: Kernel(direct(name), FLOAT, ANY_RANK, _INTEGER_UNARY.get(op_type))
        for op_type, name in _FLOAT_UNARY.items()
    },
    **{op_type: Kernel(direct(name), ARITHMETIC, 4, _COMPARES) for op_type, name in _ORDERINGS.items()},
    "Abs": Kernel(direct("ABS"), FLOAT, ANY_RANK, RESCALES),
    "Add": Kernel(_arithmetic("ADD", "Add"), ARITHMETIC, 6, _ADDS),
    "And": Kernel(direct("LOGICAL_AND"), LOGICAL, 4),
    # The kernel does not broadcast, so its lowerings give it equal shapes.
    "Atan2": Kernel(direct("ATAN2"), FLOAT, ANY_RANK),
    "BitwiseXor": Kernel(direct("BITWISE_XOR"), frozenset({I32}), 4),
    "Cast": Kernel(_cast, STORABLE, ANY_RANK),
    "Clip": Kernel(_clip, FLOAT, 5, _CLAMPS_TO_SCALE),
    "Div": Kernel(_arithmetic("DIV", "Div"), frozenset({F32, I32}), 5),
    "Equal": Kernel(direct("EQUAL"), ARITHMETIC | LOGICAL, 4),
    "Erf": Kernel(_expanded, FLOAT, ANY_RANK),
    "FloorDiv": Kernel(direct("FLOOR_DIV"), FLOAT, 4),
    "Gelu": Kernel(_gelu, FLOAT, ANY_RANK, _LOOKS_UP),
    "Identity": Kernel(lambda out, node: out.copy(required(node), node.outputs[0]), STORABLE, ANY_RANK, KEEPS_SCALE),
    "InterfaceCast": Kernel(_cast, FLOAT, ANY_RANK),
    "LeakyRelu": Kernel(_leaky_relu, FLOAT, ANY_RANK, RESCALES),
    "Max": Kernel(_extreme("MAXIMUM", 1), ARITHMETIC, 5, _SELECTS),
    "Min": Kernel(_extreme("MINIMUM", -1), ARITHMETIC, 5, _SELECTS),
    "Mod": Kernel(direct("FLOOR_MOD"), ARITHMETIC, 4),
    "Mul": Kernel(_arithmetic("MUL", "Mul"), ARITHMETIC, 4, IntegerRule(Scaling.PRODUCT, (0, 1))),
    "Neg": Kernel(direct("NEG"), frozenset({F32, I32, I64}), ANY_RANK),
    "Not": Kernel(direct("LOGICAL_NOT"), LOGICAL, ANY_RANK),
    "Or": Kernel(direct("LOGICAL_OR"), LOGICAL, 4),
    "PRelu": Kernel(direct("PRELU"), FLOAT, 4, IntegerRule(Scaling.RESCALED, (0, 1), int16=False)),
    "Pow": Kernel(direct("POW"), FLOAT, 4),
    "RoundToBfloat": Kernel(_round_to(ir.DataType.BFLOAT16), FLOAT, ANY_RANK),
    "RoundToHalf": Kernel(_round_to(ir.DataType.FLOAT16), FLOAT, ANY_RANK),
    "Sign": Kernel(direct("SIGN"), FLOAT, ANY_RANK),
    "Sub": Kernel(_arithmetic("SUB", "Sub"), ARITHMETIC, 5, _ADDS),
    "Where": Kernel(direct("SELECT_V2"), STORABLE, 5, IntegerRule(Scaling.SHARED, (1, 2))),
}
