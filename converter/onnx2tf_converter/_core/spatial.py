"""Primitives that slide a window over [N, C, *spatial]. The layout stage turns their nodes channels-last."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from onnx2tf_converter._core.builder import current, emit
from onnx2tf_converter._core.dims import Dim, Expr, ceil_div, is_static, max_dim, same_size
from onnx2tf_converter._core.selection import pad
from onnx2tf_converter._core.shaping import concat, reshape, split, squeeze, transpose, unsqueeze
from onnx2tf_converter._core.tensor import Tensor
from onnx2tf_converter._errors import ConversionError, InvalidModelError

# The kernels keep pads, dilations and the strides of convolutions in int16.
MAX_STEP = 2**15 - 1
# With more, the depthwise kernel that runs without XNNPACK never ends: no pixel fits its buffer.
_MAX_DEPTHWISE_FILTERS = 4832


def same_pads(size: Dim, extent: int, stride: int) -> tuple[Dim, Dim]:
    """What SAME padding adds before and after an axis, in TFLite and as ONNX's SAME_UPPER."""
    total = max_dim((ceil_div(size, stride) - 1) * stride + extent - size, 0)
    least, most = max(extent - stride, 0) // 2, (extent - 1) // 2
    before = least if least == most else total // 2
    return before, total - before


def skips_elements(extents: Sequence[int], strides: Sequence[int]) -> bool:
    """SAME padding may then come out negative, for which the convolutions of LiteRT 2.1.2 give zeros on XNNPACK."""
    return any(extent < stride for extent, stride in zip(extents, strides))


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
            ceil_div(size, stride)
            if not is_static([before, after]) and before + after == sum(same_pads(size, extent, stride))
            else (size + before + after - extent) // stride + 1
            for size, (before, after), extent, stride in zip(sizes, self.pads, self.extents, self.strides)
        ]
        if any(not isinstance(size, Expr) and size < 1 for size in result):
            raise InvalidModelError(f"a window of {self.extents} does not fit the padded sizes of {list(sizes)}")
        return result

    def input_sizes(self, counts: Sequence[Dim]) -> list[Dim]:
        """The sizes that so many windows cover exactly: those of a transposed operator's result."""
        result = [
            (count - 1) * stride + extent - before - after
            for count, (before, after), extent, stride in zip(counts, self.pads, self.extents, self.strides)
        ]
        if any(not isinstance(size, Expr) and size < 1 for size in result):
            raise InvalidModelError(f"its pads leave a result of the sizes {result}")
        return result

    def is_same(self, sizes: Sequence[Dim]) -> bool:
        """Whether SAME padding is certain to give these windows."""
        axes = zip(sizes, self.extents, self.strides, self.pads, self.output_sizes(sizes))
        return all(
            before == same_pads(size, extent, stride)[0] and count == ceil_div(size, stride)
            for size, extent, stride, (before, _), count in axes
        )

    def trimmed(self, sizes: Sequence[Dim]) -> Window:
        """Without the trailing padding that no window reaches."""
        pads = []
        for axis, (size, count, (before, after)) in enumerate(zip(sizes, self.output_sizes(sizes), self.pads)):
            reached = (count - 1) * self.strides[axis] + self.extents[axis] - size - before
            pads.append((before, after if isinstance(reached, Expr) else max(reached, 0)))
        return dataclasses.replace(self, pads=tuple(pads))

    def padding(self, sizes: Sequence[Dim]) -> dict[str, Any] | None:
        """The attribute that gives a node these pads, if there is one."""
        if any(pair != (0, 0) for pair in self.pads) and self.is_same(sizes):
            pairs = tuple(map(same_pads, sizes, self.extents, self.strides))
            pads = dataclasses.replace(self, pads=pairs).flat_pads
            # An emitter sees no more than that a size is open, so it could not tell that strided pads are SAME's.
            evident = is_static(pads) and (is_static(sizes) or max(self.strides) == 1)
            return {"pads": pads} if evident else {"auto_pad": "SAME_UPPER"}
        return {"pads": self.flat_pads} if is_static(self.flat_pads) else None

    def on_axes(self, axes: Sequence[int | None]) -> Window:
        """The window over some of its spatial axes. None is an axis that it leaves as it is."""
        known = list(zip(self.kernel, self.strides, self.dilations, self.pads))
        return Window(*zip(*((1, 1, 1, (0, 0)) if axis is None else known[axis] for axis in axes)))

    def with_unit_axis(self) -> Window:
        return self.on_axes([None, *range(len(self.kernel))])

    def unpadded(self) -> Window:
        return dataclasses.replace(self, pads=((0, 0),) * len(self.pads))


def checked_input(
    x: Tensor, weights: Tensor, bias: Tensor | None, window: Window, group: int, depths: tuple[int, int]
) -> Tensor:
    """`x` with a fixed number of channels, if the operands fit a convolution between these depths."""
    channels, filters = depths
    if (
        min(group, *depths) < 1
        or channels % group
        or filters % group
        or (bias is not None and bias.shape != (filters,))
    ):
        raise InvalidModelError(f"weights of shape {list(weights.shape)} do not fit its bias or its {group} groups")
    if x.rank > 5:
        raise ConversionError("convolutions have at most three spatial axes in TFLite")
    if max(window.strides) > MAX_STEP:
        raise ConversionError(f"convolutions have strides of at most {MAX_STEP:,} in TFLite")
    return reshape(x, [x.shape[0], same_size(x.shape[1], channels), *x.shape[2:]])


def _takes_groups(weights: Tensor, group: int) -> bool:
    target, depthwise = current().target, weights.shape[1] == 1
    if target.gpu and weights.shape[:2] != (group, 1):
        # The accelerator is wrong for groups with run-time weights, and for a depth multiplier with a 1x1 kernel.
        return weights.const is not None and (weights.shape[2:] != (1, 1) if depthwise else target.grouped_conv)
    return depthwise or target.grouped_conv


def _groups_by_kernel(x: Tensor, weights: Tensor, group: int) -> list[int]:
    """How many of a convolution's groups each of its kernels computes."""
    if group == 1 or x.rank == 5 or not _takes_groups(weights, group):
        return [1] * group
    if weights.shape[1] != 1:
        return [group]
    most = max(1, _MAX_DEPTHWISE_FILTERS * group // int(weights.shape[0]))
    return [min(most, group - start) for start in range(0, group, most)]


def conv(x: Tensor, weights: Tensor, bias: Tensor | None, window: Window, group: int = 1) -> Tensor:
    """ONNX's Conv. The node is 2-D or 3-D, with fixed pads or SAME_UPPER, and has groups only in 2-D."""
    filters, channels = int(weights.shape[0]), int(weights.shape[1]) * group
    x = checked_input(x, weights, bias, window, group, (channels, filters))
    if x.rank == 3:
        return squeeze(conv(unsqueeze(x, [2]), unsqueeze(weights, [2]), bias, window.with_unit_axis(), group), [2])
    sizes = window.output_sizes(x.shape[2:])
    padding = window.padding(x.shape[2:])
    if padding is None or ("auto_pad" in padding and skips_elements(window.extents, window.strides)):
        return conv(pad(x, [(0, 0), (0, 0), *window.pads]), weights, bias, window.unpadded(), group)
    counts = _groups_by_kernel(x, weights, group)
    if len(counts) > 1:
        shares = [filters // group * count for count in counts]
        biases = [None] * len(counts) if bias is None else split(bias, shares, 0)
        inputs = split(x, [channels // group * count for count in counts], 1)
        parts = zip(inputs, split(weights, shares, 0), biases)
        return concat([conv(*part, window, count) for part, count in zip(parts, counts)], 1)
    if current().target.gpu and bias is not None and bias.const is None:
        # The accelerator aborts on a run-time bias.
        return conv(x, weights, None, window, group) + unsqueeze(bias, range(1, x.rank - 1))
    attributes = {"strides": window.strides, "dilations": window.dilations, "group": group, **padding}
    return emit("Conv", [x, weights, bias], [x.shape[0], filters, *sizes], data=(0, 1, 2), **attributes)


def by_planes(x: Tensor, operation: Callable[[Tensor, Sequence[int | None]], Tensor]) -> Tensor:
    """Apply a separable operation to one, two or three spatial axes, though its kernel takes only images.

    `operation` gets an image, and the spatial axes of `x` that its rows and columns are: None for one to leave alone.
    """
    if x.rank == 3:
        return squeeze(operation(unsqueeze(x, [2]), (None, 0)), [2])
    if x.rank == 4:
        return operation(x, (0, 1))
    batch, channels, depth, *plane = x.shape
    # Channels-last, the depth is next to the batch, so the layout stage removes both transposes.
    images = operation(reshape(transpose(x, (0, 2, 1, 3, 4)), [batch * depth, channels, *plane]), (1, 2))
    height, width = images.shape[2:]
    x = transpose(reshape(images, [batch, depth, channels, height, width]), (0, 2, 1, 3, 4))
    columns = operation(reshape(x, [batch, channels, depth, height * width]), (0, None))
    return reshape(columns, [*columns.shape[:3], height, width])
