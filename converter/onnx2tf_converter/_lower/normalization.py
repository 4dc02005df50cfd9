"""The norms. `stash_type` asks for statistics in at least float32, which is what all floats are here."""

from __future__ import annotations

from collections.abc import Sequence

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._errors import ConversionError, InvalidModelError


def _per_channel(parameter: Tensor, x: Tensor) -> Tensor:
    c.same_size(parameter.shape[0], x.shape[1] if x.rank > 1 else 1)
    return c.reshape(parameter, parameter.shape + (1,) * (x.rank - 1 - parameter.rank))


def _moments(x: Tensor, axes: Sequence[int], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, the deviations from it, and the reciprocal of their root mean square."""
    mean = c.reduce_mean(x, axes)
    centred = x - mean
    return mean, centred, 1 / c.sqrt(c.reduce_mean(centred * centred, axes) + epsilon)


def BatchNormalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
    is_test: int = 1,
    outputs: Sequence[bool],
) -> list[Tensor]:
    """With `spatial=0` the parameters have the shape of a sample, which broadcasts as it is."""
    updated = []
    if training_mode:
        axes = [axis for axis in range(x.rank) if axis != 1]
        centred = x - c.reduce_mean(x, axes)
        batch = [c.reduce_mean(x, axes, keepdims=False), c.reduce_mean(centred * centred, axes, keepdims=False)]
        updated = [old * momentum + new * (1 - momentum) for old, new in zip((mean, variance), batch)]
        mean, variance = batch
    elif any(outputs[1:]):
        raise ConversionError("it has the outputs of training mode", hint="Export the model in eval mode.")
    factor = scale / c.sqrt(variance + epsilon)
    return [x * _per_channel(factor, x) + _per_channel(bias - mean * factor, x), *updated]


def InstanceNormalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    _, centred, inverse = _moments(x, range(2, x.rank), epsilon)
    return centred * (inverse * _per_channel(scale, x)) + _per_channel(bias, x)


def LayerNormalization(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Tensor]:
    mean, centred, inverse = _moments(x, range(x.axis(axis), x.rank), epsilon)
    scaled = centred * inverse * scale
    return [scaled if bias is None else scaled + bias, mean, inverse]


def RMSNormalization(x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Tensor:
    return x * (1 / c.sqrt(c.reduce_mean(x * x, range(x.axis(axis), x.rank)) + epsilon)) * scale


def GroupNormalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1, opset: int
) -> Tensor:
    grouped = c.reshape(x, [x.shape[0], num_groups, x.shape[1] // num_groups, c.product(x.shape[2:])])
    _, centred, inverse = _moments(grouped, [2, 3], epsilon)
    # Opset 18 has a scale and a bias for each group, and opset 21 for each channel.
    shape = [num_groups, grouped.shape[2] if opset >= 21 else 1, 1]
    return c.reshape(centred * (inverse * c.reshape(scale, shape)) + c.reshape(bias, shape), x.shape)


def MeanVarianceNormalization(x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    centred = x - c.reduce_mean(x, axes)
    return centred / (c.sqrt(c.reduce_mean(centred * centred, axes)) + epsilon)


def LpNormalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    if p not in (1, 2):
        raise InvalidModelError(f"p is {p}, and must be 1 or 2")
    norm = c.reduce_sum(abs(x), [axis]) if p == 1 else c.sqrt(c.reduce_sum(x * x, [axis]))
    # A zero vector stays zero.
    return x / c.where(c.equal(norm, 0), 1, norm)
