"""The transposed convolution."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from onnx2tf_converter import _core as c
from onnx2tf_converter._core.dims import Dim
from onnx2tf_converter._core.spatial import Window, checked_input, conv
from onnx2tf_converter._core.tensor import Tensor


def conv_transpose(x: Tensor, weights: Tensor, bias: Tensor | None, window: Window, group: int = 1) -> Tensor:
    """ONNX's ConvTranspose. The window's pads crop the result, and a negative one at the end lengthens it.

    The node is 2-D or 3-D, without groups or dilations, and its output_padding is below the stride.
    """
    channels, filters = int(weights.shape[0]), int(weights.shape[1]) * group
    x = checked_input(x, weights, bias, window, group, (channels, filters))
    if x.rank == 3:
        image = conv_transpose(c.unsqueeze(x, [2]), c.unsqueeze(weights, [2]), bias, window.with_unit_axis(), group)
        return c.squeeze(image, [2])
    sizes = window.input_sizes(x.shape[2:])
    if not _suits_builtin(window) or group == channels > 1:
        return _as_convolution(x, weights, bias, window, group)
    if group > 1:
        shares = [channels // group] * group
        biases = [None] * group if bias is None else c.split(bias, [filters // group] * group, 0)
        parts = zip(c.split(x, shares, 1), c.split(weights, shares, 0), biases)
        return c.concat([conv_transpose(*part, window) for part in parts], 1)
    attributes = {
        "strides": window.strides,
        "pads": [max(amount, 0) for amount in window.flat_pads],
        "output_padding": [max(-after, 0) for _, after in window.pads],
    }
    return c.emit("ConvTranspose", [x, weights, bias], [x.shape[0], filters, *sizes], data=(0, 1, 2), **attributes)


def _suits_builtin(window: Window) -> bool:
    """Without strides it could be used too, but a plain convolution is faster."""
    return (
        not c.avoids("TRANSPOSE_CONV" if len(window.kernel) == 2 else "CONV_3D_TRANSPOSE")
        and max(window.strides) > 1
        and window.extents == list(window.kernel)
        and c.is_static(window.flat_pads)
        and all(-after < stride for (_, after), stride in zip(window.pads, window.strides))
    )


def _as_convolution(x: Tensor, weights: Tensor, bias: Tensor | None, window: Window, group: int) -> Tensor:
    """The mirrored filters, over the input with zeros between its elements."""
    channels, filters, *kernel = weights.shape
    grouped = c.reshape(weights, [group, channels // group, filters, c.product(kernel)])
    mirrored = c.flip(c.transpose(grouped, (0, 2, 1, 3)), 3)
    weights = c.reshape(mirrored, [group * filters, channels // group, *kernel])
    x = _spread(x, window.strides)
    pads: list[tuple[Dim, Dim]] = []
    for axis, (extent, stride, (before, after)) in enumerate(zip(window.extents, window.strides, window.pads), 2):
        front, back = extent - 1 - before, extent - stride - after
        pads.append((c.max_dim(front, 0), c.max_dim(back, 0)))
        if not (c.is_nonnegative(front) and c.is_nonnegative(back)):
            # Padding comes first, as a crop at one end may reach into the padding at the other.
            size = x.shape[axis] + front + back
            x = c.pad(x, [pads[-1] if at == axis else (0, 0) for at in range(x.rank)])
            x, pads[-1] = c.narrow(x, axis, c.max_dim(-front, 0), size), (0, 0)
    return conv(x, weights, bias, dataclasses.replace(window, strides=(1,) * len(pads), pads=tuple(pads)), group)


def _spread(x: Tensor, strides: Sequence[int]) -> Tensor:
    """Put stride - 1 zeros after each element, by padding rows: that needs no higher rank, and runs on every device."""
    for axis, stride in enumerate(strides, 2):
        if stride > 1:
            length = c.product(x.shape[axis + 1 :])
            rows = c.reshape(x, [*x.shape[:2], c.product(x.shape[2 : axis + 1]), length])
            rows = c.pad(rows, [(0, 0), (0, 0), (0, 0), (0, length * (stride - 1))])
            x = c.reshape(rows, [*x.shape[:axis], x.shape[axis] * stride, *x.shape[axis + 1 :]])
    return x
