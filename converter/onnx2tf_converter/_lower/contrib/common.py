"""What the families of ONNX Runtime's operators share."""

from __future__ import annotations

from collections.abc import Callable

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._errors import ConversionError


def refuse_features(**used: object) -> None:
    """Refuse the first of these inputs and attributes that is in use: a tensor, or anything true."""
    for name, value in used.items():
        if isinstance(value, Tensor) or value:
            raise ConversionError(
                f"its {name} is not supported",
                hint="Export the model without it, or convert the model from before ONNX Runtime's optimizer.",
            )


def plus_bias(x: Tensor, bias: Tensor | None) -> Tensor:
    """Add an optional vector along the last axis. It may keep the leading axes of 1 that it had in a fused Add."""
    if bias is None:
        return x
    leading = [1] * max(bias.rank - 1, 0)
    return x + c.flatten(c.with_shape(bias, [*leading, x.shape[x.axis(-1)]], "bias"))


def on_channels(x: Tensor, channels_last: int, operation: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply a channels-first operation to a tensor that may have its channels last."""
    return c.move_axis(operation(c.move_axis(x, -1, 1)), 1, -1) if channels_last else operation(x)
