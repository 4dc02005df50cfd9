"""Every kind of TensorFlow model as one concrete function with named inputs and outputs."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from onnx2tf_converter._errors import ConversionError, OptionError, suggest
from onnx2tf_converter._from_tensorflow.loading import load, summary
from onnx2tf_converter._from_tensorflow.loading.graphs import SessionModel
from onnx2tf_converter._from_tensorflow.loading.rebuilding import Rebuilder
from onnx2tf_converter._graph import Array
from onnx2tf_converter._interface import InputShapes
from onnx2tf_converter._tf import SIGNATURE, quiet, tf


@dataclass(frozen=True)
class Traced:
    function: Any
    inputs: Mapping[str, Any]
    """A `tf.TensorSpec` for each tensor that the function takes, in the order of its graph."""
    outputs: Sequence[str]
    owner: object
    """What holds the variables, to which the function has weak references only."""
    original: Callable[[Mapping[str, Array]], list[Array]] | None = None
    """Runs the model as it was saved, where the function is a copy of it."""

    @property
    def output_specs(self) -> dict[str, Any]:
        return {name: tf.TensorSpec(x.shape, x.dtype) for name, x in zip(self.outputs, self.function.outputs)}

    def _call(self, *tensors: Any) -> dict[str, Any]:
        # A public call wants the arguments nested and named as they were traced.
        results = self.function._call_flat(list(tensors), self.function.captured_inputs)
        return dict(zip(self.outputs, (result for result in tf.nest.flatten(results) if result is not None)))

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        if self.original is not None:
            return dict(zip(self.outputs, map(np.asarray, self.original(feeds))))
        results = self._call(*(tf.constant(feeds[name], spec.dtype) for name, spec in self.inputs.items()))
        return {name: np.asarray(result) for name, result in results.items()}

    def save(self, folder: str) -> None:
        """As a SavedModel, in which TensorFlow allows only plain names for the inputs."""
        specs = [
            tf.TensorSpec(spec.shape, spec.dtype, re.sub(r"[^A-Za-z0-9_.]", "_", name).lstrip("_") or None)
            for name, spec in self.inputs.items()
        ]
        module = tf.Module()
        module.weights = list(self.function.variables)
        module.serve = tf.function(lambda *tensors: self._call(*tensors), specs, autograph=False)
        with quiet():
            tf.saved_model.save(module, folder, {SIGNATURE: module.serve})


def loaded(source: Any) -> Any:
    """The model, if `source` is its path."""
    with quiet():
        return load(Path(source)) if isinstance(source, str | os.PathLike) else source


def signature_names(model: Any) -> list[str]:
    return list(model.signatures) if _has_signatures(model) else []


def trace(
    source: Any,
    input_signature: Any = None,
    signature: str | None = None,
    outputs: Sequence[str] | None = None,
    input_shapes: InputShapes | None = None,
) -> Traced:
    model = loaded(source)
    if input_signature is not None and not isinstance(input_signature, list | tuple):
        input_signature = [input_signature]
    if signature is not None and not signature_names(model):
        raise OptionError(f"the model has no signatures, so none is named {signature!r}")
    if outputs is not None and (signature is not None or not isinstance(model, SessionModel)):
        raise OptionError("outputs names the tensors of a frozen or TensorFlow 1 graph, in place of a signature")
    with quiet():
        if isinstance(model, SessionModel):
            outputs = [outputs] if isinstance(outputs, str) else outputs
            return _trace_session(model, input_signature, signature, outputs, input_shapes)
        function = _chosen(model.signatures, signature) if _has_signatures(model) else model
        if isinstance(function, tf.types.experimental.ConcreteFunction):
            inputs = _narrowed(_inputs(function), input_signature)
        else:
            function = _trace_callable(function, input_signature)
            inputs = _inputs(function)
    return Traced(
        function, _with_shapes(inputs, input_shapes), _apart_from(inputs, _output_names(function, model)), model
    )


def _has_signatures(model: Any) -> bool:
    """A loaded SavedModel that has none may still be callable."""
    signatures = getattr(model, "signatures", None)
    return isinstance(signatures, Mapping) and (bool(signatures) or not callable(model))


def _chosen(signatures: Mapping[str, Any], name: str | None) -> Any:
    if name is None and len(signatures) == 1:
        return next(iter(signatures.values()))
    if not signatures:
        raise OptionError("the SavedModel has no signature", hint="Save it with signatures=, or pass its function.")
    wanted = SIGNATURE if name is None else name
    if wanted not in signatures:
        choices = ", ".join(map(repr, sorted(signatures)))
        raise OptionError(
            f"the SavedModel has no signature named {wanted!r}", hint=f"Set signature to one of {choices}."
        )
    return signatures[wanted]


def _trace_session(
    model: SessionModel,
    specs: Sequence[Any] | None,
    signature: str | None,
    outputs: Sequence[str] | None,
    shapes: InputShapes | None,
) -> Traced:
    if model.signatures and outputs is None:
        ends = _chosen(model.signatures, signature)
    else:
        ends = model.endpoints([spec.name for spec in specs or () if getattr(spec, "name", None)], outputs)
        if specs is not None:
            specs = [tf.TensorSpec(spec.shape, spec.dtype) for spec in specs]
    fed = {name: model.tensor(tensor) for name, tensor in ends.inputs.items()}
    fetched = [model.tensor(tensor) for tensor in ends.outputs.values()]
    inputs = _narrowed({name: tf.TensorSpec(x.shape, x.dtype.base_dtype) for name, x in fed.items()}, specs)
    inputs = _with_shapes(inputs, shapes)
    rebuilder = Rebuilder(model.session, fetched)

    def compute(*tensors: Any) -> list[Any]:
        return rebuilder.rebuild({old.name: new for old, new in zip(fed.values(), tensors)})

    def run(feeds: Mapping[str, Array]) -> list[Array]:
        return list(model.session.run(fetched, {tensor: feeds[name] for name, tensor in fed.items()}))

    try:
        function = tf.function(compute, autograph=False).get_concrete_function(*inputs.values())
    except (TypeError, ValueError) as error:
        if isinstance(error, ConversionError):
            raise
        raise ConversionError(f"the graph cannot be traced: {summary(error)}", hint="") from error
    return Traced(function, inputs, _apart_from(inputs, list(ends.outputs)), rebuilder, run)


def _trace_callable(model: Any, arguments: Sequence[Any] | None) -> Any:
    if not callable(model):
        raise OptionError(
            f"a {type(model).__name__} is not a TensorFlow model",
            hint="Pass a tf.function, a concrete function, a Keras model or the path of a saved one.",
        )
    if isinstance(model, tf.keras.layers.Layer):
        function, arguments = _keras_call(model, arguments)
    else:
        function = model.__call__ if isinstance(model, tf.Module) else model
        function = function if hasattr(function, "get_concrete_function") else tf.function(function)
    try:
        return function.get_concrete_function(*arguments or ())
    except Exception as error:  # Tracing runs the user's code.
        raise OptionError(
            f"the model cannot be traced: {summary(error)}",
            hint="Give input_signature: a tf.TensorSpec for each tensor that it takes.",
        ) from error


def _keras_call(model: Any, arguments: Sequence[Any] | None) -> tuple[Any, Sequence[Any]]:
    if tf.keras.backend.backend() != "tensorflow":
        raise OptionError("Keras is not running on TensorFlow", hint="Set KERAS_BACKEND=tensorflow.")
    declared = getattr(model, "inputs", None)
    # A functional model takes all its inputs as one argument: a tensor, a list or a dictionary.
    structure = declared and (declared[0] if isinstance(model, tf.keras.Sequential) else model.input)
    if arguments is None:
        if not declared:
            raise OptionError("the Keras model declares no inputs", hint="Give input_signature.")
        arguments = [tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype, x.name), structure)]
    elif declared and len(specs := tf.nest.flatten(arguments)) == len(declared):
        named = [_named(spec, tensor.name) for spec, tensor in zip(specs, tf.nest.flatten(structure))]
        arguments = [tf.nest.pack_sequence_as(structure, named)]
    return tf.function(lambda *inputs: model(*inputs, training=False)), arguments


def _named(spec: Any, default: str) -> Any:
    return tf.TensorSpec(spec.shape, spec.dtype, spec.name or default) if isinstance(spec, tf.TensorSpec) else spec


def _inputs(function: Any) -> dict[str, Any]:
    placeholders = function.inputs[: len(function.inputs) - len(function.captured_inputs)]
    # The only place with the names as the user or the SavedModel spelled them: graphs and specs have them respelled.
    names = function._arg_keywords or []
    if len(set(names)) != len(placeholders):
        names = [tensor.op.name for tensor in placeholders]
    for name, tensor in zip(names, placeholders):
        if tensor.dtype in (tf.resource, tf.variant):
            raise ConversionError(f"the argument {name!r} is not a tensor", hint="Let the function capture it instead.")
    return {name: tf.TensorSpec(tensor.shape, tensor.dtype) for name, tensor in zip(names, placeholders)}


def _narrowed(inputs: dict[str, Any], signature: Sequence[Any] | None) -> dict[str, Any]:
    if signature is None:
        return inputs
    specs = [spec for spec in tf.nest.flatten(signature) if isinstance(spec, tf.TensorSpec)]
    if {spec.name for spec in specs} == set(inputs):
        specs.sort(key=lambda spec: list(inputs).index(spec.name))
    if len(specs) != len(inputs) or not all(map(tf.TensorSpec.is_compatible_with, specs, inputs.values())):
        expected = ", ".join(f"{name!r} ({spec.dtype.name}, {spec.shape})" for name, spec in inputs.items())
        raise OptionError(f"input_signature does not fit the function, which takes {expected or 'no tensors'}")
    return {
        name: tf.TensorSpec(own.shape.merge_with(spec.shape), own.dtype)
        for (name, own), spec in zip(inputs.items(), specs)
    }


def _with_shapes(inputs: dict[str, Any], shapes: InputShapes | None) -> dict[str, Any]:
    narrowed = dict(inputs)
    for name, sizes in (shapes or {}).items():
        if name not in inputs:
            raise OptionError(f"input_shapes names {name!r}, which is no input", hint=suggest(name, inputs))
        own = inputs[name]
        try:
            shape = own.shape.merge_with([None if size == -1 else size for size in sizes])
        except (TypeError, ValueError):
            raise OptionError(f"the shape {sizes!r} does not fit input {name!r}, which is {own.shape}") from None
        narrowed[name] = tf.TensorSpec(shape, own.dtype)
    return narrowed


def _output_names(function: Any, owner: Any) -> list[str]:
    """The keys of a dictionary, or Keras's names for the outputs, or else their positions."""
    structure = function.structured_outputs
    leaves = [leaf for leaf in tf.nest.flatten(structure) if leaf is not None]
    if not leaves or len(leaves) != len(function.outputs):
        raise ConversionError("the model does not return plain tensors", hint="Return one or more dense tensors.")
    names = list(getattr(owner, "output_names", None) or ())
    if isinstance(structure, Mapping):
        names = [str(key) for key in sorted(structure) if structure[key] is not None]
    if len(names) != len(leaves) or len(set(names)) != len(names):
        names = [f"output_{index}" for index in range(len(leaves))]
    return names


def _apart_from(inputs: Mapping[str, Any], names: list[str]) -> list[str]:
    """ONNX has one namespace for inputs and outputs."""
    taken = {*inputs, *names}
    for index, name in enumerate(names):
        while name in inputs and names[index] in taken:
            names[index] += "_output"
    return names
