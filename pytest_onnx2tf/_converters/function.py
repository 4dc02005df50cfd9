"""A converter that is a Python callable, given as an object or by name."""

from __future__ import annotations

import dataclasses
import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from pytest_onnx2tf._candidate.artifact import Artifact, ConverterFailed
from pytest_onnx2tf._converters import files
from pytest_onnx2tf._converters.base import BOTH_LAYOUTS, CONVERTER, Converter, Request
from pytest_onnx2tf._options.layout import AS_IN_ONNX, IoLayout
from pytest_onnx2tf._worker.functions import ImportedFunction, PickledFunction, UserFunction


@dataclass(frozen=True)
class Function(Converter):
    function: UserFunction
    takes_layout: bool = False
    """Never known of a function that is given by name, since only the worker imports it."""

    @classmethod
    def wrap(cls, function: Callable[..., Any]) -> Function:
        return cls(PickledFunction.wrap(function, CONVERTER), "io_layout" in _parameters(function))

    @classmethod
    def locate(cls, target: str, name: str | None = None) -> Function:
        return cls(ImportedFunction.locate(target, CONVERTER, name))

    @property
    def name(self) -> str:
        return self.function.name

    @property
    def layouts(self) -> tuple[str, ...]:
        return BOTH_LAYOUTS if self.takes_layout else super().layouts

    def _convert(self, request: Request) -> Artifact:
        return _call(self.function.load(), request)


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # Functions of extension modules may have no signature.
        return {}


def _call(function: Callable[..., Any], request: Request) -> Artifact:
    """Call with a copy of the model, and with those of `io_layout` and `input_shapes` that the function names."""
    parameters = _parameters(function)
    offered = {"io_layout": request.layout.to_write(), "input_shapes": request.input_shapes}
    given = {name: value for name, value in offered.items() if name in parameters}
    # Left alone, a function keeps its own default, or what functools.partial has bound.
    if not request.layout.is_given and "io_layout" in given:
        default = parameters["io_layout"].default
        given["io_layout"] = given["io_layout"] if default in (None, inspect.Parameter.empty) else default
    artifact = _as_artifact(function(files.read_model(request.model), **given, **request.options))
    if artifact.layout.is_given:
        return artifact
    return dataclasses.replace(artifact, layout=IoLayout.parse(given.get("io_layout")))


def _as_artifact(result: object) -> Artifact:
    if isinstance(result, bytes | bytearray | memoryview):
        return files.from_bytes(bytes(result))
    if isinstance(result, onnx.ModelProto):
        return Artifact("onnx", result.SerializeToString(), layout=AS_IN_ONNX)
    if isinstance(result, str | os.PathLike):
        return files.from_path(Path(result))
    if isinstance(saved := getattr(result, "saved_model_pb", None), bytes):
        layout = IoLayout.parse(getattr(result, "layouts", None))
        return Artifact("saved_model", saved, tuple(getattr(result, "notes", ())), layout)
    if isinstance(tflite := getattr(result, "tflite", None), bytes):
        return dataclasses.replace(files.from_bytes(tflite), notes=tuple(getattr(result, "notes", ())))
    raise ConverterFailed(
        f"The converter returned {type(result).__name__}. "
        "It must return a model's bytes, its path, a ModelProto, or an object with a .tflite attribute."
    )
