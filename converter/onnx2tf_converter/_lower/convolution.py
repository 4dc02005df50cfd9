"""Convolutions."""

from __future__ import annotations

from collections.abc import Sequence

from onnx2tf_converter._core import Tensor, spatial
from onnx2tf_converter._errors import InvalidModelError
from onnx2tf_converter._lower.windows import resolve_window


def Conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    kernel = [int(size) for size in weights.shape[2:]]
    if kernel_shape and list(kernel_shape) != kernel:
        raise InvalidModelError(f"its kernel_shape {list(kernel_shape)} is not that of its weights, {kernel}")
    return spatial.conv(x, weights, bias, resolve_window(x, kernel, strides, dilations, pads, auto_pad), group)
