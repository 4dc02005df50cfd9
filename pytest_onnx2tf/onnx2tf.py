"""onnx2tf's ``convert``, for scripts that were written against it: ``from pytest_onnx2tf import onnx2tf``."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import onnx

from pytest_onnx2tf._cli.onnx2tf import convert_as_asked
from pytest_onnx2tf._cli.onnx2tf_flags import from_keywords

__all__ = ["convert"]

# They steer onnx2tf's trial runs, which do not happen here, and have no flag.
_WITHOUT_EFFECT = ("onnxruntime_output_memmap", "tf_input_cache")


def convert(
    input_onnx_file_path: str | os.PathLike[str] | None = None,
    *,
    onnx_graph: onnx.ModelProto | None = None,
    **keywords: Any,
) -> list[Path]:
    """Do what ``pytest-onnx2tf onnx2tf`` does, and return the files written, where onnx2tf returns a Keras model.

    Args:
        input_onnx_file_path: The model's file, which is never changed.
        onnx_graph: A model in memory. Without a path, its files are named ``model_float32.tflite`` and so on.
        keywords: The command's long flags, such as ``output_folder_path`` or ``like``.

    Raises:
        UsageError: For a bad value, or a keyword that asks for what is not offered.
        ConversionError: If the model is refused, or a file fails a check that was asked for.
    """
    flags = {name: value for name, value in keywords.items() if name not in _WITHOUT_EFFECT}
    return convert_as_asked(from_keywords({"input_onnx_file_path": input_onnx_file_path, **flags}), onnx_graph)
