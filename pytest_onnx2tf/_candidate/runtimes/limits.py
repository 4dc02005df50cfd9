"""Refuse, with the option that helps, a file of open sizes on a target that cannot resize its inputs."""

from __future__ import annotations

from collections.abc import Sequence

from pytest_onnx2tf._candidate.runtimes.base import RuntimeFailed
from pytest_onnx2tf._record.record import Port
from pytest_onnx2tf._text import shape_text

FIX_SIZES = "Set input_shapes, which fixes the sizes of the conversion and of generated inputs."


def require_fixed_sizes(ports: Sequence[Port], target: str, *, open_batch: bool) -> None:
    """``open_batch`` is for a target that takes an open first size as 1."""
    for port in ports:
        if -1 in (port.shape[1:] if open_batch else port.shape):
            shape = shape_text(port.shape)
            raise RuntimeFailed(f"{target} needs fixed sizes, and the input {port.name!r} is {shape}. {FIX_SIZES}")
