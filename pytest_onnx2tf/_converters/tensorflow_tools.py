"""Converters that go through TensorFlow. Each starts from a SavedModel: the user's own, or the ONNX model as one."""

from __future__ import annotations

import contextlib
import importlib
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, ClassVar

from pytest_onnx2tf._candidate.artifact import Artifact
from pytest_onnx2tf._converters import files
from pytest_onnx2tf._converters.base import BOTH_LAYOUTS, Converter, ConverterSpecError, Request
from pytest_onnx2tf._options.layout import AS_IN_ONNX, IoLayout
from pytest_onnx2tf._options.paths import is_tensorflow_path

_TF2ONNX_OPSET = 18


def as_onnx(model: Path | bytes) -> Path | bytes:
    """For a converter that reads only ONNX."""
    from onnx2tf_converter import from_tensorflow

    return from_tensorflow(model).SerializeToString() if is_tensorflow_path(model) else model


def _to_saved_model(request: Request, options: Mapping[str, Any]) -> Any:
    from onnx2tf_converter import convert

    interface: dict[str, Any] = {"io_layout": request.layout.to_write(), "input_shapes": request.input_shapes}
    return convert(request.model, target="saved_model", **interface, **options)


@contextlib.contextmanager
def _saved_model(request: Request) -> Iterator[tuple[Path, tuple[str, ...], IoLayout]]:
    """The folder, the notes of the conversion that made it, and its layout."""
    from onnx2tf_converter._for_plugin import trace

    with tempfile.TemporaryDirectory() as scratch:
        if not is_tensorflow_path(request.model):
            conversion = _to_saved_model(request, {})
            conversion.save(scratch)
            yield Path(scratch), conversion.notes, IoLayout.parse(conversion.layouts)
        elif request.layout.to_write() != "onnx" or request.input_shapes:
            raise ConverterSpecError("This converter keeps a TensorFlow model's layout and shapes as they are.")
        elif isinstance(request.model, Path) and request.model.is_dir():
            yield request.model, (), AS_IN_ONNX
        else:
            trace(request.model).save(scratch)
            yield Path(scratch), (), AS_IN_ONNX


def _tf2onnx(module: str) -> Any:
    from onnx2tf_converter._for_plugin import tf  # noqa: F401  (tf2onnx would import it with all its log lines)

    try:
        return importlib.import_module(f"tf2onnx.{module}")
    except ImportError as error:
        raise ConverterSpecError(f"tf2onnx cannot be imported ({error}). Install it: pip install tf2onnx") from None


@dataclass(frozen=True)
class _OnTensorFlow(Converter):
    label: ClassVar[str]
    packages: ClassVar[tuple[str, ...]] = ()
    reads_tensorflow = True

    @property
    def name(self) -> str:
        return self.label

    @property
    def layouts(self) -> tuple[str, ...]:
        return BOTH_LAYOUTS

    def versions(self) -> Mapping[str, str]:
        from onnx2tf_converter._for_plugin import tf

        return {"tensorflow": tf.__version__} | {package: metadata.version(package) for package in self.packages}


class SavedModel(_OnTensorFlow):
    label = "saved_model"
    reads_tensorflow = False

    def _convert(self, request: Request) -> Artifact:
        conversion = _to_saved_model(request, request.options)
        return Artifact("saved_model", conversion.saved_model_pb, conversion.notes, IoLayout.parse(conversion.layouts))


class FromTensorFlow(_OnTensorFlow):
    label = "from_tensorflow"

    def _convert(self, request: Request) -> Artifact:
        from onnx2tf_converter import from_tensorflow

        with _saved_model(request) as (folder, notes, layout):
            return Artifact("onnx", from_tensorflow(folder, **request.options).SerializeToString(), notes, layout)


class TFLiteConverter(_OnTensorFlow):
    """Its options are attributes of ``tf.lite.TFLiteConverter``."""

    label = "tflite_converter"

    def _convert(self, request: Request) -> Artifact:
        from onnx2tf_converter._for_plugin import tf

        with _saved_model(request) as (folder, notes, layout):
            converter = tf.lite.TFLiteConverter.from_saved_model(str(folder))
            for name, value in request.options.items():
                if not hasattr(converter, name):
                    raise ConverterSpecError(f"TFLiteConverter has no attribute {name!r}.")
                setattr(converter, name, value)
            return Artifact("tflite", bytes(converter.convert()), notes, layout)


class Tf2onnx(_OnTensorFlow):
    """Its options are keywords of ``tf2onnx.convert.from_graph_def``."""

    label, packages = "tf2onnx", ("tf2onnx",)

    def _convert(self, request: Request) -> Artifact:
        load = _tf2onnx("tf_loader").from_saved_model
        with _saved_model(request) as (folder, notes, layout):
            graph, inputs, outputs, names = load(str(folder), None, None, return_tensors_to_rename=True)
        interface = {"input_names": inputs, "output_names": outputs, "tensors_to_rename": names}
        model, _ = _tf2onnx("convert").from_graph_def(
            graph, **{"opset": _TF2ONNX_OPSET, **interface, **request.options}
        )
        return Artifact("onnx", model.SerializeToString(), notes, layout)


class Tf2onnxOptimizer(_OnTensorFlow):
    label, packages = "tf2onnx_optimizer", ("tf2onnx",)
    reads_tensorflow = False

    @property
    def layouts(self) -> tuple[str, ...]:
        return ("onnx",)

    def _convert(self, request: Request) -> Artifact:
        # Left to itself, the optimizer logs a crash and gives back the graph as it was.
        options = {"catch_errors": False, **request.options}
        model = _tf2onnx("graph").GraphUtil.optimize_model_proto(files.read_model(request.model), **options)
        return Artifact("onnx", model.SerializeToString(), layout=AS_IN_ONNX)


CONVERTERS = (SavedModel(), FromTensorFlow(), TFLiteConverter(), Tf2onnx(), Tf2onnxOptimizer())
