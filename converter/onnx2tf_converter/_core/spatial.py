"""Primitives that slide a window over [N, C, *spatial]. The layout stage turns their nodes channels-last."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from onnx2tf_converter._core.builder import current, emit
from onnx2tf_converter._core.dims import Dim, Expr, is_static, same_size
from onnx2tf_converter._core.selection import pad
from onnx2tf_converter._core.shaping import concat, reshape, split, squeeze, unsqueeze
from onnx2tf_converter._core.tensor import Tensor
from onnx2tf_converter._errors import ConversionError, InvalidModelError


@dataclass(frozen=True)
class Window:
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[tuple[Dim, Dim], ...]

    @property
    def extents(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations)]

    @property
    def flat_pads(self) -> list[Dim]:
        return [pair[side] for side in (0, 1) for pair in self.pads]

    def output_sizes(self, sizes: Sequence[Dim]) -> list[Dim]:
        result = [
            (size + before + after - extent) // stride + 1
            for size, (before, after), extent, stride in zip(sizes, self.pads, self.extents, self.strides)
        ]
        if any(not isinstance(size, Expr) and size < 1 for size in result):
            raise InvalidModelError(f"a window of {self.extents} does not fit the padded sizes of {list(sizes)}")
        return result

    def with_unit_axis(self) -> Window:
        return Window((1, *self.kernel), (1, *self.strides), (1, *self.dilations), ((0, 0), *self.pads))

    def unpadded(self) -> Window:
        return dataclasses.replace(self, pads=((0, 0),) * len(self.pads))


def conv(x: Tensor, weights: Tensor, bias: Tensor | None, window: Window, group: int = 1) -> Tensor:
    """ONNX's Conv. The node is 2-D or 3-D, with fixed pads, and has groups only in 2-D."""
    filters, channels = int(weights.shape[0]), int(weights.shape[1]) * group
    if group < 1 or filters % group or 0 in (filters, channels) or (bias is not None and bias.shape != (filters,)):
        raise InvalidModelError(f"weights of shape {list(weights.shape)} do not fit its bias or its {group} groups")
    x = reshape(x, [x.shape[0], same_size(x.shape[1], channels), *x.shape[2:]])
    if x.rank > 5:
        raise ConversionError("convolutions have at most three spatial axes in TFLite")
    if x.rank == 3:
        return squeeze(conv(unsqueeze(x, [2]), unsqueeze(weights, [2]), bias, window.with_unit_axis(), group), [2])
    sizes = window.output_sizes(x.shape[2:])
    if not is_static(window.flat_pads):
        x, window = pad(x, [(0, 0), (0, 0), *window.pads]), window.unpadded()
    if group > 1 and (x.rank == 5 or not (group == channels or current().target.grouped_conv)):
        shares = [filters // group] * group
        biases = [None] * group if bias is None else split(bias, shares, 0)
        parts = zip(split(x, [channels // group] * group, 1), split(weights, shares, 0), biases)
        return concat([conv(*part, window) for part in parts], 1)
    attributes = {"strides": window.strides, "dilations": window.dilations, "pads": window.flat_pads, "group": group}
    return emit("Conv", [x, weights, bias], [x.shape[0], filters, *sizes], data=(0, 1, 2), **attributes)
