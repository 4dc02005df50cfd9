"""Build a Keras 3 model from the configuration that Keras 2 saved.

Keras 3 reads the simplest of these only. It misses tensors that are passed by keyword, miscounts the calls of a
nested model, and has no layers for the TensorFlow functions that Keras 2 let a model call.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from google.protobuf import json_format

from onnx2tf_converter._errors import ModelFileError
from onnx2tf_converter._from_tensorflow.functions import copy_operator
from onnx2tf_converter._from_tensorflow.loading import keras2_layers
from onnx2tf_converter._tf import tf

keras = tf.keras
_MODELS = ("Functional", "Model", "Sequential")
_CONSTANT = "_CONSTANT_VALUE"


def build(config: Mapping[str, Any]) -> Any:
    return _layer(_decoded(config))


def _decoded(value: Any) -> Any:
    """Undo the spellings of what JSON has no form for."""
    match value:
        case {"class_name": "__tuple__", "items": items} | {"class_name": "__tuple__", "config": {"value": items}}:
            return tuple(map(_decoded, items))
        case {"class_name": "__ellipsis__"}:
            return ...
        case {"class_name": "TensorShape", "items": items}:
            return items
        case {"class_name": "Policy", "config": {"name": name}}:
            return name
        case dict():
            return {key: _decoded(item) for key, item in value.items()}
        case list():
            return list(map(_decoded, value))
    return value


def _layer(entry: Mapping[str, Any]) -> Any:
    kind, config = entry["class_name"], entry["config"]
    # Before Keras 2.2.3 the configuration of a Sequential is the list of its layers.
    config = {"layers": config} if isinstance(config, list) else config
    name = config.get("name", kind)
    if kind in _FUNCTIONS:
        return functools.partial(_call_function, _FUNCTIONS[kind](config), _plain(name))
    layer = _new_layer(kind, {**config, "name": _plain(name)})
    layer.saved_name = name
    return layer


def _plain(name: str) -> str:
    return name.replace("/", "_")


def _new_layer(kind: str, config: dict[str, Any]) -> Any:
    if kind in _MODELS:
        return _sequential(config) if kind == "Sequential" else _functional(config)
    if kind == "Lambda":
        raise keras2_layers.lambda_layer()
    if kind == "ThresholdedReLU":
        return keras.layers.ReLU(threshold=config["theta"], name=config["name"])
    if (custom := keras.utils.get_registered_object(kind)) is not None:
        return custom.from_config(config)
    if not hasattr(keras.layers, kind):
        raise keras2_layers.custom_object(kind)
    arguments = keras2_layers.layer_arguments(kind, config, is_keras_2=True)
    arguments.pop("batch_input_shape", None)
    is_trainable = arguments.pop("trainable", True)
    for name in {"layer", "backward_layer", "cell"} & arguments.keys():
        arguments[name] = _layer(arguments[name])
    if "cells" in arguments:
        arguments["cells"] = list(map(_layer, arguments["cells"]))
    try:
        layer = getattr(keras.layers, kind)(**arguments)
    except (TypeError, ValueError) as error:
        reason = keras2_layers.missing_code(str(error)) or ModelFileError(
            f"Keras 3 cannot make the {kind} layer {config['name']!r}: {error}", hint=keras2_layers.EXPORT_HINT
        )
        raise reason from error
    layer = keras2_layers.with_keras_2_masking(layer)
    if not is_trainable:  # It decides the order of the weights in the file.
        layer.trainable = False
    return layer


def _input(config: Mapping[str, Any], name: str) -> Any:
    shape = config.get("batch_input_shape") or config["batch_shape"]
    return keras.Input(batch_shape=shape, dtype=config.get("dtype"), name=_plain(name))


def _sequential(config: Mapping[str, Any]) -> Any:
    first = config["layers"][0]
    layers = [_layer(entry) for entry in config["layers"] if entry["class_name"] != "InputLayer"]
    if first["class_name"] == "InputLayer":
        layers.insert(0, _input(first["config"], first["config"]["name"]))
    elif "batch_input_shape" in first["config"]:
        layers.insert(0, _input(first["config"], f"{first['config']['name']}_input"))
    elif config.get("build_input_shape"):
        layers.insert(0, keras.Input(batch_shape=config["build_input_shape"]))
    elif getattr(layers[0], "inputs", None):
        layers.insert(0, keras.Input(batch_shape=layers[0].inputs[0].shape, dtype=layers[0].inputs[0].dtype))
    return keras.Sequential(layers, name=config.get("name"))


class _NotYet(Exception):
    """A call reads the result of one that comes later in the file."""


def _functional(config: Mapping[str, Any]) -> Any:
    results: dict[str, list[Any]] = {}  # Of each call of each layer.
    layers, waiting = {}, {}
    for entry in config["layers"]:
        name = entry["name"]
        if entry["class_name"] == "InputLayer":
            results[name] = [_input(entry["config"], name)]
            continue
        layers[name], waiting[name] = _layer(entry), list(entry["inbound_nodes"])
        # A nested model that has inputs of its own counts their wiring as its first call.
        results[name] = [None] if _numbers_calls_from_1(entry) else []

    def resolve(value: Any) -> Any:
        match value:
            case [str(name), int(), constant, *_] if name == _CONSTANT:
                return constant
            case [str(name), int(call), int(index), *_] if name in results:
                if call >= len(results[name]):
                    raise _NotYet
                return tf.nest.flatten(results[name][call])[index]
            case dict():
                return {key: resolve(item) for key, item in value.items()}
            case list() | tuple():
                return type(value)(map(resolve, value))
        return value

    while any(waiting.values()):
        before = sum(map(len, waiting.values()))
        for name, calls in waiting.items():
            try:
                while calls:
                    results[name].append(_call(layers[name], _single(resolve(calls[0])), resolve(_keywords(calls[0]))))
                    calls.pop(0)
            except _NotYet:
                continue
        if sum(map(len, waiting.values())) == before:
            raise ModelFileError("its layers are not connected to its inputs")
    inputs, outputs = (_single(resolve(config[key])) for key in ("input_layers", "output_layers"))
    model = keras.Model(inputs, outputs, name=config.get("name"))
    model.saved_layer_order = list(map(_plain, layers))
    return model


def _call(layer: Any, inputs: Any, keywords: dict[str, Any]) -> Any:
    # Keras 2 lists a recurrent layer's first state among its inputs.
    if isinstance(layer, keras.layers.RNN | keras.layers.Bidirectional) and isinstance(inputs, list):
        return layer(inputs[0], **keywords | {"initial_state": inputs[1:]})
    return layer(inputs, **keywords)


def _numbers_calls_from_1(entry: Mapping[str, Any]) -> bool:
    if entry["class_name"] != "Sequential":
        return entry["class_name"] in _MODELS
    config = entry["config"]
    return "batch_input_shape" in (config if isinstance(config, list) else config["layers"])[0]["config"]


def _single(value: Any) -> Any:
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _keywords(call: Any) -> dict[str, Any]:
    """A call's keyword arguments, which Keras 2 repeats after each of its tensors."""
    match call:
        case [str(), int(), _, dict(keywords)]:
            return keywords
        case [str(), *_]:
            return {}
    return _keywords(next(iter(call.values() if isinstance(call, dict) else call)))


def _call_function(function: Callable[..., Any], layer_name: str, /, *args: Any, **keywords: Any) -> Any:
    """Call a TensorFlow function as a layer, whose inputs are the Keras tensors among the arguments."""
    leaves = tf.nest.flatten((args, keywords))

    def compute(tensors: list[Any]) -> Any:
        remaining = iter(tensors)
        filled = [next(remaining) if keras.backend.is_keras_tensor(leaf) else leaf for leaf in leaves]
        own_args, own_keywords = tf.nest.pack_sequence_as((args, keywords), filled)
        return function(*own_args, **own_keywords)

    return _Function(compute, layer_name)([leaf for leaf in leaves if keras.backend.is_keras_tensor(leaf)])


class _Function(keras.layers.Layer):  # type: ignore[misc,name-defined]
    def __init__(self, compute: Callable[[list[Any]], Any], name: str) -> None:
        super().__init__(name=name, autocast=False)
        self.compute = compute

    def call(self, tensors: list[Any]) -> Any:
        return self.compute(tensors)


def _tensorflow_function(config: Mapping[str, Any]) -> Any:
    function = tf
    for part in config["function"].split("."):
        function = getattr(function, part, None)
    # Keras 2 could record only the operations that dispatch on their tensors. A file gets to call no other function.
    if not hasattr(function, "_tf_fallback_dispatchers"):
        raise keras2_layers.custom_object(f"tf.{config['function']}")
    return function


def _slicing(config: Mapping[str, Any]) -> Callable[..., Any]:
    def index(item: Any) -> Any:
        return slice(item["start"], item["stop"], item["step"]) if isinstance(item, dict) else item

    def take(x: Any, slice_spec: Any, **_: Any) -> Any:
        return x[tuple(map(index, slice_spec)) if isinstance(slice_spec, list | tuple) else index(slice_spec)]

    return take


def _raw_operator(config: Mapping[str, Any]) -> Callable[..., Any]:
    """Before TensorFlow 2.4 such a layer was one node of a graph, with its constant inputs by position."""
    node = json_format.ParseDict(config["node_def"], tf.compat.v1.NodeDef())

    def run(tensors: Any) -> Any:
        inputs = tf.nest.flatten(tensors)
        for position, value in sorted((int(key), value) for key, value in config["constants"].items()):
            inputs.insert(position, tf.constant(value))
        return _single(copy_operator(node, inputs))

    return lambda tensors: tf.function(run, autograph=False)(tensors)


_FUNCTIONS: dict[str, Callable[[Mapping[str, Any]], Callable[..., Any]]] = {
    "SlicingOpLambda": _slicing,
    "TFOpLambda": _tensorflow_function,
    "TensorFlowOpLayer": _raw_operator,
}
