"""Activations. Those not here are lowered through their ONNX function bodies."""

from __future__ import annotations

import numpy as np

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor, integers
from onnx2tf_converter._errors import InvalidModelError


def Relu(x: Tensor) -> Tensor:
    return c.relu(x)


def Sigmoid(x: Tensor) -> Tensor:
    return c.sigmoid(x)


def Tanh(x: Tensor) -> Tensor:
    return c.tanh(x)


def LeakyRelu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return c.elementwise("LeakyRelu", x, alpha=alpha)


def Elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    elu = c.elementwise("Elu", x)
    return elu if alpha == 1 else c.where(x < 0, elu * alpha, x)


def Selu(x: Tensor, *, alpha: float | None = None, gamma: float | None = None, opset: int) -> Tensor:
    usual_alpha, usual_gamma = (1.6732, 1.0507) if opset < 6 else (1.67326319217681884765625, 1.05070102214813232421875)
    return Elu(x, alpha=usual_alpha if alpha is None else alpha) * (usual_gamma if gamma is None else gamma)


def Softsign(x: Tensor) -> Tensor:
    return x / (abs(x) + 1)


def ThresholdedRelu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return c.where(x > alpha, x, 0)


def Shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    if x.is_float:
        return c.where(x < -lambd, x + bias, c.where(x > lambd, x - bias, 0))
    # ONNX's function body truncates the attributes first, where the definition truncates only the result.
    wide, limit = c.cast(x, c.I64), np.floor(np.clip(lambd, -(2.0**62), 2.0**62))
    direction = c.where(wide < -limit, 1, -c.cast(wide > limit, c.I64))
    return c.cast(integers.weighted_sum([(wide * abs(direction), 1.0), (direction, bias)]), x.dtype)


def Celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    # ONNX's function body gives a scalar the shape [1].
    # Clamped first, the exponential also has a range that int8 can resolve.
    return c.relu(x) + (c.exp(c.minimum(x, 0) / alpha) - 1) * alpha


def PRelu(x: Tensor, slope: Tensor, *, opset: int) -> Tensor:
    if opset < 7 and slope.rank == 1 and x.rank > 1:
        slope = c.reshape(slope, slope.shape + (1,) * (x.rank - 2))
    pairs = zip(x.shape[::-1], slope.shape[::-1])
    if slope.rank > x.rank or any(c.is_static(pair) and pair[1] not in (1, pair[0]) for pair in pairs):
        per_channel = slope.rank == 1 and x.rank > 2 and x.shape[1] == slope.shape[0]
        ones = ",1" * (x.rank - 2)
        raise InvalidModelError(
            f"a slope of shape {list(slope.shape)} does not broadcast to the input's {list(x.shape)}; "
            "from opset 7 it lines up with the last axes",
            hint=f"A slope for each channel should be [C{ones}], here [{slope.shape[0]}{ones}]."
            if per_channel
            else None,
        )
    if x.is_float and slope.const is not None and slope.size == 1:
        return LeakyRelu(x, alpha=slope.const.item())
    return c.elementwise("PRelu", x, slope) if x.is_float else c.where(x < 0, x * slope, x)


def Clip(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    low, high = (c.reshape(bound, []) if isinstance(bound, Tensor) else bound for bound in (min, max))
    if low is None or high is None:
        return x if low is high else c.minimum(x, high) if high is not None else c.maximum(x, low)  # type: ignore[arg-type]
    return c.clip(x, low, high)


def HardSigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return c.clip(x * alpha + beta, 0, 1)


def HardSwish(x: Tensor) -> Tensor:
    return c.elementwise("HardSwish", x)


def Gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    if approximate not in ("none", "tanh"):
        raise InvalidModelError(f"{approximate!r} is not an approximation of Gelu")
    return c.elementwise("Gelu", x, approximate=approximate)


def Softplus(x: Tensor) -> Tensor:
    # The definition, log(1 + exp(x)), overflows for large x, and for negative x loses exp(x) in the sum.
    # There the bounds s - s**2 / 2 <= log(1 + s) <= s are tighter than the rounding.
    small = c.exp(abs(x) * -1)
    return c.relu(x) + c.clip(c.log(1 + small), small * (1 - small * 0.5), small)


def Mish(x: Tensor) -> Tensor:
    """tanh(softplus(x)) is a ratio in sigmoid(x), which takes half the operators and cannot overflow in float16."""
    gate = c.sigmoid(x)
    rise = gate * (2 - gate)
    return x * (rise / (2 - rise))


def _over_softmax_axis(x: Tensor, axis: int | None, opset: int) -> tuple[Tensor, int]:
    """Before opset 13, these operators work on all the axes from `axis` on, taken as one."""
    if opset >= 13:
        return x, x.axis(-1 if axis is None else axis)
    axis = x.axis(min(1, x.rank - 1) if axis is None else axis)
    return c.reshape(x, [*x.shape[:axis], c.product(x.shape[axis:])]), axis


def Softmax(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    return c.reshape(c.softmax(*_over_softmax_axis(x, axis, opset)), x.shape)


def LogSoftmax(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    rows, axis = _over_softmax_axis(x, axis, opset)
    shifted = rows - c.reduce_max(rows, [axis])
    return c.reshape(shifted - c.log(c.reduce_sum(c.exp(shifted), [axis])), x.shape)


def Hardmax(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    if 0 in x.shape:
        return x
    rows, axis = _over_softmax_axis(x, axis, opset)
    positions = c.reshape(c.arange(rows.shape[axis]), (rows.shape[axis],) + (1,) * (rows.rank - axis - 1))
    if c.may_be_empty(rows.shape[axis]) and c.guards_empty_sizes():
        # ARG_MAX fails on an empty axis. An entry at the end wins no tie.
        rows = c.pad(rows, [(0, 1) if at == axis else (0, 0) for at in range(rows.rank)], -np.inf)
    winners = c.unsqueeze(c.arg_extreme("ArgMax", rows, axis), [axis])
    return c.reshape(c.cast(c.equal(positions, winners), x.dtype), x.shape)
