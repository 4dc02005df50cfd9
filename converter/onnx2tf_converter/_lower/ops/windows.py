"""The geometry that convolutions and pools share."""

from __future__ import annotations

from collections.abc import Sequence

from onnx2tf_converter import _core as c
from onnx2tf_converter._core.spatial import MAX_STEP, Window, same_pads
from onnx2tf_converter._errors import ConversionError, InvalidModelError
from onnx2tf_converter._limits import MAX_SYMBOLIC_SIZE


def resolve_window(
    x: c.Tensor,
    kernel: Sequence[int],
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
    pads: Sequence[int] | None,
    auto_pad: str,
) -> Window:
    """The window that a node's attributes describe, with `auto_pad` turned into explicit pads."""
    rank = x.rank - 2
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * 2 * rank
    lengths = {len(kernel), len(strides), len(dilations), len(pads) / 2}
    if rank < 1 or lengths != {rank} or min(*kernel, *strides, *dilations) < 1 or min(pads) < 0:
        raise InvalidModelError(f"its kernel, strides, dilations and pads do not fit an input of shape {list(x.shape)}")
    pairs: list[tuple[c.Dim, c.Dim]] = list(zip(pads[:rank], pads[rank:]))
    if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        for axis, (size, extent, stride, dilation) in enumerate(zip(x.shape[2:], kernel, strides, dilations)):
            smaller, larger = same_pads(size, (extent - 1) * dilation + 1, stride)
            pairs[axis] = (smaller, larger) if auto_pad == "SAME_UPPER" else (larger, smaller)
    elif auto_pad == "VALID":
        pairs = [(0, 0)] * rank
    elif auto_pad not in ("NOTSET", ""):
        raise InvalidModelError(f"{auto_pad!r} is not a value of auto_pad")
    fixed_pads = [amount for pair in pairs for amount in pair if isinstance(amount, int)]
    if max(*dilations, *fixed_pads, 0) > MAX_STEP or max(*kernel, *strides) >= MAX_SYMBOLIC_SIZE:
        raise ConversionError(f"its window is too large: TFLite takes pads and dilations of up to {MAX_STEP:,}")
    return Window(tuple(kernel), tuple(strides), tuple(dilations), tuple(pairs))


def kernel_of(weights: c.Tensor, kernel_shape: Sequence[int] | None) -> list[int]:
    kernel = [int(size) for size in weights.shape[2:]]
    if kernel_shape and list(kernel_shape) != kernel:
        raise InvalidModelError(f"its kernel_shape {list(kernel_shape)} is not that of its weights, {kernel}")
    return kernel
