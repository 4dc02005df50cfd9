"""The converter and the optimizer that come with this package."""

from __future__ import annotations

from dataclasses import dataclass

from pytest_onnx2tf._converters.base import BOTH_LAYOUTS, Artifact, Converter, Request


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

        for name in sorted({"io_layout", "input_shapes"} & request.options.keys()):
            raise OptionError(f"{name} is an option of the check itself", hint="Give it outside convert_options.")
        layout = request.chosen_layout
        result = convert(request.model, io_layout=layout, input_shapes=request.input_shapes, **request.options)
        return Artifact("tflite", result.tflite, tuple(result.notes), layout, tuple(map(str, result.transposes)))


@dataclass(frozen=True)
class BundledOptimizer(Converter):
    @property
    def name(self) -> str:
        return "optimize"

    def _convert(self, request: Request) -> Artifact:
        from onnx2tf_converter import optimize

        return Artifact("onnx", optimize(request.model, **request.options).SerializeToString(), layout="onnx")
