"""Convolutions, matrix products and activations with their neighbours fused in, and other names for standard ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._errors import ConversionError, InvalidModelError
from onnx2tf_converter._lower.contrib.common import on_channels, plus_bias
from onnx2tf_converter._lower.ops import activations, constants, convolution, indexing, legacy, linear, sampling

_STANDARD_OPSET = 13
# Each with the names of its parameters, in the order in which FusedConv lists them.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[str, ...]]] = {
    "": (lambda x: x, ()),
    "Clip": (activations.Clip, ("min", "max")),
    "Elu": (activations.Elu, ("alpha",)),
    "HardSigmoid": (activations.HardSigmoid, ("alpha", "beta")),
    "HardSwish": (activations.HardSwish, ()),
    "LeakyRelu": (activations.LeakyRelu, ("alpha",)),
    "ParametricSoftplus": (legacy.ParametricSoftplus, ("alpha", "beta")),
    "Relu": (c.relu, ()),
    "ScaledTanh": (legacy.ScaledTanh, ("alpha", "beta")),
    "Selu": (lambda x, alpha, gamma: activations.Elu(x, alpha=alpha) * gamma, ("alpha", "gamma")),
    "Sigmoid": (c.sigmoid, ()),
    "Softplus": (activations.Softplus, ()),
    "Softsign": (activations.Softsign, ()),
    "Tanh": (c.tanh, ()),
    "ThresholdedRelu": (activations.ThresholdedRelu, ("alpha",)),
}


def _activate(x: Tensor, name: str, listed: Sequence[float] = (), **named: float | None) -> Tensor:
    if name not in _ACTIVATIONS:
        raise ConversionError(f"its activation {name!r} is not supported")
    function, keys = _ACTIVATIONS[name]
    given = named | dict(zip(keys, listed))
    if any(given.get(key) is None for key in keys):
        raise InvalidModelError(f"its activation {name} needs the parameters {' and '.join(keys)}")
    return function(x, **{key: given[key] for key in keys})


def FusedConv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    addend: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **window: Any,
) -> Tensor:
    result = convolution.Conv(x, weights, bias, **window)
    return _activate(result if addend is None else result + addend, activation, activation_params)


def NhwcConv(x: Tensor, weights: Tensor, bias: Tensor | None = None, **window: Any) -> Tensor:
    """The weights have their channels last too."""
    return on_channels(x, True, lambda image: convolution.Conv(image, c.move_axis(weights, -1, 1), bias, **window))


def FusedGemm(
    a: Tensor,
    b: Tensor,
    addend: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **product: Any,
) -> Tensor:
    result = linear.Gemm(a, b, addend, opset=_STANDARD_OPSET, **product)
    return _activate(result, activation, alpha=activation_alpha, beta=activation_beta, gamma=activation_gamma)


def _oriented(x: Tensor, batch_second: int, transposed: int) -> Tensor:
    if x.rank < 2:
        return x
    x = c.move_axis(x, 0, -2) if batch_second else x
    return c.move_axis(x, -1, -2) if transposed else x


def FusedMatMul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    return (_oriented(a, transBatchA, transA) @ _oriented(b, transBatchB, transB)) * alpha


TransposeMatMul = FusedMatMul


def Gelu(x: Tensor) -> Tensor:
    return activations.Gelu(x)


def BiasGelu(x: Tensor, bias: Tensor) -> Tensor:
    return Gelu(plus_bias(x, bias))


def FastGelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return activations.Gelu(plus_bias(x, bias), approximate="tanh")


def GemmFastGelu(x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    return FastGelu(x @ weights, bias)


def QuickGelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return x * c.sigmoid(x * alpha)


def BiasSplitGelu(x: Tensor, bias: Tensor) -> Tensor:
    biased = plus_bias(x, bias)
    value, gate = c.split(biased, [biased.shape[-1] // 2] * 2, -1)
    return value * Gelu(gate)


def BiasAdd(x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    return plus_bias(x, bias) + skip


def ExpandDims(x: Tensor, axis: Tensor) -> Tensor:
    return c.unsqueeze(x, [c.int_of(axis, "axis")])


def GatherND(x: Tensor, indices: Tensor) -> Tensor:
    return indexing.GatherND(x, indices)


def GridSample(
    x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "bilinear", padding_mode: str = "zeros"
) -> Tensor:
    return sampling.GridSample(x, grid, align_corners=align_corners, mode=mode, padding_mode=padding_mode)


def Range(start: Tensor, limit: Tensor, delta: Tensor | None = None) -> Tensor:
    return constants.Range(start, limit, c.constant(1, start.dtype) if delta is None else delta)


def Trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    if x.rank < 2:
        raise InvalidModelError(f"{x} is not a matrix")
    return constants.Trilu(x, k, upper=upper)
