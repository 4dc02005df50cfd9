"""Operators of the default domain that ONNX does not define: the experimental ones that it dropped, and one more.

Old exporters and ONNX Runtime's optimizer write them, and ONNX Runtime runs them.
"""

from __future__ import annotations

from collections.abc import Sequence

from onnx import TensorProto

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._errors import InvalidModelError
from onnx2tf_converter._lower.ops import activations, slicing
from onnx2tf_converter._lower.types import core_dtype


def Affine(x: Tensor, *, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return x * alpha + beta


def Scale(x: Tensor, *, scale: float = 1.0) -> Tensor:
    return x * scale


def ScaledTanh(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return c.tanh(x * beta) * alpha


def ParametricSoftplus(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return activations.Softplus(x * beta) * alpha


def ImageScaler(x: Tensor, *, bias: Sequence[float] = (), scale: float = 1.0) -> Tensor:
    scaled = c.with_shape(x, [None, len(bias) or None, None, None], "input") * scale
    return scaled + c.constant(bias, c.F32)[:, None, None] if bias else scaled


def Crop(x: Tensor, *, border: Sequence[int], scale: Sequence[int] = ()) -> Tensor:
    """`scale` is the height and the width of the result, which then needs no right and bottom border."""
    if x.rank != 4 or len(border) != 4 or len(scale) not in (0, 2) or min((*border, *scale)) < 0:
        raise InvalidModelError(f"its border and scale do not fit an input of shape {list(x.shape)}")
    left, top, right, bottom = border
    if scale:
        return x[:, :, top : top + scale[0], left : left + scale[1]]
    return x[:, :, top : -bottom or None, left : -right or None]


def DynamicSlice(x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None) -> Tensor:
    return slicing.Slice(x, starts, ends, axes)


def ConstantFill(
    like: Tensor | None = None,
    *,
    dtype: int = TensorProto.FLOAT,
    extra_shape: Sequence[int] = (),
    input_as_shape: int = 0,
    shape: Sequence[int] = (),
    value: float = 0.0,
) -> Tensor:
    sizes: Sequence[c.Dim] = shape
    if like is not None:
        sizes = [*(c.dims_of(like) if input_as_shape else like.shape), *extra_shape]
    return c.full(sizes, value, core_dtype(dtype))


def MeanVarianceNormalization(x: Tensor, *, across_channels: int = 0, normalize_variance: int = 1) -> Tensor:
    """Before opset 9. The statistics are over the batch too, as in ONNX Runtime."""
    axes = [axis for axis in range(x.rank) if across_channels or axis != 1]
    centred = x - c.reduce_mean(x, axes)
    return centred / c.sqrt(c.reduce_mean(centred * centred, axes)) if normalize_variance else centred


def SimplifiedLayerNormalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Tensor]:
    """ONNX Runtime's RMSNormalization."""
    inverse = 1 / c.sqrt(c.reduce_mean(x * x, range(x.axis(axis), x.rank)) + epsilon)
    return [x * inverse * scale, inverse]
