"""Build the quantized graph beside the float one, which stays as it is for the next attempt."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._graph import Size, const_of, shape_of
from onnx2tf_converter._tflite.quantization import Quantization, quantization_of, quantized_constant, with_quantization

Form: TypeAlias = Callable[["Rewriter", ir.Node], None]
"""Writes one node of the float graph."""

# With a larger ratio of scales, the 32-bit arithmetic of QUANTIZE overflows. Several steps saturate as one would.
_MAX_GAIN = 2**14


def _as_it_is(out: Rewriter, node: ir.Node) -> None:
    if node.op_type == "Dim":
        out.copy(node, [out.counterpart(_graph.required(node))])
    else:
        out.copy(node, [value and out.real(value) for value in node.inputs])


class Rewriter:
    """Values of the float graph are the arguments named `value`, and the new graph's are the results."""

    def __init__(self, forms: Mapping[ir.Node, Form], outer: dict[ir.Value, ir.Value] | None = None) -> None:
        self.graph = ir.Graph([], [], nodes=[])
        self.source: tuple[str | None, str | None] = ("", "")
        """The name and operator of the ONNX node that new nodes stand for."""
        self._forms = forms
        self._counterparts = outer or {}
        self._shared: dict[Hashable, ir.Value] = {}

    def write_nodes(self, graph: ir.Graph) -> None:
        for node in graph:
            self.source = node.name, node.doc_string
            self._forms.get(node, _as_it_is)(self, node)

    def counterpart(self, value: ir.Value) -> ir.Value:
        """As its producer made it: in float or quantized."""
        array = const_of(value)
        return self._counterparts[value] if array is None else self.shared(value, lambda: _graph.constant(array))

    def bind(self, value: ir.Value, counterpart: ir.Value) -> None:
        self._counterparts[value] = counterpart
        if _graph.origin(counterpart) is None:
            _graph.set_origin(counterpart, _graph.origin(value))

    def shared(self, key: Hashable, make: Callable[[], ir.Value]) -> ir.Value:
        """A value that is made once in this graph."""
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]

    def quantization(self, value: ir.Value) -> Quantization | None:
        found = quantization_of(self.counterpart(value))
        return found if isinstance(found, Quantization) else None

    def real(self, value: ir.Value) -> ir.Value:
        """In its original dtype."""
        made = self.counterpart(value)
        return made if quantization_of(made) is None else self.shared((value, None), lambda: self.dequantize(made))

    def quantized(self, value: ir.Value, quantization: Quantization) -> ir.Value:
        if (array := const_of(value)) is not None:
            return quantized_constant(quantization.quantize(array), quantization)
        return self.requantize(self.counterpart(value), quantization)

    def requantize(self, made: ir.Value, quantization: Quantization) -> ir.Value:
        own = quantization_of(made)
        if own == quantization:
            return made
        if isinstance(own, Quantization) and own.scale > quantization.scale * _MAX_GAIN:
            made = self.requantize(made, replace(quantization, scale=quantization.scale * _MAX_GAIN / 2))
        return self.shared((made, quantization), lambda: self.add("Quantize", [made], shape_of(made), quantization))

    def dequantize(self, made: ir.Value) -> ir.Value:
        return self.add("Dequantize", [made], shape_of(made))

    def add(
        self,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        shape: Sequence[Size],
        kind: Quantization | ir.DataType = ir.DataType.FLOAT,
        **attributes: Any,
    ) -> ir.Value:
        """A further node, with one result."""
        result = new_value(shape, kind)
        attrs = [_graph.make_attr(name, value) for name, value in attributes.items() if value is not None]
        self._append(op_type, inputs, attrs, [result])
        return result

    def copy(self, node: ir.Node, inputs: Sequence[ir.Value | None], quantization: Quantization | None = None) -> None:
        """The same node on other operands. Its real results get the quantization, if there is one."""
        results = []
        for value in node.outputs:
            assert value.dtype is not None
            kind = quantization if quantization is not None and value.dtype == ir.DataType.FLOAT else value.dtype
            results.append(new_value(shape_of(value), kind))
            self.bind(value, results[-1])
        attrs = [
            _graph.make_attr(name, self._nested(node, found.value)) if found.type == ir.AttributeType.GRAPH else found
            for name, found in node.attributes.items()
        ]
        self._append(node.op_type, inputs, attrs, results)

    def _append(
        self, op_type: str, inputs: Sequence[ir.Value | None], attrs: Sequence[ir.Attr], results: Sequence[ir.Value]
    ) -> None:
        name, operator = self.source
        self.graph.append(ir.Node("", op_type, inputs, attrs, outputs=results, name=name, doc_string=operator))

    def _nested(self, node: ir.Node, graph: ir.Graph) -> ir.Graph:
        inner = Rewriter(self._forms, {value: self.real(value) for value in _graph.captured(node)})
        for value in graph.inputs:
            inner.graph.inputs.append(_graph.new_value(shape_of(value), value.dtype))
            inner.bind(value, inner.graph.inputs[-1])
        inner.write_nodes(graph)
        inner.graph.outputs.extend(map(inner.real, graph.outputs))
        return inner.graph


def new_value(shape: Sequence[Size], kind: Quantization | ir.DataType) -> ir.Value:
    if isinstance(kind, Quantization):
        return with_quantization(_graph.new_value(shape, _graph.ir_dtype(kind.dtype)), kind)
    return _graph.new_value(shape, kind)
