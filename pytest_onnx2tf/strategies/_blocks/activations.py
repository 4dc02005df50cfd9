"""Activations, written out as exporters do for opsets that lack them, or as people do by hand."""

from __future__ import annotations

import math

from pytest_onnx2tf.strategies._blocks.entry import Block
from pytest_onnx2tf.strategies._blocks.writer import Writer
from pytest_onnx2tf.strategies._operators import binary, unary
from pytest_onnx2tf.strategies._tensor import DrawnTensor, is_static, require


def _half_gated(b: Writer, x: DrawnTensor, curve: DrawnTensor) -> DrawnTensor:
    """0.5 * x * (1 + curve), in each order of multiplying."""
    gate = b.add(curve, 1.0)
    order = b.g.choose("half last", "half last", "half of x", "half of the gate")
    if order == "half last":
        return b.mul(b.mul(x, gate), 0.5)
    return b.mul(b.mul(x, 0.5), gate) if order == "half of x" else b.mul(x, b.mul(gate, 0.5))


def gelu_by_erf(b: Writer, x: DrawnTensor) -> DrawnTensor:
    scaled = b.div(x, math.sqrt(2)) if b.g.chance(0.7) else b.mul(x, math.sqrt(0.5))
    return _half_gated(b, x, b.curve("Erf", scaled))


def gelu_by_tanh(b: Writer, x: DrawnTensor) -> DrawnTensor:
    gain, cubic = math.sqrt(2 / math.pi), 0.044715
    if b.g.chance(0.75):
        inner = b.mul(b.add(x, b.mul(b.power(x, 3), cubic)), gain)
    else:
        inner = b.mul(b.mul(x, gain), b.add(b.mul(b.mul(x, cubic), x), 1.0))
    return _half_gated(b, x, b.curve("Tanh", inner))


def swish(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """SiLU, or with a factor the quick GELU."""
    return b.mul(x, b.curve("Sigmoid", x if b.g.chance(0.7) else b.mul(x, 1.702)))


def relu6(b: Writer, x: DrawnTensor) -> DrawnTensor:
    spelling = b.g.choose("clip", "clip", "clip", "relu, min", "relu, clip", "max, min", "min, max")
    if spelling == "clip":
        return b.clip(x, 0.0, 6.0)
    if spelling == "relu, clip":
        return b.clip(b.relu(x), b.g.choose(0.0, -1.0), 6.0)
    if spelling == "min, max":
        return b.binary("Max", b.binary("Min", x, 6.0), 0.0)
    return b.binary("Min", b.relu(x) if spelling == "relu, min" else b.binary("Max", x, 0.0), 6.0)


def saturating_relu6(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """Ordinary values never reach the upper limit."""
    return relu6(b, b.mul(x, b.g.literal(5.0, x.dtype)))


def _sixth(b: Writer, x: DrawnTensor) -> DrawnTensor:
    return b.div(x, 6.0) if b.g.chance(0.6) else b.mul(x, 1 / 6)


def hard_sigmoid(b: Writer, x: DrawnTensor) -> DrawnTensor:
    spelling = b.g.choose("operator", "operator", "relu6", "clip")
    if spelling == "operator":
        # ONNX's default slope is not PyTorch's.
        return b.curve("HardSigmoid", x, **b.g.choose({"alpha": 1 / 6, "beta": 0.5}, {"alpha": 1 / 6}, {}))
    if spelling == "relu6":
        return _sixth(b, relu6(b, b.add(x, 3.0)))
    return b.clip(b.add(b.mul(x, b.g.choose(0.2, 1 / 6)), 0.5), 0.0, 1.0)


def hard_swish(b: Writer, x: DrawnTensor) -> DrawnTensor:
    if b.g.chance(0.6):
        return b.mul(x, hard_sigmoid(b, x))
    return _sixth(b, b.mul(x, relu6(b, b.add(x, 3.0))))


def _softplus(b: Writer, x: DrawnTensor) -> DrawnTensor:
    return b.curve("Softplus", x) if b.g.chance(0.7) else b.curve("Log", b.add(b.curve("Exp", x), 1.0))


def mish(b: Writer, x: DrawnTensor) -> DrawnTensor:
    return b.mul(x, b.curve("Tanh", _softplus(b, x)))


def _where_positive(b: Writer, x: DrawnTensor, otherwise: DrawnTensor) -> DrawnTensor:
    require(x.clear_of_steps)
    op_type, zero = b.g.choose("Greater", "Less", "GreaterOrEqual"), b.number(0.0, x)
    condition = b.g.op(op_type, x, zero, out=DrawnTensor(binary.joint_shape(x, zero), "bool", (0, 1)))
    branches = [otherwise, x] if op_type == "Less" else [x, otherwise]
    return b.g.op("Where", condition, *branches, out=x.moved(binary.joint_shape(condition, *branches), otherwise))


def leaky_relu(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """With one slope, or with a learnt one for each channel. Only slopes up to 1 make the Max a leaky ReLU."""
    slope = b.g.choose(0.1, 0.2, 0.01, 1.5) if b.g.chance(0.7) else b.along(x, 1)
    spelling = b.g.choose("max", "max", "where", "two relus", "min")
    if spelling == "max":
        return b.binary("Max", x, b.mul(x, slope))
    if spelling == "where":
        return _where_positive(b, x, b.mul(x, slope))
    if spelling == "two relus":
        return b.sub(b.relu(x), b.mul(b.relu(b.neg(x)), slope))
    return b.add(b.binary("Max", x, 0.0), b.mul(b.binary("Min", x, 0.0), slope))


def exponentials(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """Sigmoid, ELU, softplus and the logarithm of a sigmoid."""
    which = b.g.choose("sigmoid", "elu", "softplus", "log sigmoid")
    if which == "sigmoid":
        total = b.add(b.curve("Exp", b.neg(x)), 1.0)
        return b.div(1.0, total) if b.g.chance(0.5) else b.curve("Reciprocal", total)
    if which == "elu":
        return _where_positive(b, x, b.sub(b.curve("Exp", x), 1.0))
    if which == "softplus":
        return b.curve("Log", b.add(b.curve("Exp", x), 1.0))
    require(x.magnitude <= 4)
    return b.curve("Log", b.curve("Sigmoid", x))


def gated_halves(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """GLU, SwiGLU and GeGLU."""
    axis = b.g.choose(1, x.rank - 1)
    require(is_static(x.shape[axis]) and x.shape[axis] % 2 == 0)
    value, gate = b.g.shuffled(b.split(x, axis, *[x.shape[axis] // 2] * 2))
    return b.mul(value, b.curve("Sigmoid", gate) if b.g.chance(0.4) else b.g.choose(swish, gelu_by_erf)(b, gate))


def soft_cap(b: Writer, x: DrawnTensor) -> DrawnTensor:
    cap = b.g.choose(1.5, 30.0)
    return b.mul(b.curve("Tanh", b.div(x, cap)), cap)


def simple_curves(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """Softsign, the squared ReLU, each of tanh and sigmoid by the other, and a ReLU by a mask or a magnitude."""
    which = b.g.choose("softsign", "squared relu", "tanh", "sigmoid", "masked", "magnitude")
    if which == "squared relu":
        return b.power(b.relu(x), 2)
    if which == "tanh":
        return b.sub(b.mul(b.curve("Sigmoid", b.mul(x, 2.0)), 2.0), 1.0)
    if which == "sigmoid":
        return b.add(b.mul(b.curve("Tanh", b.mul(x, 0.5)), 0.5), 0.5)
    if which == "masked":
        require(x.clear_of_steps)
        zero = b.number(0.0, x)
        positive = b.g.op("Greater", x, zero, out=DrawnTensor(binary.joint_shape(x, zero), "bool", (0, 1)))
        return b.mul(x, unary.cast_to(b.g, positive, x.dtype))
    magnitude = b.g.op("Abs", x, out=x.computed(x.shape, (0, x.magnitude)))
    return b.div(x, b.add(magnitude, 1.0)) if which == "softsign" else b.mul(b.add(x, magnitude), 0.5)


def any_activation(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """What follows a layer: most often something that a converter can fuse into it."""
    kind = b.g.choose("relu", "relu", "relu", "clip", "clip", "relu6", "curve", "prelu", "written out")
    if kind == "relu":
        return b.relu(x)
    if kind == "clip":
        return unary.clip(b.g, x)
    if kind == "relu6":
        return relu6(b, x)
    if kind == "curve":
        return unary.curve(b.g.choose("LeakyRelu", "LeakyRelu", "Sigmoid", "Tanh", "HardSwish", "Elu"), b.g, x)
    if kind == "prelu":
        return binary.prelu(b.g, x)
    return b.g.choose(swish, hard_swish, leaky_relu)(b, x)


BLOCKS = [
    Block(gelu_by_erf, weight=4),
    Block(gelu_by_tanh, weight=2),
    Block(swish, weight=3),
    Block(saturating_relu6, weight=1.5),
    Block(hard_sigmoid),
    Block(hard_swish, weight=4),
    Block(mish),
    Block(leaky_relu, weight=2.5),
    Block(exponentials),
    Block(gated_halves),
    Block(soft_cap, weight=0.6),
    Block(simple_curves, weight=2.5),
]
