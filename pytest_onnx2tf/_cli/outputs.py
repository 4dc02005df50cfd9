"""Where the subcommands that convert may write, and what they say of it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_onnx2tf._cli.console import say
from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._files import check_replaceable, write_file
from pytest_onnx2tf._text import counted, size

if TYPE_CHECKING:
    import onnx

    from onnx2tf_converter import Conversion


def check_output(output: Path, model: Path, *, folder: bool = False) -> None:
    """Refuse, before any slow work, a destination that is the model itself or is of the wrong kind."""
    if os.path.exists(output) and os.path.exists(model) and output.samefile(model):
        raise UsageError(f"{output} is the model itself, which is never overwritten. Give another name.")
    if output.is_file() and output.suffix != ".tflite" and _holds_weights(output, model):
        raise UsageError(f"{output} holds the model's weights, which are never overwritten. Give another name.")
    if not folder:
        check_replaceable(output)
    elif os.path.exists(output) and not output.is_dir():
        raise UsageError(f"{output} is a file, and the output is a folder. Give another name.")


def _holds_weights(file: Path, model: Path) -> bool:
    from onnx2tf_converter import ModelFileError
    from onnx2tf_converter._for_plugin import external_files

    if model.is_dir():
        return file.resolve().is_relative_to(model.resolve() / "variables")
    try:
        return any(map(file.samefile, external_files(model)))
    except ModelFileError:  # Either it is a Keras file, or the conversion will say what is wrong with it.
        return False


def write_tflite(path: Path, conversion: Conversion) -> None:
    """Write the file, and say what is in it."""
    write_file(path, conversion.tflite)
    say(f"wrote {path}: {tflite_summary(conversion)}")


def tflite_summary(conversion: Conversion) -> str:
    """Give a file's size, and count its operators and transposes."""
    operators = counted(sum(conversion.operators.values()), "operator")
    transposes = counted(conversion.operators.get("TRANSPOSE", 0), "transpose")
    return f"{size(len(conversion.tflite))}, {operators}, {transposes}"


def serialized(model: onnx.ModelProto) -> bytes:
    """Return the bytes of an ``.onnx`` file."""
    from google.protobuf.message import EncodeError

    try:
        return model.SerializeToString()
    except (EncodeError, ValueError):
        raise UsageError(
            "The result is over the 2 GB that one .onnx file can hold. "
            "Call the function from Python, and save with onnx.save(..., save_as_external_data=True)."
        ) from None


def graph_summary(model: onnx.ModelProto) -> str:
    """Count a model's nodes and transposes."""
    transposes = sum(node.op_type == "Transpose" for node in model.graph.node)
    return f"{counted(len(model.graph.node), 'node')}, {counted(transposes, 'transpose')}"
