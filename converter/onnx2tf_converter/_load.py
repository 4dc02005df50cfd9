"""Reading a model and its weights, with a plain message for each way that a file goes wrong."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import numpy_helper

from onnx2tf_converter._errors import InvalidModelError, ModelFileError, OptionError
from onnx2tf_converter._limits import MAX_ELEMENTS

ModelSource: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto"

_EXPORT_HINT = "Load it in its framework, and export the model to ONNX."
_KERAS_HINT = "Give a Keras model by a path that ends in .h5 or .hdf5, with the `tensorflow` extra installed."
_TEXT_HINT = "For a model in a text form, read it with onnx.load and save it as .onnx."
_OTHER_FORMATS = (
    (0, b"version https://git-lfs", "a Git LFS pointer, not the model", "Run `git lfs pull` to fetch it."),
    (4, b"TFL3", "a TFLite file, not an ONNX model", "Give the .onnx file as the model, and this one as `tflite`."),
    (4, b"ORTM", "in ONNX Runtime's .ort format", "Give the .onnx file that it was made from."),
    (0, b"PK\x03\x04", "a zip archive, such as a PyTorch or Keras checkpoint", "Export it to ONNX first."),
    (0, b"\x1f\x8b", "compressed with gzip", "Unpack it first."),
    (0, b"\x89HDF\r\n", "an HDF5 file, such as a Keras model or its weights, not an ONNX model", _KERAS_HINT),
    (0, b"GGUF", "a GGUF file of weights, not an ONNX model", _EXPORT_HINT),
    (8, b'{"', "a safetensors file of weights, not an ONNX model", _EXPORT_HINT),
    *((0, bytes([0x80, protocol]), "a pickle, such as a PyTorch checkpoint", _EXPORT_HINT) for protocol in range(2, 6)),
    (0, b"\x93NUMPY", "a NumPy array, not a model", "Give the .onnx file as the model, and this one as `inputs`."),
    (0, b"<ir_version", "in ONNX's text syntax", _TEXT_HINT),
    (0, b"<\n   ir_version", "in ONNX's text syntax", _TEXT_HINT),
    (0, b"ir_version:", "in protobuf's text format", _TEXT_HINT),
    (0, b"{", "JSON, not a binary ONNX model", "Give the .onnx file. " + _TEXT_HINT),
    (0, b"<!DOCTYPE", "a web page, not the model", "Download the raw file."),
)


def load_model(source: ModelSource, *, weights: bool = True) -> onnx.ModelProto:
    """The model in `source`. External data is always checked, and is read only with `weights`."""
    if isinstance(source, onnx.ModelProto):
        model, label = source, "the model"
    elif isinstance(source, bytes | bytearray | memoryview):
        label = "the model"
        model = _parse(bytes(source), label)
    elif isinstance(source, str | os.PathLike):
        label = os.fspath(source)
        model = _parse(_read(Path(source)), label)
    else:
        raise OptionError(f"the model must be a path, bytes or an onnx.ModelProto, not {type(source).__name__}")
    if not model.graph.output or (model.ir_version >= 3 and not model.opset_import):
        missing = "opset" if model.graph.output else "graph outputs"
        raise ModelFileError(
            f"{label} has no {missing}: it is truncated, or not an ONNX model", hint="Export it again."
        )
    for tensor in _tensors(model):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            span = _external_span(tensor, path_of(source))
            if weights:
                _inline(tensor, span)
    return model


def external_files(path: Path) -> set[Path]:
    """The files that hold the model's external data."""
    tensors = _tensors(load_model(path, weights=False))
    return {_external_span(tensor, path)[0] for tensor in tensors if tensor.data_location == onnx.TensorProto.EXTERNAL}


def path_of(source: ModelSource) -> Path | None:
    return Path(source) if isinstance(source, str | os.PathLike) else None


def read_tensor(tensor: onnx.TensorProto, model_path: Path | None) -> NDArray[Any]:
    """The values of a stored tensor. External data goes straight to NumPy, as protobuf stops at 2 GB."""
    if min(tensor.dims, default=0) < 0 or math.prod(filter(None, tensor.dims)) > MAX_ELEMENTS:
        raise InvalidModelError(f"tensor {tensor.name!r} has the impossible shape {list(tensor.dims)}")
    try:
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            return numpy_helper.to_array(tensor)
        span = file, offset, length = _external_span(tensor, model_path)
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        if dtype.kind in "biuf" and length == math.prod(tensor.dims) * dtype.itemsize:
            return np.fromfile(file, dtype, length // dtype.itemsize, offset=offset).reshape(tensor.dims)
        packed = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type)
        _inline(packed, span)
        return numpy_helper.to_array(packed)
    except (ValueError, TypeError, KeyError) as error:
        raise InvalidModelError(f"the data of tensor {tensor.name!r} fits neither its shape nor its type") from error


def _read(path: Path) -> bytes:
    if path.is_dir():
        raise ModelFileError(f"{path} is a folder", hint="Give the .onnx file.")
    try:
        return path.read_bytes()
    except FileNotFoundError:
        raise ModelFileError(f"{path} does not exist", hint="Check the path.") from None
    except OSError as error:
        raise ModelFileError(f"{path} cannot be read: {error.strerror}") from None


def _parse(data: bytes, label: str) -> onnx.ModelProto:
    if not data:
        raise ModelFileError(f"{label} is empty", hint="Export or download it again.")
    try:
        model = onnx.ModelProto.FromString(data)
    except DecodeError:
        _refuse_other_formats(data, label)
        raise ModelFileError(
            f"{label} is truncated, corrupt or not an ONNX model", hint="Export or download it again."
        ) from None
    if not model.graph.output:
        _refuse_other_formats(data, label)
    return model


def _refuse_other_formats(data: bytes, label: str) -> None:
    """A sound file of another kind is not to be called corrupt."""
    head = data[:64].removeprefix(b"\xef\xbb\xbf")
    for offset, magic, what, hint in _OTHER_FORMATS:
        if head.startswith(magic, offset):
            raise ModelFileError(f"{label} is {what}", hint=hint)
    # TensorFlow's graphs are protobufs too, and have no mark but their operators and attributes.
    if b"\x12\x0bPlaceholder" in data and b"\n\x05dtype" in data:
        raise ModelFileError(
            f"{label} is a TensorFlow graph, not an ONNX model",
            hint="Give a SavedModel by its folder, or a frozen graph as a .pb file, with the `tensorflow` extra.",
        )


def _tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    def within(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
        for node in nodes:
            for attribute in node.attribute:
                if attribute.type == onnx.AttributeProto.TENSOR:
                    yield attribute.t
                elif attribute.type == onnx.AttributeProto.GRAPH:
                    yield from attribute.g.initializer
                    yield from within(attribute.g.node)

    yield from model.graph.initializer
    yield from within(model.graph.node)
    for function in model.functions:
        yield from within(function.node)


def _external_span(tensor: onnx.TensorProto, model_path: Path | None) -> tuple[Path, int, int]:
    """The file, offset and length of a tensor's external data."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    what = f"the external data file {location!r} of tensor {tensor.name!r}"
    if model_path is None:
        raise ModelFileError(f"{what} cannot be found from a model in memory", hint="Give the model's path.")
    try:
        file = (model_path.parent / location).resolve()
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", -1))
        # Model caches link a model and its data into one other folder, so the model's real folder counts too.
        if not any(map(file.is_relative_to, (model_path.parent.resolve(), model_path.resolve().parent))):
            raise ModelFileError(f"{what} is outside the model's folder", hint="Save the data beside the model.")
        if not file.is_file():
            raise ModelFileError(f"{what} is missing", hint=f"Copy it beside {model_path}.")
        size = file.stat().st_size
        with file.open("rb") as stream:
            is_pointer = stream.read(64).startswith(_OTHER_FORMATS[0][1])
    except (ValueError, TypeError, OSError, RuntimeError) as error:
        raise ModelFileError(f"{what} cannot be read: {error}", hint="Export the model again.") from None
    if is_pointer:
        raise ModelFileError(f"{what} is a Git LFS pointer", hint="Run `git lfs pull` to fetch it.")
    length = size - offset if length < 0 else length
    if offset < 0 or length < 0 or offset + length > size:
        raise ModelFileError(f"{what} is truncated", hint="Export or download it again.")
    return file, offset, length


def _inline(tensor: onnx.TensorProto, span: tuple[Path, int, int]) -> None:
    file, offset, length = span
    with file.open("rb") as stream:
        stream.seek(offset)
        tensor.raw_data = stream.read(length)
    tensor.ClearField("data_location")
    tensor.ClearField("external_data")
