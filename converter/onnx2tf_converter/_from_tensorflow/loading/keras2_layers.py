"""What changed between the layers of Keras 2 and those of Keras 3."""

from __future__ import annotations

import functools
import re
from typing import Any

from onnx2tf_converter._errors import ModelFileError
from onnx2tf_converter._tf import tf

EXPORT_HINT = "Load the model with the code and the Keras that made it, export a SavedModel, and convert that."
_CODE_HINT = "Load it yourself and pass the model to from_tensorflow, or export it as a SavedModel."

# Arguments that are gone, each with the value at which it did nothing.
_NEUTRAL = {"time_major": False, "ragged": False, "renorm": False, "virtual_batch_size": None, "adjustment": None}
# Arguments that are gone, and never changed a result.
_UNUSED = {
    "implementation",
    "input_length",
    "fused",
    "dynamic",
    "noise_shape",
    "query_shape",
    "key_shape",
    "value_shape",
}
_UNGROUPED = re.compile(r"(Depthwise|Separable)Conv\dD|Conv\dDTranspose")
_MERGES = ("Add", "Average", "Concatenate", "Maximum", "Minimum", "Multiply", "Subtract")
_FOR_TRAINING = ("_initializer", "_regularizer", "_constraint")


@tf.keras.utils.register_keras_serializable("onnx2tf_converter")  # type: ignore[untyped-decorator]
def keras2_hard_sigmoid(x: Any) -> Any:
    """Keras 3 has a function of the same name with a slope of 1/6."""
    return tf.clip_by_value(x * 0.2 + 0.5, 0.0, 1.0)


def upgraded(config: Any, is_keras_2: bool) -> Any:
    """A model's configuration, with that of each layer in it as Keras 3 takes it."""
    if isinstance(config, list):
        return [upgraded(item, is_keras_2) for item in config]
    if not isinstance(config, dict):
        return config
    config = {key: upgraded(value, is_keras_2) for key, value in config.items()}
    kind = config.get("class_name")
    if isinstance(kind, str) and hasattr(tf.keras.layers, kind) and isinstance(config.get("config"), dict):
        config["config"] = layer_arguments(kind, config["config"], is_keras_2)
    return config


def layer_arguments(kind: str, config: dict[str, Any], is_keras_2: bool) -> dict[str, Any]:
    neutral = _NEUTRAL | ({"groups": 1} if _UNGROUPED.fullmatch(kind) else {})
    arguments = {
        name: value
        for name, value in config.items()
        if name not in _UNUSED and not name.endswith(_FOR_TRAINING) and (name, value) not in neutral.items()
    }
    if kind == "LeakyReLU" and "alpha" in arguments:
        arguments["negative_slope"] = arguments.pop("alpha")
    if kind == "BatchNormalization" and isinstance(arguments.get("axis"), list) and len(arguments["axis"]) == 1:
        (arguments["axis"],) = arguments["axis"]
    if not is_keras_2:
        return arguments
    if kind in ("GRU", "GRUCell"):
        arguments.setdefault("reset_after", False)
    for name in ("activation", "recurrent_activation"):
        if arguments.get(name) == "hard_sigmoid":
            arguments[name] = tf.keras.utils.serialize_keras_object(keras2_hard_sigmoid)
    return arguments


def with_keras_2_masking(layer: Any) -> Any:
    """The layer, made to pass on the mask that it did in Keras 2."""
    kind = type(layer).__name__
    if kind in _MERGES:
        return _Merge(layer)
    if isinstance(layer, tf.keras.layers.RNN) or kind in ("Bidirectional", "TimeDistributed"):
        layer.supports_masking = True
    elif kind in ("Normalization", "Rescaling"):
        layer.supports_masking = False
    return layer


class _Merge(tf.keras.layers.Layer):  # type: ignore[misc]
    """In Keras 2 a step is masked if any input masks it, and masks do not change the values that are merged."""

    def __init__(self, merge: Any) -> None:
        super().__init__(name=merge.name, dtype=merge.dtype_policy)
        self.merge, self.supports_masking = merge, True

    def call(self, inputs: list[Any]) -> Any:
        return self.merge([tf.identity(x) for x in inputs])  # A copy has no mask.

    def compute_mask(self, inputs: list[Any], previous_mask: list[Any] | None) -> Any:
        masks = [mask for mask in previous_mask or () if mask is not None]
        if not masks:
            return None
        if getattr(self.merge, "axis", -1) not in (-1, len(inputs[0].shape) - 1):
            return self.merge.compute_mask(inputs, previous_mask)
        return functools.reduce(tf.keras.ops.logical_and, masks)


def missing_code(message: str) -> ModelFileError | None:
    """The error for a file that needs its author's Python code, if that is what Keras's `message` says."""
    if named := re.search(r"(?:Unknown [\w ]+:|Could not locate (?:class|function)) '([^']+)'", message):
        return custom_object(named[1])
    return lambda_layer() if "safe_mode" in message else None


def custom_object(name: str) -> ModelFileError:
    return ModelFileError(f"it uses {name!r}, whose code is neither in the file nor in Keras 3", hint=_CODE_HINT)


def lambda_layer() -> ModelFileError:
    return ModelFileError("it has a Lambda layer, and Python code from a file is not run", hint=_CODE_HINT)
