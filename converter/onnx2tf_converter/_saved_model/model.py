"""A core graph as the `saved_model.pb` of a SavedModel.

The message is put together directly. `tf.saved_model.save` would take only names that can be Python parameters, trace
the graph three times, and give other bytes each time.
"""

from __future__ import annotations

import keyword
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from onnx2tf_converter import _core as c
from onnx2tf_converter._errors import ConversionError
from onnx2tf_converter._lower.model import CoreModel
from onnx2tf_converter._saved_model.kernels import KERNELS
from onnx2tf_converter._saved_model.writer import TensorFlowWriter, static_shape, tf_dtype
from onnx2tf_converter._tf import SIGNATURE, operator_counts, quiet, saved_model_message, tf


def write_saved_model(core: CoreModel) -> tuple[bytes, list[str], Counter[str]]:
    """The file, the key of each input in its signature, and how many of each operator it has."""
    keys = _input_keys(core.input_names)
    with quiet(), tf.Graph().as_default() as graph:
        inputs = {
            key: tf.compat.v1.placeholder(tf_dtype(value), static_shape(value), _node_name(key))
            for key, value in zip(keys, core.graph.inputs)
        }
        results = TensorFlowWriter(KERNELS).write(core.graph, list(inputs.values()))
        outputs = {name: tf.identity(x, _node_name(name)) for name, x in zip(core.output_names, results)}
    message = saved_model_message(saved_model_schema_version=tf.saved_model.SAVED_MODEL_SCHEMA_VERSION)
    meta = message.meta_graphs.add()
    meta.meta_info_def.tags.append(tf.saved_model.SERVING)
    meta.meta_info_def.tensorflow_version = tf.__version__
    try:
        meta.graph_def.CopyFrom(graph.as_graph_def(add_shapes=True))
    except ValueError as error:
        raise ConversionError(f"the graph does not fit one file ({error})", hint="Split the model.") from None
    signature = meta.signature_def[SIGNATURE]
    signature.method_name = tf.saved_model.PREDICT_METHOD_NAME
    for entries, tensors in ((signature.inputs, inputs), (signature.outputs, outputs)):
        for key, tensor in tensors.items():
            _describe(entries[key], tensor)
    return message.SerializeToString(deterministic=True), keys, operator_counts(meta.graph_def)


def _describe(info: Any, tensor: Any) -> None:
    info.name, info.dtype = tensor.name, tensor.dtype.as_datatype_enum
    info.tensor_shape.CopyFrom(tensor.shape.as_proto())


def _node_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.]", "_", name).lstrip("_") or "tensor"


def _input_keys(names: Sequence[str]) -> list[str]:
    """The ONNX names, but for those with which `tf.saved_model.load` would fail: it makes parameters of them."""
    keys: dict[str, str] = {}
    for name in names:
        key = name
        while keyword.iskeyword(key) or key == "self" or _parameter(key) in keys or (key != name and key in names):
            key += "_"
        if key != name:
            c.note(f"The input {name!r} is called {key!r}, since TensorFlow cannot load a signature with that name.")
        keys[_parameter(key)] = key
    return list(keys.values())


def _parameter(key: str) -> str:
    """A key as TensorFlow respells it."""
    plain = re.sub(r"\W", "_", key)
    return plain if key.isidentifier() or plain[0].isalpha() else f"tensor_{plain}"
