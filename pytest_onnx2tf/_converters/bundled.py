"""The converter and the optimizer that come with this package."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass

from pytest_onnx2tf._candidate.artifact import Artifact
from pytest_onnx2tf._converters.base import BOTH_LAYOUTS, Converter, Request
from pytest_onnx2tf._errors import suggest
from pytest_onnx2tf._options.layout import AS_IN_ONNX, IoLayout


def _check_options(function: Callable[..., object], request: Request) -> None:
    from onnx2tf_converter import OptionError

    known = list(inspect.signature(function).parameters)[1:]
    for name in request.options:
        if name not in known:
            raise OptionError(f"{function.__name__} has no option {name!r}", hint=suggest(name, known))


@dataclass(frozen=True)
class Bundled(Converter):
    @property
    def name(self) -> str:
        return "bundled"

    @property
    def layouts(self) -> tuple[str, ...]:
        return BOTH_LAYOUTS

    def _convert(self, request: Request) -> Artifact:
        from onnx2tf_converter import OptionError, convert

        if own := {"io_layout", "input_shapes"} & request.options.keys():
            raise OptionError(f"{min(own)} is an option of the check itself", hint="Give it outside convert_options.")
        _check_options(convert, request)
        layout = request.layout.to_write()
        result = convert(request.model, io_layout=layout, input_shapes=request.input_shapes, **request.options)
        reasons = tuple(map(str, result.transposes))
        return Artifact("tflite", result.tflite, tuple(result.notes), IoLayout.parse(layout), reasons)


@dataclass(frozen=True)
class BundledOptimizer(Converter):
    @property
    def name(self) -> str:
        return "optimize"

    def _convert(self, request: Request) -> Artifact:
        from onnx2tf_converter import optimize

        _check_options(optimize, request)
        return Artifact("onnx", optimize(request.model, **request.options).SerializeToString(), layout=AS_IN_ONNX)
