"""What every runtime takes and returns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pytest_onnx2tf._source.model import Array

Runner = Callable[[Sequence[Array]], list[Array]]
"""Takes the inputs and gives the outputs, both in the file's order."""


class RuntimeUnavailable(Exception):
    """This machine or this LiteRT lacks the runtime. That says nothing about the file."""


@dataclass(frozen=True)
class Runtime:
    """One row of ``RUNTIMES``."""

    label: str
    load: Callable[[bytes], Runner]
    float16: bool = False
    """It computes float32 tensors in half precision."""
