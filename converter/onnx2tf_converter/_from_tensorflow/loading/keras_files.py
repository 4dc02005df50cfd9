"""Keras files: HDF5 and `.keras` archives, of Keras 2 and 3."""

from __future__ import annotations

import json
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from onnx2tf_converter._errors import ModelFileError
from onnx2tf_converter._from_tensorflow.loading import keras2_layers, keras2_models
from onnx2tf_converter._tf import tf


def load_hdf5(path: Path) -> Any:
    if not h5py.is_hdf5(path):
        hint = "Rename it to end in .keras." if zipfile.is_zipfile(path) else ""
        raise ModelFileError("it is not an HDF5 file", hint=hint)
    with h5py.File(path, "r") as file:
        if "model_config" not in file.attrs:
            raise ModelFileError(
                "it holds weights or other data, and no model",
                hint="Build the model, call its load_weights, and pass it to from_tensorflow.",
            )
        text = _text(file.attrs["model_config"])
        is_keras_2 = _is_keras_2(_text(file.attrs.get("keras_version", "2")))
        # Keras 3 marks the tensors that a layer is called with, and reads only such graphs in full.
        if is_keras_2 and "__keras_tensor__" not in text:
            model = keras2_models.build(json.loads(text))
            _assign_weights(model, file["model_weights"])
            return model
    config = keras2_layers.upgraded(json.loads(text), is_keras_2)
    # A copy, because Keras goes by the suffix and takes the configuration from nowhere else.
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copyfile(path, Path(folder, "model.h5"))
        with h5py.File(copy, "r+") as file:
            file.attrs["model_config"] = json.dumps(config)
        return _load_with_keras(copy)


def load_archive(path: Path) -> Any:
    if path.is_dir():
        return _load_with_keras(path)
    with zipfile.ZipFile(path) as archive:
        if not _is_keras_2(json.loads(archive.read("metadata.json"))["keras_version"]):
            return _load_with_keras(path)
        model = keras2_models.build(json.loads(archive.read("config.json")))
    model.load_weights(path)
    return model


def _load_with_keras(path: Path) -> Any:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # They are about how the model's author spelled arguments.
            return tf.keras.models.load_model(path, compile=False)
    except (TypeError, ValueError) as error:
        if (missing := keras2_layers.missing_code(str(error))) is not None:
            raise missing from error
        raise


def _is_keras_2(version: str) -> bool:
    if version.startswith("1."):
        raise ModelFileError(f"it is from Keras {version}", hint="Load it with Keras 2, and save it again.")
    return version.startswith("2")


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value


def _assign_weights(model: Any, groups: Any) -> None:
    """The file has a group for each of the outermost layers: its trainable weights, and then the others."""
    for layer in model.layers:
        leaves = list(_leaves(layer))
        weights = [weight for leaf in leaves for weight in leaf.trainable_weights]
        weights += [weight for leaf in leaves for weight in leaf.non_trainable_weights]
        if not weights:
            continue
        group = groups[layer.saved_name]
        values = [np.asarray(group[_text(name)]) for name in group.attrs["weight_names"]]
        stored, needed = ([tuple(x.shape) for x in arrays] for arrays in (values, weights))
        if stored != needed:
            raise ModelFileError(
                f"layer {layer.name!r} has weights of shapes {stored}, where Keras 3 needs {needed}",
                hint=keras2_layers.EXPORT_HINT,
            )
        for weight, value in zip(weights, values):
            weight.assign(value)
        for leaf in leaves:
            if isinstance(leaf, tf.keras.layers.Normalization):
                leaf.finalize_state()  # It computes with a copy of its weights.


def _leaves(layer: Any) -> Iterator[Any]:
    if isinstance(layer, tf.keras.layers.TimeDistributed):
        yield from _leaves(layer.layer)
    elif isinstance(layer, tf.keras.Model):
        # Keras 3 may sort parallel branches in another order than the file's.
        inner = {x.name: x for x in layer.layers}
        for name in getattr(layer, "saved_layer_order", inner):
            yield from _leaves(inner[name])
    else:
        yield layer
