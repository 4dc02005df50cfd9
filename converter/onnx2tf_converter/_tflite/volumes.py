"""3-D convolutions as 2-D ones, which XNNPACK and the GPU have kernels for.

The depth joins the batch, and the slices that a filter's depth spans join the channels. Channels-last, the depth is
next to the batch already, so the layout stage removes the transposes that this takes.
"""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from onnx2tf_converter import _core as c
from onnx2tf_converter import _graph
from onnx2tf_converter._core import Dim, Tensor
from onnx2tf_converter._core.spatial import Window, conv, same_pads
from onnx2tf_converter._core.transposed import conv_transpose

# The input is copied once for each slice of the filter.
_MAX_FILTER_DEPTH = 8


def suits_images(node: ir.Node) -> bool:
    shape = _graph.shape_of(node.inputs[1])
    if len(shape) == 5 and max(_graph.attr(node, "dilations", [1])) > 1:
        # With dilations, LiteRT 2.1's CONV_3D gives wrong values or writes past its buffer.
        return True
    if len(shape) != 5 or _graph.const_of(node.inputs[1]) is None or not isinstance(shape[2], int):
        return False
    # A transposed filter that is shorter than its stride leaves slices that nothing writes.
    shortest = _graph.attr(node, "strides")[0] if node.op_type == "ConvTranspose" else 1
    return shortest <= shape[2] <= _MAX_FILTER_DEPTH


def _as_images(slices: Sequence[Tensor]) -> Tensor:
    stacked = c.move_axis(c.concat(slices, 1), 2, 1)
    return c.reshape(stacked, [stacked.shape[0] * stacked.shape[1], *stacked.shape[2:]])


def _as_volume(images: Tensor, batch: Dim, depth: Dim) -> Tensor:
    return c.move_axis(c.reshape(images, [batch, depth, *images.shape[-3:]]), 1, 2)


def _pad_depth(x: Tensor, before: Dim, after: Dim) -> Tensor:
    return c.pad(x, [(0, 0), (0, 0), (before, after), (0, 0), (0, 0)])


def volume_conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    strides: tuple[int, ...],
    dilations: tuple[int, ...],
    group: int,
    pads: Sequence[int] = (0,) * 6,
    auto_pad: str | None = None,
) -> Tensor:
    kernel = tuple(map(int, weights.shape[2:]))
    window = Window(kernel, strides, dilations, tuple(zip(pads[:3], pads[3:])))
    if auto_pad:
        window = Window(kernel, strides, dilations, tuple(map(same_pads, x.shape[2:], window.extents, strides)))
    depth = window.output_sizes(x.shape[2:])[0]
    padded = _pad_depth(x, *window.pads[0])
    spans = [c.narrow(padded, 2, tap * dilations[0], (depth - 1) * strides[0] + 1) for tap in range(kernel[0])]
    images = _as_images([span[:, :, :: strides[0]] for span in spans])
    filters = c.concat([weights[:, :, tap] for tap in range(kernel[0])], 1)
    return _as_volume(conv(images, filters, bias, window.on_axes([1, 2]), group), x.shape[0], depth)


def volume_conv_transpose(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    strides: tuple[int, ...],
    pads: Sequence[int],
    output_padding: Sequence[int],
) -> Tensor:
    """Slice `stride * m + phase` of the result takes filter slice `phase + stride * j` from input slice `m - j`."""
    kernel = tuple(map(int, weights.shape[2:]))
    crops = tuple((before, after - extra) for before, after, extra in zip(pads[:3], pads[3:], output_padding))
    window = Window(kernel, strides, (1, 1, 1), crops)
    stride, depth = strides[0], window.input_sizes(x.shape[2:])[0]
    reach = (kernel[0] - 1) // stride
    steps = c.ceil_div(pads[0] + depth, stride)
    padded = _pad_depth(x, reach, c.max_dim(steps - x.shape[2], 0))
    phases = []
    for phase in range(stride):
        taps = range(phase, kernel[0], stride)
        images = _as_images([c.narrow(padded, 2, reach - j, steps) for j in range(len(taps))])
        filters = c.concat([weights[:, :, tap] for tap in taps], 0)
        phases.append(conv_transpose(images, filters, bias, window.on_axes([1, 2])))
    return c.narrow(_as_volume(c.stack(phases, 1), x.shape[0], steps * stride), 2, pads[0], depth)
