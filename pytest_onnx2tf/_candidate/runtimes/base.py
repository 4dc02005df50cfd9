"""What every runtime takes and returns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pytest_onnx2tf._source.model import Array
from pytest_onnx2tf._worker.role import Role

Runner = Callable[[Sequence[Array]], list[Array]]
"""Takes the inputs and gives the outputs, both in the file's order. The file's state lasts from call to call.

A runner that has a process or a folder gives them up when the last reference to it goes.
"""

RUNTIME = Role("runtime")


class RuntimeUnavailable(Exception):
    """This machine or this LiteRT lacks the runtime. That says nothing about the file."""


class RuntimeFailed(Exception):
    """The runtime is there, and does not run this file."""


@dataclass(frozen=True)
class Runtime:
    """A way to run TFLite files. It is made in the user's process, and loads files in the worker."""

    label: str
    load: Callable[[bytes], Runner]
    float16: bool = False
    """It computes float32 tensors in half precision."""
