"""The norms. `stash_type` asks for statistics in at least float32, which is what all floats are here."""

from __future__ import annotations

from collections.abc import Sequence

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._errors import ConversionError, InvalidModelError
from onnx2tf_converter._lower.ops import legacy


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


def _by_groups(x: Tensor, scale: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    """`scale` and `bias` have a row for each group. Only statistics are regrouped, so `x` may keep any layout."""
    batch, groups, spatial = x.shape[0], scale.shape[0], range(2, x.rank)
    members = x.shape[1] // groups

    def group_mean(values: Tensor) -> Tensor:
        return c.reduce_mean(c.reshape(c.reduce_mean(values, spatial), [batch, groups, members]), [2])

    def by_channel(table: Tensor) -> Tensor:
        # XNNPACK and the GPU take a product that broadcasts, and no BROADCAST_TO.
        table = table if table.shape[-1] == members else table * c.full([members], 1)
        return c.reshape(table, [*table.shape[:-2], x.shape[1], *(1 for _ in spatial)])

    centred = x - by_channel(group_mean(x))
    return centred * by_channel(scale / c.sqrt(group_mean(centred * centred) + epsilon)) + by_channel(bias)


def _ungrouped(x: Tensor) -> Tensor | None:
    """The feature map behind `x`, if `x` is its channels in groups. PyTorch exports a group norm so."""
    source = x.reshaped_from
    if source is None or x.rank != 3 or source.rank < 4 or source.shape[0] != x.shape[0]:
        return None
    channels, groups = source.shape[1], x.shape[1]
    whole = isinstance(channels, int) and isinstance(groups, int) and groups > 0 and channels % groups == 0
    return source if whole else None


def InstanceNormalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    if (source := _ungrouped(x)) is not None:
        return c.reshape(_by_groups(source, _per_channel(scale, x), _per_channel(bias, x), epsilon), x.shape)
    _, centred, inverse = _moments(x, range(2, x.rank), epsilon)
    return centred * (inverse * _per_channel(scale, x)) + _per_channel(bias, x)


def LayerNormalization(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Tensor]:
    mean, centred, inverse = _moments(x, range(x.axis(axis), x.rank), epsilon)
    scaled = centred * inverse * scale
    return [scaled if bias is None else scaled + bias, mean, inverse]


def RMSNormalization(x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Tensor:
    return legacy.SimplifiedLayerNormalization(x, scale, axis=axis, epsilon=epsilon)[0]


def GroupNormalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1, opset: int
) -> Tensor:
    # Opset 18 has a scale and a bias for each group, and opset 21 for each channel.
    shape = [num_groups, x.shape[1] // num_groups if opset >= 21 else 1]
    return _by_groups(x, c.reshape(scale, shape), c.reshape(bias, shape), epsilon)


def MeanVarianceNormalization(x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    centred = x - c.reduce_mean(x, axes)
    return centred / (c.sqrt(c.reduce_mean(centred * centred, axes)) + epsilon)


def LpNormalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    if p not in (1, 2):
        raise InvalidModelError(f"p is {p}, and must be 1 or 2")
    norm = c.reduce_sum(abs(x), [axis]) if p == 1 else c.sqrt(c.reduce_sum(x * x, [axis]))
    # A zero vector stays zero.
    return x / c.where(c.equal(norm, 0), 1, norm)
