"""One model, from which files can be written under any range rule and with any further nodes in float."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._core import I8, U8, Target
from onnx2tf_converter._errors import ConversionError, OptionError
from onnx2tf_converter._graph import shape_of
from onnx2tf_converter._io_dtypes import IoDtypes, ports_of
from onnx2tf_converter._lower.model import CoreModel
from onnx2tf_converter._quantize import nodes, selection
from onnx2tf_converter._quantize.channel_scalings import channel_scalings
from onnx2tf_converter._quantize.integer_forms import IntegerForms
from onnx2tf_converter._quantize.ranges import RangeRule, calibrated_ranges, implied_ranges
from onnx2tf_converter._quantize.request import QuantizeRequest
from onnx2tf_converter._quantize.rewriting import Form, Rewriter, new_value
from onnx2tf_converter._quantize.scales import plan_integers
from onnx2tf_converter._quantize.selection import Reasons
from onnx2tf_converter._quantize.statistics import Statistics
from onnx2tf_converter._quantize.weight_forms import WeightForms, stored_weights, weight_position
from onnx2tf_converter._quantize.weights import Rounding, memory_key
from onnx2tf_converter._tflite.model import write_tflite
from onnx2tf_converter._tflite.quantization import Quantization, port_quantization


@dataclass(frozen=True)
class Attempt:
    """A quantized file."""

    tflite: bytes
    operators: Counter[str]
    floats: Reasons
    """The nodes that the precision would reach, and that are left in float."""
    scales: Mapping[ir.Value, Quantization]
    integer_ports: Collection[ir.Value]
    float_ports: Mapping[str, str]
    """The inputs and outputs that would be integers by default and are not, each with the reason."""


class Quantizer:
    def __init__(
        self,
        core: CoreModel,
        target: Target,
        request: QuantizeRequest,
        io_dtypes: IoDtypes,
        statistics: Mapping[ir.Value, Statistics],
        kept: Reasons,
        has_own_scales: bool,
    ) -> None:
        self.core, self.request, self.statistics = core, request, statistics
        self.rounding = Rounding(request.per_channel, has_own_scales)
        self._target, self._io_dtypes = target, io_dtypes
        every_node = [node for inner in _graph.all_graphs(core.graph) for node in inner]
        self.weighted = [node for node in every_node if weight_position(node) is not None]
        self._tables = {memory_key(stored_weights(node)) for node in self.weighted if node.op_type == "Gather"}
        self._exact = selection.exact_nodes(core.graph)
        self._kept = self._exact | kept
        for node in self.weighted:
            if (reason := selection.unroundable_weights(node, stored_weights(node), request.mode)) is not None:
                self._kept[node] = reason
        if request.activations is not None:
            self._kept |= selection.coarse_attention(core.graph, statistics, request.activations)

    def write(self, rule: RangeRule, more_floats: Reasons | None = None) -> Attempt:
        floats = self._kept | (more_floats or {})
        if self.request.activations is not None:
            return self._with_integers(rule, floats)
        out = Rewriter(self._weight_forms(self.request.mode, floats, self.weighted))
        left = {node: floats[node] for node in self.weighted if node in floats}
        return Attempt(*self._file(out, {}, {}), left, {}, (), {})

    def _weight_forms(self, mode: str, floats: Reasons, weighted: Collection[ir.Node]) -> dict[ir.Node, Form]:
        form = WeightForms(mode, self.rounding, self._tables).write
        return {node: form for node in weighted if node not in floats}

    def _with_integers(self, rule: RangeRule, floats: Reasons) -> Attempt:
        graph, dtype = self.core.graph, self.request.activations
        assert dtype is not None
        seen = {value: statistics.range for value, statistics in self.statistics.items()}
        ranges = calibrated_ranges(graph, self.statistics, rule, dtype) if seen else implied_ranges(graph)
        masked = selection.masked_values(graph, seen, dtype)
        ports, float_ports = self._ports(masked)
        float_outputs = [value for value in graph.outputs if value not in ports]
        left = selection.decoding_nodes(float_outputs, seen) | selection.nodes_without_integer_form(
            graph, masked, dtype
        )
        left |= floats
        left = {node: why for node, why in left.items() if nodes.handles_reals(node) and node.op_type != "FakeQuantize"}
        plan = plan_integers(graph, ranges, left, ports, dtype)
        for name, value in ports_of(self.core):
            if (
                name not in self.core.own_ports
                and value in ports
                and value not in plan.scales
                and value.producer() not in plan.integer_nodes
            ):
                float_ports[name] = self._must_be_float(name, value, "the model has no scale for it")
        ports = {
            value: ports[value] for name, value in ports_of(self.core) if value in ports and name not in float_ports
        }

        # Inside loops and branches there are no statistics, and the weights alone are quantized.
        forms = self._weight_forms("dynamic_int8", floats, [node for node in self.weighted if node.graph is not graph])
        integer = IntegerForms(dtype, plan.scales, self.statistics, self.rounding, self._tables)
        forms.update(dict.fromkeys(plan.integer_nodes, integer.write))
        if dtype == I8 and self.request.per_channel and "DEPTHWISE_CONV_2D" not in self._target.avoid:
            for node, scaling in channel_scalings(plan.integer_nodes).items():
                forms[node] = functools.partial(integer.write_scaling, scaling)
                forms[scaling.product] = lambda out, node: None
        file = self._file(Rewriter(forms), ports, plan.scales)
        return Attempt(*file, plan.floats | integer.declined, plan.scales, ports, float_ports)

    def _ports(self, masked: Collection[ir.Value]) -> tuple[dict[ir.Value, str], dict[str, str]]:
        """The dtypes of the inputs and outputs that are to be integers, and why others cannot be."""
        ports, float_ports = {}, {}
        for name, value in ports_of(self.core):
            if name in self.core.own_ports:
                self._refuse_another_dtype(name)
                continue
            asked = self._io_dtypes.asked(name, value)
            if not nodes.is_real(value) or asked == "float32":
                continue
            if value in masked:
                float_ports[name] = self._must_be_float(name, value, "its values are too far apart for one scale")
            elif asked is None and value.is_graph_input() and selection.sets_indices(value, self._exact):
                float_ports[name] = "the model only makes whole numbers of it, such as sizes or indices"
            else:
                ports[value] = asked or self._io_dtypes.for_reals[0]
        return ports, float_ports

    def _refuse_another_dtype(self, name: str) -> None:
        own = str(self.core.own_ports[name].dtype)
        if (asked := self._io_dtypes.by_name.get(name, own)) != own:
            raise OptionError(f"io_dtype cannot make {name!r}, which is {own}, {asked}", hint=f"It can be {own}.")

    def _must_be_float(self, name: str, value: ir.Value, reason: str) -> str:
        """Refuses where the user asked for integers in so many words."""
        if (asked := self._io_dtypes.asked(name, value)) is not None:
            raise ConversionError(
                f"{name!r} cannot be {asked}: {reason}",
                hint=f"Give io_dtype={{{name!r}: 'float32'}}{'' if self.statistics else ', or calibration samples'}.",
            )
        return reason

    def _file(
        self, out: Rewriter, ports: Mapping[ir.Value, str], scales: Mapping[ir.Value, Quantization]
    ) -> tuple[bytes, Counter[str]]:
        core = self.core
        for name, value in zip(core.input_names, core.graph.inputs):
            assert value.dtype is not None
            out.source = name, "input"
            if name in core.own_ports:
                outer: Quantization | None = port_quantization(core.own_ports[name])
            else:
                outer = _at_port(scales[value], ports[value]) if value in ports else None
            made = new_value(shape_of(value), outer or value.dtype)
            out.graph.inputs.append(made)
            out.bind(value, made if outer is None else out.requantize(made, _signed(outer)))
        out.write_nodes(core.graph)
        for name, value in zip(core.output_names, core.graph.outputs):
            producer = value.producer()
            out.source = (name, "output") if producer is None else (producer.name, producer.doc_string)
            if name in core.own_ports:
                outer = port_quantization(core.own_ports[name])
                out.graph.outputs.append(out.requantize(out.quantized(value, _signed(outer)), outer))
            elif value in ports:
                inner = out.quantization(value) or scales[value]
                out.graph.outputs.append(out.requantize(out.quantized(value, inner), _at_port(inner, ports[value])))
            else:
                out.graph.outputs.append(out.real(value))
        return write_tflite(replace(core, graph=out.graph), self._target)


def _signed(outer: Quantization) -> Quantization:
    return Quantization(I8, outer.scale, outer.zero_point - 128) if outer.dtype == U8 else outer


def _at_port(quantization: Quantization, dtype: str) -> Quantization:
    return Quantization(U8, quantization.scale, quantization.zero_point + 128) if dtype == "uint8" else quantization
