"""Walk a traced function and its callees, and write an ONNX node or a few for each operator."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from onnx2tf_converter import _limits
from onnx2tf_converter._errors import ConversionError
from onnx2tf_converter._from_tensorflow import folding
from onnx2tf_converter._from_tensorflow.builder import F32, Builder, Source, Spec, Value
from onnx2tf_converter._from_tensorflow.functions import callees, live_operators, spec_of
from onnx2tf_converter._from_tensorflow.registry import HARMLESS_ATTRIBUTES, TRANSLATIONS
from onnx2tf_converter._from_tensorflow.sources import Traced
from onnx2tf_converter._tf import quiet, tf

_IR_VERSION = 8
_MAX_MODEL_BYTES = 2**31 - 2**24


def translate(traced: Traced) -> onnx.ModelProto:
    g = Builder([*traced.inputs, *traced.outputs])
    inputs = [_input(g, name, spec) for name, spec in traced.inputs.items()]
    walker = _Walker(g)
    try:
        with quiet():
            captured = [_captured(g, tensor) for tensor in traced.function.captured_inputs]
            g.scope = ""
            results = walker.call(traced.function.graph, [*inputs, *captured])
    except ConversionError:
        # An operator that is missing is the first thing to know, and may be what caused this.
        walker.refuse_unsupported()
        raise
    walker.refuse_unsupported()
    for name, result in zip(traced.outputs, results):
        if not isinstance(result, Value) or result.shape is None:
            raise ConversionError(
                f"output {name!r} is not a tensor of known rank", hint="Set its shape with tf.ensure_shape."
            )
        g.scope = name
        g.output(result).name = name
    if sum(math.prod(x.shape.numpy()) * x.dtype.itemsize for x in g.root.initializers.values()) > _MAX_MODEL_BYTES:  # type: ignore[union-attr]
        raise ConversionError("the weights pass the 2 GB that an ONNX message holds", hint="Split the model.")
    return ir.to_proto(ir.Model(g.root, ir_version=_IR_VERSION, producer_name="pytest-onnx2tf"))


def _input(g: Builder, name: str, tensor_spec: Any) -> Value:
    spec = spec_of(tensor_spec)
    if spec.shape is None:
        raise ConversionError(f"input {name!r} has no declared rank", hint="Give its shape in input_signature.")
    try:
        x = g.placeholder(spec, name)
    except ConversionError as error:
        raise ConversionError(f"input {name!r} is {tensor_spec.dtype.name}: {error.reason}") from None
    # TensorFlow does not say which unknown sizes are equal, so each has a name of its own.
    x.value.shape = ir.Shape([f"{name}_{axis}" if size is None else size for axis, size in enumerate(spec.shape)])
    g.root.inputs.append(x.value)
    return x


def _captured(g: Builder, tensor: Any) -> Value | None:
    """A captured tensor or the present value of a variable. None for anything else, such as a lookup table."""
    g.scope = "weight"
    if tensor.dtype == tf.resource:
        # A handle has the variable's dtype nowhere else.
        handle = getattr(tensor, "_handle_data", None)
        if handle is None or len(handle.shape_and_type) != 1:
            return None
        tensor = tf.raw_ops.ReadVariableOp(resource=tensor, dtype=handle.shape_and_type[0].dtype)
    return g.constant(np.asarray(tensor)) if spec_of(tensor).dtype.kind in "biuf" else None


class _Walker:
    def __init__(self, g: Builder) -> None:
        self._g = g
        self._prefix = ""
        self._unsupported: dict[str, dict[str, None]] = {}

    def call(self, graph: Any, arguments: Sequence[Any]) -> list[Any]:
        """Translate a function in place. An argument is a `Value`, a `TensorList`, or None if it has no ONNX form."""
        values = {tensor.name: _refined(x, tensor) for tensor, x in zip(graph.inputs, arguments)}
        prefix, scope = self._prefix, self._g.scope
        self._prefix = scope and f"{scope}/"
        for op in live_operators(graph):
            if op.outputs and op.outputs[0].name in values:
                continue
            self._g.scope = name = op.name if op.name.startswith(self._prefix) else self._prefix + op.name
            try:
                results = self._translate(op, [values[tensor.name] for tensor in op.inputs])
            except ConversionError as error:
                raise error._at(name, op.type) from None
            values.update((tensor.name, _refined(x, tensor)) for tensor, x in zip(op.outputs, results))
        self._prefix, self._g.scope = prefix, scope
        return [values[tensor.name] for tensor in graph.outputs]

    def _translate(self, op: Any, inputs: list[Any]) -> Sequence[Any]:
        g, specs = self._g, [spec_of(tensor) for tensor in op.outputs]
        translation = TRANSLATIONS.get(op.type)
        if (arrays := folding.evaluate(op, inputs, _limits.MAX_FOLD_GROWTH if translation else None)) is not None:
            return [g.constant(array) if array.dtype.kind in "biuf" else None for array in arrays]
        if translation is None:
            self._unsupported.setdefault(op.type, {})[g.scope] = None
            return [g.placeholder(spec if spec.dtype.kind in "biuf" else Spec(F32, spec.shape)) for spec in specs]
        if None in inputs and not callees(op) and op.type != "Identity":
            raise ConversionError("it reads a string, a complex number or a resource that is no variable")
        attributes = _attributes(op)
        offered = {**attributes, "results": specs, "call": self.call}
        wanted = _keywords(translation)
        _refuse_ignored(op, wanted)
        made = translation(g, *_grouped(op, inputs), **{key: offered[key] for key in wanted if key in offered})
        results = list(made) if isinstance(made, list | tuple) else [made]
        if len(results) == 1 and isinstance(results[0], Value) and results[0] not in inputs and not callees(op):
            partial = folding.evaluate_partly(op, inputs)
            if partial is not None and (known := folding.settled(partial)) is not None:
                return [g.constant(known)]
            source = Source(op.type, inputs, attributes)
            return [dataclasses.replace(results[0], partial=partial, source=source)]
        return results

    def refuse_unsupported(self) -> None:
        if not self._unsupported:
            return
        firsts = {op_type: next(iter(names)) for op_type, names in self._unsupported.items()}
        listed = ", ".join(
            f"{op_type} (node {firsts[op_type]!r}{f' and {len(names) - 1} more' * (len(names) > 1)})"
            for op_type, names in self._unsupported.items()
        )
        op_type, node = next(iter(firsts.items()))
        raise ConversionError(
            f"the model has unsupported TensorFlow operators: {listed}",
            hint="Write them with the operators that docs/tensorflow.md lists, or move them out of the model.",
            node=node,
            op_type=op_type,
        )


def _refined(x: Any, tensor: Any) -> Any:
    """Add what TensorFlow knows of the shape. A variable's handle is a scalar whatever the variable is."""
    is_plain = isinstance(x, Value) and x.const is None and tensor.dtype != tf.resource
    return x.with_shape(spec_of(tensor).shape) if is_plain else x


@functools.cache
def _keywords(translation: Callable[..., Any]) -> frozenset[str]:
    parameters = inspect.signature(translation).parameters.values()
    return frozenset(parameter.name for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY)


def _attributes(op: Any) -> Mapping[str, Any]:
    values = {attr.name: op.get_attr(attr.name) for attr in op.op_def.attr}
    for name, value in values.items():
        if isinstance(value, bytes):
            values[name] = value.decode(errors="replace")
        elif isinstance(value, tf.DType):
            values[name] = spec_of(tf.TensorSpec(None, value)).dtype
    return values | callees(op)


def _refuse_ignored(op: Any, understood: frozenset[str]) -> None:
    for attr in op.op_def.attr:
        is_option = attr.HasField("default_value") and "type" not in attr.type
        if is_option and attr.name not in understood | HARMLESS_ATTRIBUTES:
            if op.node_def.attr.get(attr.name, attr.default_value) != attr.default_value:
                raise ConversionError(f"its attribute {attr.name} is {op.get_attr(attr.name)!r}, which is unsupported")


def _grouped(op: Any, inputs: Sequence[Any]) -> list[Any]:
    """The inputs as the operator declares them: some are lists."""
    remaining = iter(inputs)
    groups = []
    for arg in op.op_def.input_arg:
        if arg.number_attr or arg.type_list_attr:
            count = op.get_attr(arg.number_attr) if arg.number_attr else len(op.get_attr(arg.type_list_attr))
            groups.append(list(itertools.islice(remaining, count)))
        else:
            groups.append(next(remaining))
    return groups
