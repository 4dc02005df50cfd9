"""Walk a traced function and its callees, and write an ONNX node or a few for each operator."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from onnx2tf_converter import _limits
from onnx2tf_converter._errors import ConversionError
from onnx2tf_converter._from_tensorflow import folding
from onnx2tf_converter._from_tensorflow.builder import UNKNOWN, OnnxBuilder, TensorFlowNode, Value
from onnx2tf_converter._from_tensorflow.complex_numbers import PART_BY_PART, ComplexValue, translation_on_complex
from onnx2tf_converter._from_tensorflow.functions import (
    STATE_HINT,
    called_graphs,
    callees,
    changed_arguments,
    live_operators,
    origin,
    spec_of,
)
from onnx2tf_converter._from_tensorflow.registry import EXPANSIONS, HARMLESS_ATTRIBUTES, NEVER_FOLDED, TRANSLATIONS
from onnx2tf_converter._from_tensorflow.sources import Traced
from onnx2tf_converter._graph import Array
from onnx2tf_converter._tf import quiet, tf

# Stands for a variable that has no one value.
_STATE = object()
_IR_VERSION = 8
_MAX_MODEL_BYTES = 2**31 - 2**24


class _Unsupported(Exception):
    """An operator without a translation, and its node."""


def translate(traced: Traced) -> onnx.ModelProto:
    g = OnnxBuilder([*traced.inputs, *traced.outputs])
    inputs = [_input(g, name, spec) for name, spec in traced.inputs.items()]
    with quiet():
        # A variable that is only written does no harm, such as the seed of a dropout layer that is switched off.
        changed = changed_arguments(traced.function.graph)
        tensors = enumerate(traced.function.captured_inputs, len(inputs))
        captured = [_STATE if index in changed else _captured(g, tensor) for index, tensor in tensors]
        try:
            results = _call(g, "", traced.function.graph, [*inputs, *captured])
        except _Unsupported as first:
            raise _refusal([first.args, *_unsupported(traced.function.graph, "")]) from None
    for name, result, tensor in zip(traced.outputs, results, traced.function.outputs):
        if isinstance(result, ComplexValue):
            raise ConversionError(
                f"output {name!r} is complex, and only booleans, integers and real numbers can be returned",
                hint="Return its real and imaginary parts.",
            )._at(origin(tensor).op.name, origin(tensor).op.type)
        if not isinstance(result, Value) or result.shape is None:
            raise ConversionError(
                f"output {name!r} is not a tensor of known rank", hint="Set its shape with tf.ensure_shape."
            )
        g.scope = name
        g.output(result).name = name
    if sum(x.const_value.nbytes for x in g.root.initializers.values() if x.const_value) > _MAX_MODEL_BYTES:
        raise ConversionError("the weights pass the 2 GB that an ONNX message holds", hint="Split the model.")
    return ir.to_proto(ir.Model(g.root, ir_version=_IR_VERSION, producer_name="pytest-onnx2tf"))


def _input(g: OnnxBuilder, name: str, tensor_spec: Any) -> Value:
    spec = spec_of(tensor_spec)
    if spec.shape is None:
        raise ConversionError(
            f"input {name!r} has no declared rank", hint="Give its shape with input_shapes (--shape)."
        )
    try:
        x = g.placeholder(spec, name)
    except ConversionError as error:
        raise ConversionError(f"input {name!r} is {tensor_spec.dtype.name}: {error.reason}") from None
    # TensorFlow does not say which unknown sizes are equal, so each has a name of its own.
    x.value.shape = ir.Shape([f"{name}_{axis}" if size is None else size for axis, size in enumerate(spec.shape)])
    g.root.inputs.append(x.value)
    return x


def _captured(g: OnnxBuilder, tensor: Any) -> Value | ComplexValue | None:
    """A captured tensor or the present value of a variable. None for anything else, such as a lookup table."""
    g.scope = "weight"
    if tensor.dtype == tf.resource:
        # A handle has the variable's dtype nowhere else.
        handle = getattr(tensor, "_handle_data", None)
        if handle is None or len(handle.shape_and_type) != 1:
            return None
        tensor = tf.raw_ops.ReadVariableOp(resource=tensor, dtype=handle.shape_and_type[0].dtype)
    return None if tensor.dtype == tf.variant else _constant(g, np.asarray(tensor))


def _constant(g: OnnxBuilder, array: Array) -> Value | ComplexValue | None:
    if array.dtype.kind == "c":
        return ComplexValue(g.constant(np.array(array.real)), g.constant(np.array(array.imag)))
    return g.constant(array) if array.dtype.kind in "biuf" else None


def _qualified(op: Any, caller: str) -> str:
    return op.name if not caller or op.name.startswith(f"{caller}/") else f"{caller}/{op.name}"


def _call(g: OnnxBuilder, caller: str, graph: Any, arguments: Sequence[Any]) -> list[Any]:
    """Translate a function in place. An argument is a `Value`, a list, or None if it has no form in ONNX."""
    values = {tensor.name: _refined(x, tensor) for tensor, x in zip(graph.inputs, arguments)}
    for op in live_operators(graph):
        if op.outputs and op.outputs[0].name in values:
            continue
        g.scope = name = _qualified(op, caller)
        try:
            results = _translate(g, op, [values[tensor.name] for tensor in op.inputs])
        except ConversionError as error:
            raise error._at(name, op.type) from None
        values.update((tensor.name, _refined(x, tensor)) for tensor, x in zip(op.outputs, results))
    g.scope = caller
    return [values[tensor.name] for tensor in graph.outputs]


def _expand(g: OnnxBuilder, caller: str, function: Callable[..., Any], *operands: Any) -> list[Any]:
    """Trace a function of TensorFlow tensors, and translate it. An operand is a `Value` or a list of them."""
    values = tf.nest.flatten(operands)
    # Small constants are traced as such, so the function can read them and TensorFlow infers shapes from them.
    passed = [x for x in values if x.const is None or x.const.size > _limits.MAX_RANK]

    def traced(*arguments: Any) -> Any:
        remaining = iter(arguments)
        tensors = [next(remaining) if x in passed else tf.constant(x.const) for x in values]
        return function(*tf.nest.pack_sequence_as(operands, tensors))

    specs = [tf.TensorSpec(x.dims, x.dtype) for x in passed]
    concrete = tf.function(traced, autograph=False).get_concrete_function(*specs)
    try:
        return _call(g, caller, concrete.graph, [*passed, *(_captured(g, x) for x in concrete.captured_inputs)])
    except ConversionError as error:
        # The user's node takes the blame, not one of those that it was written as.
        raise ConversionError(error.reason, hint=error.hint) from None


def _translate(g: OnnxBuilder, op: Any, inputs: list[Any]) -> Sequence[Any]:
    translation = TRANSLATIONS.get(op.type)
    if op.type not in NEVER_FOLDED:
        arrays = folding.evaluate(op, inputs, _limits.MAX_FOLD_GROWTH if translation else None)
        if arrays is not None:
            return [_constant(g, array) for array in arrays]
    if translation is None:
        raise _Unsupported(op.type, g.scope)
    if op.type == "Identity" or "call" in _keywords(translation):
        return _apply(g, op, translation, inputs)
    if _STATE in inputs:
        raise ConversionError(
            "it reads a variable that the model changes, and ONNX models have no state", hint=STATE_HINT
        )
    if not all(isinstance(x, Value | ComplexValue) or (x and "TensorList" in op.type) for x in inputs):
        raise ConversionError("it reads a string, a list, a table or a statistic that is only for training")
    if any(tensor.dtype.is_complex for tensor in (*op.inputs, *op.outputs)):
        return _translate_complex(g, op, inputs)
    if op.type in EXPANSIONS:
        _refuse_ignored(op, _keywords(translation))
        function = functools.partial(translation, **_wanted(translation, _attributes(op)))
        made = _expand(g, g.scope, function, *_grouped(op, inputs))
        return [g.cast(x, spec_of(tensor).dtype) for x, tensor in zip(made, op.outputs, strict=True)]
    made = _apply(g, op, translation, inputs)
    if len(made) != 1 or not isinstance(made[0], Value) or made[0] in inputs:
        return made
    partial = folding.evaluate_partly(op, inputs)
    if partial is not None and UNKNOWN not in partial:
        return [g.constant(partial)]
    return [dataclasses.replace(made[0], partial=partial, source=TensorFlowNode(op.type, inputs, _attributes(op)))]


def _translate_complex(g: OnnxBuilder, op: Any, inputs: list[Any]) -> Sequence[Any]:
    if op.type not in PART_BY_PART:
        return _apply(g, op, translation_on_complex(op.type), inputs)
    real = _apply(g, op, TRANSLATIONS[op.type], [x.real if isinstance(x, ComplexValue) else x for x in inputs])
    imag = _apply(g, op, TRANSLATIONS[op.type], [x.imag if isinstance(x, ComplexValue) else x for x in inputs])
    return list(map(ComplexValue, real, imag))


def _apply(g: OnnxBuilder, op: Any, translation: Callable[..., Any], inputs: list[Any]) -> list[Any]:
    _refuse_ignored(op, _keywords(translation))
    offered = {
        **_attributes(op),
        # A complex result is described by its parts.
        "results": [spec_of(tf.TensorSpec(x.shape, x.dtype.real_dtype)) for x in op.outputs],
        "call": functools.partial(_call, g, g.scope),
        "expand": functools.partial(_expand, g, g.scope),
    }
    made = translation(g, *_grouped(op, inputs), **_wanted(translation, offered))
    return made if isinstance(made, list) else [made]


def _wanted(translation: Callable[..., Any], offered: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in offered.items() if key in _keywords(translation)}


def _unsupported(graph: Any, caller: str) -> Iterator[tuple[str, str]]:
    """Each operator that has no translation and cannot be folded, with its node."""
    constant = set()
    for op in live_operators(graph):
        called = callees(op)
        folds = op.inputs and not op.op_def.is_stateful and not called and all(x.op in constant for x in op.inputs)
        if folds or op.type in ("Const", "ReadVariableOp"):
            constant.add(op)
        elif op.type not in TRANSLATIONS and not any(x.op is op for x in graph.inputs):
            yield op.type, _qualified(op, caller)
        for function in called:
            yield from _unsupported(function, _qualified(op, caller))


def _refusal(found: Sequence[tuple[str, ...]]) -> ConversionError:
    nodes: dict[str, list[str]] = {}
    for op_type, name in dict.fromkeys(found):
        nodes.setdefault(op_type, []).append(name)
    listed = ", ".join(
        f"{op_type} (node {names[0]!r}{f' and {len(names) - 1} more' * (len(names) > 1)})"
        for op_type, names in nodes.items()
    )
    return ConversionError(
        f"the model has unsupported TensorFlow operators: {listed}",
        hint="Write them with the operators that docs/tensorflow.md lists, or move them out of the model.",
        node=found[0][1],
        op_type=found[0][0],
    )


def _refined(x: Any, tensor: Any) -> Any:
    """Add what TensorFlow knows of the shape. A variable's handle is a scalar whatever the variable is."""
    is_plain = isinstance(x, ComplexValue) or (isinstance(x, Value) and x.const is None)
    return x.with_shape(spec_of(tensor).shape) if is_plain and tensor.dtype != tf.resource else x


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
    return values | called_graphs(op)


def _refuse_ignored(op: Any, understood: frozenset[str]) -> None:
    for attr in op.op_def.attr:
        is_option = attr.HasField("default_value") and "type" not in attr.type
        is_ignored = is_option and attr.name not in understood | HARMLESS_ATTRIBUTES
        if is_ignored and op.node_def.attr.get(attr.name, attr.default_value) != attr.default_value:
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
