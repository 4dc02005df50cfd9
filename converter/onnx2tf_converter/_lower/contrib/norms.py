"""Norms with a residual connection or an activation fused in."""

from __future__ import annotations

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._errors import InvalidModelError
from onnx2tf_converter._lower.contrib.common import on_channels, plus_bias
from onnx2tf_converter._lower.ops import legacy, normalization

# From this opset on, GroupNormalization has a scale for each channel.
_SCALES_BY_CHANNEL = 21


def SkipLayerNormalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Tensor]:
    total = plus_bias(x, bias) + skip
    return [*normalization.LayerNormalization(total, gamma, beta, epsilon=epsilon), total]


def SkipSimplifiedLayerNormalization(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> list[Tensor]:
    """Its second output is the mean that it subtracts, which is 0."""
    total = plus_bias(x, bias) + skip
    normalized, inverse = legacy.SimplifiedLayerNormalization(total, gamma, epsilon=epsilon)
    return [normalized, c.full(inverse.shape, 0), inverse, total]


def GroupNorm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Tensor:
    """An `activation` of 1 is SiLU."""
    if x.rank != 4 or groups < 1 or activation not in (0, 1):
        raise InvalidModelError(f"it cannot normalize {x} in {groups} groups with the activation {activation}")

    def normalize(image: Tensor) -> Tensor:
        return normalization.GroupNormalization(
            image, gamma, beta, num_groups=groups, epsilon=epsilon, opset=_SCALES_BY_CHANNEL
        )

    result = on_channels(x, channels_last, normalize)
    return result * c.sigmoid(result) if activation else result


def SkipGroupNorm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    skip: Tensor,
    bias: Tensor | None = None,
    *,
    activation: int,
    groups: int,
    epsilon: float = 1e-5,
    channels_last: int = 1,
) -> list[Tensor]:
    spatial = [1, 2] if channels_last else [2, 3]
    total = x + (c.unsqueeze(skip, spatial) if skip.rank == 2 else skip)
    if bias is not None:
        total += c.unsqueeze(c.with_shape(bias, [None], "bias")[None], spatial)
    settings = {"activation": activation, "groups": groups, "channels_last": channels_last}
    return [GroupNorm(total, gamma, beta, epsilon=epsilon, **settings), total]
