"""A whole model as a core graph, with the inputs and outputs that the file is to have."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from onnx2tf_converter import _core as c
from onnx2tf_converter import _graph
from onnx2tf_converter._core.own_scales import OwnScale
from onnx2tf_converter._errors import ConversionError, InvalidModelError, OptionError
from onnx2tf_converter._interface import InputShapes, WantedLayouts, input_sizes, io_permutations
from onnx2tf_converter._lower import halves, integer_ports
from onnx2tf_converter._lower.driver import ModelContext, Scope, default_opset
from onnx2tf_converter._lower.order import check_inlined_size, live_nodes, node_name
from onnx2tf_converter._lower.types import INTERFACE_DTYPES, core_dtype, type_name


class SourceNode(NamedTuple):
    op_type: str
    inputs: Sequence[str]
    outputs: Sequence[str]


@dataclass(frozen=True)
class CoreModel:
    graph: ir.Graph
    input_names: Sequence[str]
    output_names: Sequence[str]
    layouts: Mapping[str, _graph.Perm]
    half_weights: bool
    """Whether the model stores float16 weights, which the file should not double in size."""
    source_nodes: Mapping[str, SourceNode]
    """The nodes of the ONNX model's main graph, by name and in order."""
    own_ports: Mapping[str, OwnScale]
    """The inputs and outputs that are real numbers in the graph, and these integers in the model and in the file."""


def lower_model(
    model: onnx.ModelProto,
    path: Path | None,
    io_layout: WantedLayouts,
    input_shapes: InputShapes | None,
    functions: Iterable[onnx.FunctionProto] = (),
) -> CoreModel:
    """Lower `model` into the current builder. Shape annotations inside the graph are not read: they go stale.

    `functions` are the user's definitions, which hold over the model's and over the converter's own lowerings.
    """
    graph, builder = model.graph, c.current()
    opset = _checked_opset(model)
    definitions = [*model.functions, *_checked_functions(functions)]
    source = ModelContext(path, {(f.domain, f.name, f.overload): f for f in definitions})
    stored = {tensor.name for tensor in graph.initializer}
    inputs = [info for info in graph.input if info.name not in stored]
    input_names, output_names = [info.name for info in inputs], [info.name for info in graph.output]
    if len(set(input_names)) < len(inputs) or not all(isinstance(n, str) and n for n in input_names + output_names):
        raise InvalidModelError("the names of the inputs and outputs are repeated, empty or not text")
    nodes = live_nodes(graph.node, output_names)
    check_inlined_size(nodes, source.functions, opset)
    _refuse_unsupported(list(source.unsupported(nodes, opset, set())), opset)
    if produced := set(input_names).intersection(name for node in nodes for name in node.output):
        raise InvalidModelError(f"the input {min(produced)!r} is also a node's output")

    sizes = input_sizes(inputs, input_shapes)
    layouts = io_permutations(io_layout, {name: len(shape) for name, shape in sizes.items()}, later=output_names)
    tensors = {info.name: _input(info, sizes[info.name], layouts[info.name]) for info in inputs}
    integer_ports.offer_inputs(value for value in builder.graph.inputs if value.name not in output_names)
    try:
        results = Scope(source, opset).enter(graph, tensors).run(nodes, output_names)
    except ConversionError as error:
        if "input_shapes" in error.hint and all(c.is_static(tensor.shape) for tensor in tensors.values()):
            error.hint = c.CONSTANT_HINT
        raise
    for name, result in zip(output_names, results):
        if not isinstance(result, c.Tensor):
            raise ConversionError(f"output {name!r} is not a tensor", hint="Export plain tensors as the outputs.")
    layouts = io_permutations(io_layout, {n: t.rank for n, t in (*tensors.items(), *zip(output_names, results))})
    own_ports = _close_interface(graph.output, results, layouts)
    source_nodes = {
        node_name(node): SourceNode(node.op_type, tuple(node.input), tuple(node.output)) for node in graph.node
    }
    half_weights = onnx.TensorProto.FLOAT16 in source.stored_types and not builder.target.requantizes
    return CoreModel(builder.graph, input_names, output_names, layouts, half_weights, source_nodes, own_ports)


def _close_interface(
    outputs: Sequence[onnx.ValueInfoProto], results: Sequence[Any], layouts: Mapping[str, _graph.Perm]
) -> dict[str, OwnScale]:
    """Give the graph its outputs. Returns the scales of the inputs and outputs that are the model's own integers."""
    graph, own_ports = c.current().graph, {}
    claimed = list(integer_ports.claimed_inputs(graph))
    for info, result in zip(outputs, results):
        c.current().source = (info.name, "output")
        found = integer_ports.real_output(result)
        if found is None or info.type.tensor_type.elem_type not in (0, _graph.ir_dtype(result.dtype)):
            graph.outputs.append(_output(info, result, layouts[info.name]))
        else:
            own_ports[info.name], reals = found
            graph.outputs.append(_graph.local(graph, c.value_of(c.transpose(reals, layouts[info.name]))))
    for value, own, twin in claimed:
        own_ports[value.name or ""] = own
        integer_ports.make_real(value, own, twin)
    return own_ports


def _checked_functions(functions: Iterable[onnx.FunctionProto]) -> list[onnx.FunctionProto]:
    given: list[Any] = (
        list(functions) if isinstance(functions, Iterable) and not isinstance(functions, str) else [functions]
    )
    for function in given:
        if not isinstance(function, onnx.FunctionProto):
            raise OptionError(
                f"functions must be a list of onnx.FunctionProto, and has a {type(function).__name__}",
                hint="Build one with onnx.parser.parse_function or onnx.helper.make_function.",
            )
    return given


def _checked_opset(model: onnx.ModelProto) -> int:
    opset, newest = default_opset(model.opset_import), onnx.defs.onnx_opset_version()
    if opset < 1:
        raise InvalidModelError(f"the model imports opset {opset}")
    if opset > newest:
        raise ConversionError(
            f"the model has opset {opset}, and the installed onnx package knows them up to {newest}",
            hint="Upgrade onnx, or export with an older opset.",
        )
    return opset


def _refuse_unsupported(nodes: Sequence[onnx.NodeProto], opset: int) -> None:
    if not nodes:
        return
    by_operator: dict[str, list[onnx.NodeProto]] = {}
    for node in nodes:
        by_operator.setdefault(f"{node.domain}.{node.op_type}".lstrip("."), []).append(node)
    listed = ", ".join(
        f"{name} (node {node_name(found[0])!r}{f' and {len(found) - 1} more' * (len(found) > 1)})"
        for name, found in by_operator.items()
    )
    raise ConversionError(
        f"the model has unsupported operators: {listed}",
        hint=_way_out(nodes[0]),
        node=node_name(nodes[0]),
        op_type=str(nodes[0].op_type),
        opset=opset,
    )


def _way_out(node: onnx.NodeProto) -> str:
    if node.domain == "com.microsoft.nchwc":
        return "ONNX Runtime wrote them for one CPU: convert the original model, or optimize at ORT_ENABLE_EXTENDED."
    if node.domain == "ai.onnx.ml":
        return "Classical machine learning is not converted: export the model with tensor operators."
    if str(node.op_type).startswith(("String", "Regex", "Tokenizer")):
        return "Strings are not converted: process the text in the app, and cut the graph after these nodes."
    return (
        "Define them with convert(functions=[...]), export standard operators in their place "
        "(see docs/operators.md), or cut the graph before them."
    )


def _interface_dtype(info: onnx.ValueInfoProto, role: str) -> c.DType:
    elem_type = info.type.tensor_type.elem_type
    if elem_type not in INTERFACE_DTYPES:
        raise ConversionError(
            f"{role} {info.name!r} has the element type {type_name(elem_type)}, which TFLite has no kernels for",
            hint="Export the model with float32, int32 or int64 here.",
        )
    if elem_type == onnx.TensorProto.DOUBLE:
        c.note("float64 arithmetic is done in float32: TFLite has no float64 kernels.")
    return INTERFACE_DTYPES[elem_type]


def _input(info: onnx.ValueInfoProto, sizes: Sequence[int | None], perm: _graph.Perm) -> c.Tensor:
    """Each dynamic size is a symbol of its own. Exporters reuse names such as "?" for sizes that differ."""
    builder = c.current()
    builder.source = (info.name, "input")
    tensor = builder.runtime_tensor(_graph.permuted(sizes, perm), _interface_dtype(info, "input"), info.name)
    builder.graph.inputs.append(c.value_of(tensor))
    _graph.set_origin(c.value_of(tensor), _graph.Origin(info.name, perm))
    elem_type = info.type.tensor_type.elem_type
    return halves.marked(
        c.transpose(_cast_at_interface(tensor, core_dtype(elem_type)), _graph.inverse(perm)), elem_type
    )


def _output(info: onnx.ValueInfoProto, result: c.Tensor, perm: _graph.Perm) -> ir.Value:
    builder = c.current()
    builder.source = (info.name, "output")
    dtype = result.dtype
    if info.type.tensor_type.elem_type:
        dtype = _interface_dtype(info, "output")
    elif result.declared in halves.HALVES:
        dtype = INTERFACE_DTYPES[result.declared]
    if dtype != result.dtype and not (result.is_float and "float" in dtype.name):
        raise InvalidModelError(f"output {info.name!r} is declared as {dtype} and computed as {result.dtype}")
    return _graph.local(builder.graph, c.value_of(_cast_at_interface(c.transpose(result, perm), dtype)))


def _cast_at_interface(tensor: c.Tensor, dtype: c.DType) -> c.Tensor:
    """To or from a float other than float32, which nothing but this cast may touch: older kernels abort on them."""
    if tensor.dtype == np.dtype(dtype):
        return tensor
    return c.emit("InterfaceCast", [tensor], tensor.shape, dtype, data=())
