"""Hand a model to a foreign tool, and pick up what the tool wrote."""

from __future__ import annotations

import atexit
import functools
import re
import shutil
import tempfile
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, EncodeError

from pytest_onnx2tf._candidate.artifact import Artifact, ConverterFailed
from pytest_onnx2tf._options.layout import AS_IN_ONNX

_LOG_LINES = 12
_LOG_WIDTH = 400


def read_model(model: Path | bytes) -> onnx.ModelProto:
    """Return a private copy of the model, with its external data."""
    from onnx2tf_converter._for_plugin import load_model

    return load_model(model)


def copy_model(model: Path | bytes, folder: Path) -> Path:
    """Write a copy into `folder`. Foreign tools get nothing else, since some overwrite their input."""
    target = folder / "model.onnx"
    if isinstance(model, bytes):
        target.write_bytes(model)
        return target
    proto = read_model(model)
    try:
        target.write_bytes(proto.SerializeToString())
    except (ValueError, EncodeError):  # Over 2 GB. Protobuf's backends differ in what they raise.
        onnx.save(proto, target, save_as_external_data=True, location="model.data")
    return target


def from_bytes(data: bytes) -> Artifact:
    """Tell a TFLite file from an ONNX one by content, since tools choose their own suffixes."""
    if data[4:8] == b"TFL3":
        return Artifact("tflite", data)
    try:
        is_onnx = onnx.ModelProto.FromString(data).HasField("graph")
    except DecodeError:
        is_onnx = False
    if not is_onnx:
        raise ConverterFailed(f"The converter's result ({len(data)} bytes) is neither a TFLite nor an ONNX model.")
    return Artifact("onnx", data, layout=AS_IN_ONNX)


def from_path(path: Path) -> Artifact:
    """Read a model file, or the one model in a folder. The result outlives `path`."""
    if path.is_file():
        artifact = from_bytes(path.read_bytes())
        if artifact.kind == "onnx":  # Its weights may be in files beside it.
            return Artifact("onnx", read_model(path).SerializeToString(), layout=AS_IN_ONNX)
        return artifact
    if not path.is_dir():
        raise ConverterFailed(f"The converter wrote nothing at {path}.")
    for pattern in ("*_float32.tflite", "*.tflite", "*.onnx"):
        found = sorted(path.glob(pattern))
        if len(found) > 1:
            raise ConverterFailed(f"The converter wrote several models: {', '.join(file.name for file in found)}.")
        if found:
            return from_path(found[0])
    if (path / "saved_model.pb").is_file():
        return Artifact("saved_model", shutil.copytree(path, scratch_folder(), dirs_exist_ok=True))
    raise ConverterFailed("The converter's output folder holds no .tflite file, .onnx file or SavedModel.")


def scratch_folder() -> Path:
    """A new folder that lasts as long as this process."""
    return Path(tempfile.mkdtemp(dir=_scratch_root()))


@functools.cache
def _scratch_root() -> str:
    root = tempfile.mkdtemp(prefix="pytest-onnx2tf-")
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    return root


def log_tail(log: bytes) -> str:
    """The end of a tool's output, without colours and progress bars."""
    text = re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", log[-65536:].decode(errors="replace"))
    lines = (line.rstrip("\r").rpartition("\r")[2].rstrip() for line in text.split("\n"))
    return "\n".join([line[:_LOG_WIDTH] for line in lines if line and "%|" not in line][-_LOG_LINES:])
