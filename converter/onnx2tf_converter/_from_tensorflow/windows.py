"""Sliding windows. ONNX has them channels-first only, so each goes between two transposes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from onnx2tf_converter._errors import ConversionError
from onnx2tf_converter._from_tensorflow import shapes
from onnx2tf_converter._from_tensorflow.builder import OnnxBuilder, PartialSize, Value
from onnx2tf_converter._graph import inverse, permuted


def channels_first(data_format: str) -> tuple[int, ...]:
    """The permutation that takes a tensor from a format, such as NHWC, to ONNX's."""
    if "VECT" in data_format:
        raise ConversionError(f"the data format {data_format} is unsupported")
    return (0, data_format.index("C"), *(axis for axis, letter in enumerate(data_format) if letter not in "NC"))


def in_onnx_layout(g: OnnxBuilder, x: Value, data_format: str, compute: Callable[[Value], Value]) -> Value:
    perm = channels_first(data_format)
    return g.transpose(compute(g.transpose(x.with_shape((None,) * len(perm)), perm)), inverse(perm))


def spatial_entries(per_axis: Sequence[Any], data_format: str, neutral: Any = 1) -> list[Any]:
    batch, channels, *rest = permuted(per_axis, channels_first(data_format))
    if neutral is not None and (batch, channels) != (neutral, neutral):
        raise ConversionError("its window moves over the batch or the channels")
    return rest


@dataclass(frozen=True)
class Window:
    kernel: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    padding: str
    explicit: Sequence[tuple[int, int]]

    @property
    def extents(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations)]

    def pads(self, g: OnnxBuilder, sizes: Sequence[PartialSize]) -> list[tuple[PartialSize, PartialSize]]:
        if self.padding != "SAME":
            return list(self.explicit)
        totals = [
            extent - 1 if 1 in (stride, extent) else g.at_least(extent - 1 - (size + (stride - 1)) % stride, 0)
            for size, extent, stride in zip(sizes, self.extents, self.strides)
        ]
        return [(total // 2, total - total // 2) for total in totals]

    def slide(self, g: OnnxBuilder, op_type: str, x: Value, *operands: Value, **attributes: Any) -> Value:
        """Conv or a pool, on a channels-first tensor."""
        pads = [amount for pair in self.pads(g, g.sizes(x)[2:]) for amount in pair]
        if all(isinstance(amount, int) for amount in pads):
            attributes["pads"] = [*pads[::2], *pads[1::2]]
        elif max(self.dilations) == 1 and all(size >= stride for size, stride in zip(self.kernel, self.strides)):
            # Outside these cases runtimes disagree about automatic padding.
            attributes["auto_pad"] = "SAME_UPPER"
        elif op_type == "AveragePool":
            raise ConversionError("its stride is above its window on a dynamic size", hint="Fix the input's size.")
        else:
            x = shapes.pad(g, x, [0, 0, 0, 0, *pads], 0 if op_type == "Conv" else -math.inf)
        return getattr(g, op_type)(x, *operands, kernel_shape=self.kernel, strides=self.strides, **attributes)


def window_of(
    kernel: Sequence[int | None],
    data_format: str,
    strides: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int] = (),
    dilations: Sequence[int] = (),
) -> Window:
    if None in kernel:
        raise ConversionError("the size of its filter is unknown", hint="Set it with tf.ensure_shape.")
    pairs = list(zip(explicit_paddings[::2], explicit_paddings[1::2])) or [(0, 0)] * len(strides)
    rates = spatial_entries(dilations or [1] * len(strides), data_format)
    pads = spatial_entries(pairs, data_format, (0, 0))
    sizes = [size for size in kernel if size is not None]
    return Window(sizes, spatial_entries(strides, data_format), rates, padding, pads)
