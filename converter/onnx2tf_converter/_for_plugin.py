"""All that `pytest_onnx2tf` may use of the converter's private code."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from onnx2tf_converter._errors import suggest
from onnx2tf_converter._files import write_atomically
from onnx2tf_converter._folders import expand_glob, files_under, is_skipped_folder
from onnx2tf_converter._from_tensorflow.formats import tensorflow_format
from onnx2tf_converter._interface import input_sizes, io_permutations
from onnx2tf_converter._load import external_files, load_model
from onnx2tf_converter._origins import read_origins
from onnx2tf_converter._samples.calibration import calibration_samples, read_calibration
from onnx2tf_converter._samples.declaration import Declaration, Dimension, declared_inputs, is_float, with_fixed_batches
from onnx2tf_converter._samples.reader import DEFAULT_SAMPLES, NamedSample, SampleReader, as_array, takes_generator
from onnx2tf_converter._samples.sources import is_array, read_whole
from onnx2tf_converter._samples.stored import check_size
from onnx2tf_converter._tflite.flatbuffer import serialize
from onnx2tf_converter._tflite.model import count_operators
from onnx2tf_converter._tflite.tables import OperatorEntry, TensorEntry
from onnx2tf_converter._tflite.versions import Requirement, runtime_requirements

if TYPE_CHECKING:
    from onnx2tf_converter._from_tensorflow.model import translate
    from onnx2tf_converter._from_tensorflow.sources import Traced, loaded, signature_names, trace
    from onnx2tf_converter._tf import operator_counts, tf

__all__ = [
    "DEFAULT_SAMPLES",
    "Declaration",
    "Dimension",
    "NamedSample",
    "OperatorEntry",
    "Requirement",
    "SampleReader",
    "TensorEntry",
    "Traced",
    "as_array",
    "calibration_samples",
    "check_size",
    "count_operators",
    "declared_inputs",
    "expand_glob",
    "external_files",
    "files_under",
    "input_sizes",
    "io_permutations",
    "is_array",
    "is_float",
    "is_skipped_folder",
    "load_model",
    "loaded",
    "operator_counts",
    "read_calibration",
    "read_origins",
    "read_whole",
    "runtime_requirements",
    "serialize",
    "signature_names",
    "suggest",
    "takes_generator",
    "tensorflow_format",
    "tf",
    "trace",
    "translate",
    "with_fixed_batches",
    "write_atomically",
]

# These modules import TensorFlow, which is optional and takes seconds, so they load on first use.
_NEEDING_TENSORFLOW = {
    "Traced": "_from_tensorflow.sources",
    "loaded": "_from_tensorflow.sources",
    "operator_counts": "_tf",
    "signature_names": "_from_tensorflow.sources",
    "tf": "_tf",
    "trace": "_from_tensorflow.sources",
    "translate": "_from_tensorflow.model",
}


def __getattr__(name: str) -> Any:
    if name not in _NEEDING_TENSORFLOW:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__package__}.{_NEEDING_TENSORFLOW[name]}"), name)
