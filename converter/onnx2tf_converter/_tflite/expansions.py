"""Core operators in terms of others: those whose builtin is missing, slow, or to be avoided."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import onnx_ir as ir

from onnx2tf_converter import _core as c
from onnx2tf_converter import _graph
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._errors import ConversionError
from onnx2tf_converter._tflite import volumes

# erf(x) = tanh(x * P(x**2)): a minimax fit on [0, 4], within 3e-7 of the value in float32. Past 4.5 both are 1.
_ERF_POLYNOMIAL = (1.41852081e-7, -5.6684725e-6, 8.76373038e-5, -6.19784582e-4, -1.9183091e-4, 0.102769056, 1.12837927)
_HUGE, _SATURATED, _STEPS_FROM_A_FILL = 1e20, 128, 6
_PASSING_A_FILL_ON = ("Add", "Sub", "Mul", "Div", "Where", "Pad", "Concat", "Expand", "Reshape", "Transpose")


def _erf(x: Tensor) -> Tensor:
    x = c.clip(x, -4.5, 4.5)
    square = x * x
    total = square * _ERF_POLYNOMIAL[0] + _ERF_POLYNOMIAL[1]
    for coefficient in _ERF_POLYNOMIAL[2:]:
        total = total * square + coefficient
    return c.tanh(x * total)


def _gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    if approximate == "tanh":
        step = c.tanh(x * (x * x * 0.044715 + 1) * math.sqrt(2 / math.pi))
    else:
        step = _erf(x * math.sqrt(0.5))
    return x * (step * 0.5 + 0.5)


def leaky(x: Tensor, alpha: c.Operand) -> Tensor:
    return c.maximum(x, 0) + c.minimum(x, 0) * alpha


def _power(base: Tensor, exponent: Tensor) -> Tensor:
    known = exponent.const
    if known is None or known.size != 1:
        raise ConversionError("only a power with one constant exponent can do without POW", hint="Allow POW.")
    base, count = c.expand(base, known.shape), known.item()
    if not count.is_integer():
        return c.exp(c.log(base) * count)
    result, square = c.full(base.shape, 1) if count == 0 else None, base
    for bit in reversed(f"{int(abs(count)):b}"):
        if bit == "1":
            result = square if result is None else result * square
        square = square * square
    assert result is not None
    return result if count >= 0 else 1 / result


# By core operator: the builtin that it would be, and the expansion.
_EXPANSIONS: dict[str, tuple[str | None, Callable[..., Tensor]]] = {
    "Abs": ("ABS", lambda x: c.maximum(x, x * -1)),
    "Elu": ("ELU", lambda x: c.maximum(x, 0) + (c.exp(c.minimum(x, 0)) - 1)),
    "Erf": (None, _erf),
    "Gelu": ("GELU", _gelu),
    "HardSwish": ("HARD_SWISH", lambda x: x * c.clip(x + 3, 0, 6) * (1 / 6)),
    "LeakyRelu": ("LEAKY_RELU", leaky),
    "Neg": ("NEG", lambda x: x * -1),
    "PRelu": ("PRELU", leaky),
    "Pow": ("POW", _power),
    "Relu": ("RELU", lambda x: c.maximum(x, 0)),
    "Sigmoid": ("LOGISTIC", lambda x: 1 / (c.exp(x * -1) + 1)),
    "Sign": ("SIGN", lambda x: c.where(x > 0, 1, c.where(x < 0, -1, x))),
}


def _holds_a_huge_fill(value: ir.Value | None, steps: int = _STEPS_FROM_A_FILL) -> bool:
    if (array := _graph.const_of(value)) is not None:
        return array.dtype.kind == "f" and bool(((abs(array) > _HUGE) & (abs(array) < math.inf)).any())
    node = value.producer() if value is not None and steps else None
    passes_it_on = node is not None and node.op_type in _PASSING_A_FILL_ON
    return node is not None and passes_it_on and any(_holds_a_huge_fill(each, steps - 1) for each in node.inputs)


def _clamped_sigmoid(x: Tensor) -> Tensor:
    """XNNPACK's gives NaN for some arguments past 1e22, among them a mask's fill of -1e30."""
    return c.sigmoid(c.clip(x, -_SATURATED, _SATURATED))


def _is_one_zero(value: ir.Value | None) -> bool:
    array = _graph.const_of(value)
    return array is not None and array.dtype.kind == "f" and array.size == 1 and not array.any()


def _zeros_computed_from(x: Tensor, zero: Tensor) -> Tensor:
    """XNNPACK folds a product with one stored 0 into a number, and a Max or Min after it then loses its shape."""
    finite = c.clip(c.expand(x, zero.shape), -1, 1)
    return finite - finite


def _times_zero(a: Tensor, b: Tensor) -> Tensor:
    x, zero = (a, b) if a.const is None else (b, a)
    return _zeros_computed_from(x, zero) * x


def _expansion_of(node: ir.Node, target: c.Target) -> Callable[..., Tensor] | None:
    if node.op_type in ("Conv", "ConvTranspose") and volumes.suits_images(node):
        return volumes.volume_conv if node.op_type == "Conv" else volumes.volume_conv_transpose
    if node.op_type == "Mul" and any(map(_is_one_zero, node.inputs)):
        return _times_zero
    if node.op_type == "Div" and _is_one_zero(node.inputs[0]):
        return lambda zero, x: _zeros_computed_from(x, zero) / x
    builtin, expansion = _EXPANSIONS.get(node.op_type, (None, None))
    if builtin is None or builtin in target.avoid:
        return expansion
    return _clamped_sigmoid if node.op_type == "Sigmoid" and _holds_a_huge_fill(node.inputs[0]) else None


def expand_operators(graph: ir.Graph, builder: c.Builder) -> None:
    rewrite_nodes(graph, builder, lambda node: _expansion_of(node, builder.target))


def rewrite_nodes(
    graph: ir.Graph, builder: c.Builder, expansion_of: Callable[[ir.Node], Callable[..., Tensor] | None]
) -> None:
    """An expansion takes the node's operands, and its attributes by name."""
    for inner in list(_graph.all_graphs(graph)):
        for node in inner:
            if (expansion := expansion_of(node)) is not None:
                attributes = _graph.attribute_values(node)
                try:
                    builder.rewrite(node, functools.partial(expansion, **attributes))
                except ConversionError as error:
                    raise error._at(node.name, node.doc_string) from None
