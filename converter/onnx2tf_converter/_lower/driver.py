"""Walks ONNX nodes and calls their lowerings. Dispatch, scoping and error context live here, once."""

from __future__ import annotations

import dataclasses
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx
from onnx import AttributeProto

from onnx2tf_converter import _core as c
from onnx2tf_converter import _graph, _limits
from onnx2tf_converter._errors import ConversionError, InvalidModelError
from onnx2tf_converter._load import read_tensor
from onnx2tf_converter._lower import halves, registry, validity
from onnx2tf_converter._lower.nested import Branching, BranchResult, Subgraph, settled
from onnx2tf_converter._lower.order import check_nesting, live_nodes, nested_graphs, node_name, refuse_sparse
from onnx2tf_converter._lower.types import stored_constant

_FAILED_AT = "The converter failed while lowering node"


def default_opset(imports: Iterable[onnx.OperatorSetIdProto], fallback: int = 1) -> int:
    """Of several imports the last holds, as in ONNX Runtime."""
    versions = [entry.version for entry in imports if entry.domain in registry.DEFAULT_DOMAINS]
    return versions[-1] if versions else fallback


@dataclass
class ModelContext:
    """What all the scopes of one model share."""

    path: Path | None
    functions: Mapping[tuple[str, str, str], onnx.FunctionProto]
    stored_types: set[int] = field(default_factory=set)

    def tensor(self, proto: onnx.TensorProto) -> c.Tensor:
        array = read_tensor(proto, self.path)
        c.current().fold_budget += _limits.FOLD_BYTES_PER_WEIGHT_BYTE * array.nbytes
        self.stored_types.add(proto.data_type)
        return stored_constant(array, proto.data_type)

    def unsupported(self, nodes: Iterable[onnx.NodeProto], opset: int, seen: set[object]) -> Iterator[onnx.NodeProto]:
        for node in nodes:
            key = (node.domain, node.op_type, node.overload)
            if (function := self.functions.get(key)) is not None:
                if key not in seen:
                    seen.add(key)
                    yield from self.unsupported(function.node, default_opset(function.opset_import, opset), seen)
            elif registry.find(node.op_type, opset, node.domain) is None:
                yield node
            for graph in nested_graphs(node):
                yield from self.unsupported(graph.node, opset, seen)


@dataclass(frozen=True)
class Scope:
    """The names that a graph or a function body can see. Initializers stay protos until a node reads them."""

    source: ModelContext
    opset: int
    values: ChainMap[str, Any] = field(default_factory=ChainMap)
    depth: int = 0
    arguments: Mapping[str, AttributeProto] | None = None
    """The attributes of the call, inside a function body."""

    def get(self, name: str) -> Any:
        for values in self.values.maps:
            if name in values:
                if isinstance(values[name], onnx.TensorProto):
                    values[name] = self.source.tensor(values[name])
                return values[name]
        raise InvalidModelError(f"nothing produces {name!r}")

    def enter(self, graph: onnx.GraphProto, inputs: Mapping[str, Any]) -> Scope:
        refuse_sparse(graph)
        return self._nested(self.values.new_child({tensor.name: tensor for tensor in graph.initializer} | dict(inputs)))

    def run(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> list[Any]:
        """Lower `nodes`, which are in order, and return the named values."""
        return settled(self._trace(nodes, outputs))

    def _trace(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> BranchResult:
        builder = c.current()
        caller = builder.source
        for index, node in enumerate(nodes):
            # The nodes of a function body go by the name of the call: that is the node in the user's graph.
            if self.arguments is None:
                builder.source = (node_name(node), str(node.op_type))
            try:
                results = self._lower(node)
                if isinstance(results, Branching):
                    rest = nodes[index + 1 :]
                    return results.run(lambda values: self._resume(node, values, rest, outputs))  # noqa: B023
                self._bind(node, results)
            except ConversionError as error:
                raise error._at(*builder.source, self.opset if self.arguments is None else None) from None
            except Exception as error:
                _name_node(error, *builder.source)
                raise
        builder.source = caller
        return [self.get(name) for name in outputs]

    def _resume(
        self, node: onnx.NodeProto, results: Sequence[Any], rest: Sequence[onnx.NodeProto], outputs: Sequence[str]
    ) -> BranchResult:
        scope = self._nested(self.values.new_child())
        scope._bind(node, list(results))
        return scope._trace(rest, outputs)

    def _nested(self, values: ChainMap[str, Any], **changes: Any) -> Scope:
        check_nesting(self.depth)
        return dataclasses.replace(self, values=values, depth=self.depth + 1, **changes)

    def _bind(self, node: onnx.NodeProto, results: Any) -> None:
        results = results if isinstance(results, list) else [results]
        for index, name in enumerate(node.output):
            if not name:
                continue
            if index >= len(results) or results[index] is None:
                raise ConversionError(f"its output {index} ({name!r}) is not supported")
            self.values[name] = results[index]
            value = getattr(results[index], "value", None)
            if self.arguments is None and value is not None and _graph.origin(value) is None:
                _graph.set_origin(value, _graph.Origin(str(name), tuple(range(results[index].rank))))

    def _lower(self, node: onnx.NodeProto) -> Any:
        c.current().count_node()
        inputs = [self.get(name) if name else None for name in node.input]
        attributes = dict(self._attributes(node))
        function = self.source.functions.get((node.domain, node.op_type, node.overload))
        if function is not None:
            return self._call(function, inputs, attributes, function.attribute_proto)
        operator = registry.find(node.op_type, self.opset, node.domain)
        if operator is None:
            raise ConversionError(f"it needs the operator {node.op_type}, which is not supported")
        while operator.lowering is not None and inputs and inputs[-1] is None:
            inputs.pop()
        operator.check(inputs, attributes)
        schema = operator.schema
        if schema is not None and schema.since_version > self.opset:
            c.note(f"Opset {self.opset} has no {schema.name}, so it is read as in opset {schema.since_version}.")
        if schema is not None and operator.lowering is None:
            defaults = [formal.default_value for formal in schema.attributes.values()]
            return self._call(self._body(schema, node, inputs, attributes), inputs, attributes, defaults)
        results = self._apply(operator, node, inputs, attributes)
        if operator.keeps_type and inputs and isinstance(first := inputs[0], c.Tensor) and first.declared is not None:
            # A 4-bit zero point stays one, however it is reshaped on its way to the operator that reads its type.
            for result in results if isinstance(results, list) else [results]:
                if isinstance(result, c.Tensor) and result.const is not None and result.dtype == first.dtype:
                    result.declared = first.declared
        return halves.carried(schema, inputs, attributes, results)

    def _apply(
        self,
        operator: registry.OperatorDefinition,
        node: onnx.NodeProto,
        inputs: list[Any],
        attributes: dict[str, AttributeProto],
    ) -> Any:
        """Call the operator's lowering."""
        assert operator.lowering is not None
        # An optimisation hint of opset 1, with no effect on results.
        attributes.pop("consumed_inputs", None)
        if unknown := attributes.keys() - operator.parameters:
            raise ConversionError(f"its attribute {min(unknown)!r} is not supported")
        keywords = {name: self._attribute_value(attribute) for name, attribute in attributes.items()}
        opset = self.opset if operator.schema is None else max(self.opset, operator.schema.since_version)
        if "opset" in operator.parameters and "opset" not in operator.attribute_types:
            keywords["opset"] = opset
        if "outputs" in operator.parameters:
            keywords["outputs"] = tuple(map(bool, node.output))
        try:
            return operator.lowering(*inputs, **keywords)
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
            call = validity.standalone_node(node, attributes)
            objection = operator.schema and validity.objection(operator.schema, opset, call, inputs)
            if not objection:
                raise
            raise InvalidModelError(f"ONNX's checks reject it: {objection}") from error

    def _attributes(self, node: onnx.NodeProto) -> Iterator[tuple[str, AttributeProto]]:
        for attribute in node.attribute:
            if not attribute.ref_attr_name:
                yield attribute.name, attribute
            elif self.arguments and attribute.ref_attr_name in self.arguments:
                yield attribute.name, self.arguments[attribute.ref_attr_name]

    def _attribute_value(self, attribute: AttributeProto) -> Any:
        match attribute.type:
            case AttributeProto.TENSOR:
                return self.source.tensor(attribute.t)
            case AttributeProto.GRAPH:
                return Subgraph(attribute.g, lambda inputs: self._run_subgraph(attribute.g, inputs))
            case AttributeProto.STRING:
                return attribute.s.decode(errors="replace")
            case AttributeProto.STRINGS:
                return [text.decode(errors="replace") for text in attribute.strings]
        return onnx.helper.get_attribute_value(attribute)

    def _run_subgraph(self, graph: onnx.GraphProto, inputs: Sequence[Any]) -> BranchResult:
        stored = {tensor.name for tensor in graph.initializer}
        names = [info.name for info in graph.input if info.name not in stored]
        if len(names) != len(inputs):
            raise InvalidModelError(f"its subgraph takes {len(names)} inputs and is given {len(inputs)}")
        outputs = [info.name for info in graph.output]
        declared = {info.name: info.type.tensor_type.elem_type for info in graph.input}
        values = {name: halves.marked(value, declared[name]) for name, value in zip(names, inputs)}
        return self.enter(graph, values)._trace(live_nodes(graph.node, outputs), outputs)

    def _call(
        self,
        function: onnx.FunctionProto,
        inputs: Sequence[Any],
        attributes: Mapping[str, AttributeProto],
        defaults: Iterable[AttributeProto],
    ) -> list[Any]:
        values = ChainMap(dict.fromkeys(function.input) | dict(zip(function.input, inputs)))
        arguments = {default.name: default for default in defaults if default.type} | dict(attributes)
        scope = self._nested(values, opset=default_opset(function.opset_import, self.opset), arguments=arguments)
        nodes = live_nodes(function.node, function.output)
        # A body that was built for this call leaves out the optional outputs that the call does not have.
        made = {name for node in nodes for name in node.output}.union(function.input)
        names = [name for name in function.output if name in made]
        results = dict(zip(names, scope.run(nodes, names)))
        return [results.get(name) for name in function.output]

    def _body(
        self, schema: Any, node: onnx.NodeProto, inputs: Sequence[Any], attributes: Mapping[str, AttributeProto]
    ) -> onnx.FunctionProto:
        """The specification's own definition of an operator, in terms of others."""
        versions = schema.function_opset_versions or schema.context_dependent_function_opset_versions
        version = max((v for v in versions if v <= self.opset), default=min(versions))
        if schema.has_function:
            return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))
        call = validity.standalone_node(node, attributes)
        types = [validity.type_proto(tensor).SerializeToString() for tensor in inputs]
        try:
            body = schema.get_context_dependent_function_with_opset_version(version, call.SerializeToString(), types)
        except (RuntimeError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise InvalidModelError(f"ONNX does not define it for these inputs and attributes ({error})") from None
        if not body:
            raise InvalidModelError("ONNX does not define it for these inputs and attributes")
        return onnx.FunctionProto.FromString(body)


def _name_node(error: Exception, name: str, op_type: str) -> None:
    """Say where the converter failed. Of nested nodes, the innermost is the first to be asked."""
    if not any(note.startswith(_FAILED_AT) for note in getattr(error, "__notes__", ())):
        error.add_note(f"{_FAILED_AT} {name!r} ({op_type}).")
