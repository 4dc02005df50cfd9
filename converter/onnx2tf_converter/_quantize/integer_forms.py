"""Write a node as an integer kernel, by the rule that the kernel table has for it."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._core import I8, DType
from onnx2tf_converter._graph import Array, attr, const_of, shape_of
from onnx2tf_converter._quantize import nodes
from onnx2tf_converter._quantize.channel_scalings import ChannelScaling
from onnx2tf_converter._quantize.rewriting import Rewriter
from onnx2tf_converter._quantize.scales import as_scale, covering_constant, symmetric
from onnx2tf_converter._quantize.selection import Reasons
from onnx2tf_converter._quantize.statistics import Statistics
from onnx2tf_converter._quantize.weights import Rounded, Rounding, exactly_rounded, memory_key, rounded
from onnx2tf_converter._tflite.integer_rules import Scaling
from onnx2tf_converter._tflite.quantization import ChannelQuantization, Quantization, quantized_constant

# XNNPACK refuses a result whose steps are 256 times finer than those of its arithmetic, and other kernels overflow.
_MAX_REFINEMENT = 64
# It also refuses to rescale a layer's sums by less than 2**-32.
_MIN_MULTIPLIER = 2.0**-30
# And it leaves a sum to a slow kernel if the steps of a term are 1024 times finer than the result's.
_MAX_TERM_REFINEMENT = 512


@dataclass(frozen=True)
class IntegerForms:
    dtype: DType
    scales: Mapping[ir.Value, Quantization]
    statistics: Mapping[ir.Value, Statistics]
    rounding: Rounding
    tables: Collection[Hashable]
    """The memory of the embedding tables. A layer that shares one shares its one scale too."""
    declined: Reasons = field(default_factory=dict)
    """The nodes written in float after all, for the scales that their operands came to have."""

    def write(self, out: Rewriter, node: ir.Node) -> None:
        if node.op_type in nodes.LAYERS:
            self._layer(out, node)
        elif node.op_type in ("Clip", "FakeQuantize", "Relu"):
            self._clamp(out, node)
        elif (table := nodes.table_of(node)) is not None:
            self._lookup(out, node, table)
        else:
            self._by_rule(out, node)

    def _quantization(self, out: Rewriter, value: ir.Value) -> Quantization:
        """The one that an operand comes in at no further cost."""
        array = const_of(value)
        if array is not None:
            return covering_constant(array, self.dtype)
        return out.quantization(value) or self.scales[value]

    def _result(self, node: ir.Node, finest: float) -> Quantization:
        """The planned quantization, made coarser if its steps are finer than the kernel takes."""
        planned = self.scales[node.outputs[0]]
        return planned if planned.scale >= finest else replace(planned, scale=as_scale(finest))

    def _by_rule(self, out: Rewriter, node: ir.Node) -> None:
        rule = nodes.rule_of(node)
        assert rule is not None
        positions = nodes.real_positions(node)
        if rule.scaling is Scaling.SHARED:
            given = [self.scales[node.outputs[0]]] * len(positions)
        else:
            given = [self._quantization(out, value) for value in nodes.real_operands(node)]
        if rule.symmetric is not None:
            given[rule.symmetric] = symmetric(given[rule.symmetric])
        if self.dtype in rule.steps and not _within_steps(nodes.real_operands(node), given, rule.steps[self.dtype]):
            self.declined[node] = f"the {self.dtype} kernel is wrong for values of this magnitude"
            out.copy(node, [value and out.real(value) for value in node.inputs])
            return
        result: Quantization | None = given[0]
        if rule.scaling is Scaling.FIXED:
            assert rule.fixed is not None
            result = rule.fixed[self.dtype]
        elif rule.scaling is Scaling.RESCALED:
            result = self._result(node, max(each.scale for each in given) / _MAX_REFINEMENT)
        elif rule.scaling is Scaling.PRODUCT:
            result = self._result(node, math.prod(each.scale for each in given) / _MAX_REFINEMENT)
        chosen = dict(zip(positions, given))
        if node.op_type in ("Add", "Sub") and result is not None:
            finest = as_scale(result.scale / _MAX_TERM_REFINEMENT)
            for at in (at for at in positions if const_of(node.inputs[at]) is not None):
                chosen[at] = replace(chosen[at], scale=max(chosen[at].scale, finest))
        inputs = [
            value and (out.quantized(value, chosen[at]) if at in chosen else out.real(value))
            for at, value in enumerate(node.inputs)
        ]
        out.copy(node, inputs, result)

    def _clamp(self, out: Rewriter, node: ir.Node) -> None:
        """Bringing a value to the result's scale saturates it, which is often all of the clamp."""
        x, (value,) = _graph.required(node), node.outputs
        quantization = self.scales[value]
        made = out.quantized(x, quantization)
        for op_type, bound, limit in zip(("Max", "Min"), nodes.bounds_of(node), quantization.limits):
            level = quantization.quantize(np.array(bound))
            if level != limit:
                made = out.add(op_type, [made, quantized_constant(level, quantization)], shape_of(value), quantization)
        if const_of(made) is not None:
            made = out.add("Identity", [made], shape_of(value), quantization)
        elif not made.is_graph_input() and len(nodes.readers(x)) == 1 and not x.is_graph_output():
            _graph.set_origin(made, None)
        out.bind(value, made)

    def _lookup(self, out: Rewriter, node: ir.Node, table: Array) -> None:
        """The scale covers the whole table, and not just the rows that the samples read."""
        levels, scales = self.rounding.to_int8(table, None)
        quantization = Quantization(I8, as_scale(scales.item()))
        rows = [quantized_constant(levels, quantization), out.real(_graph.required(node, 1))]
        made = out.add("Gather", rows, shape_of(node.outputs[0]), quantization, axis=attr(node, "axis"))
        if self.dtype != I8:  # LiteRT 2.1.2 has no QUANTIZE from int8 to int16.
            made = out.requantize(out.dequantize(made), Quantization(self.dtype, as_scale(quantization.scale / 256)))
        out.bind(node.outputs[0], made)

    def _layer(self, out: Rewriter, node: ir.Node) -> None:
        x, weights, axis = _graph.required(node), nodes.weights_of(node), nodes.filter_axis(node)
        assert weights is not None
        stored = const_of(_graph.operand(node, 2))
        bias = np.zeros(weights.shape[axis]) if stored is None else stored.astype(np.float64)
        given = self._quantization(out, x)
        filters = self.rounding.to_int8(weights, None if memory_key(weights) in self.tables else axis)
        filters, result = self._fitted(node, given, weights, filters, bias)
        bias = bias - self._mean_error(node, weights, filters)
        out.copy(node, [out.quantized(x, given), *self._parameters(given, filters, axis, bias)], result)

    def write_scaling(self, scaling: ChannelScaling, out: Rewriter, node: ir.Node) -> None:
        """`node` adds the shifts. The product before it is not written."""
        given, (value,) = self._quantization(out, scaling.operand), node.outputs
        weights, bias = scaling.factors.reshape(1, 1, 1, -1), scaling.shifts.astype(np.float64)
        filters, result = self._fitted(node, given, weights, exactly_rounded(weights), bias)
        inputs = [out.quantized(scaling.operand, given), *self._parameters(given, filters, 3, bias)]
        window: dict[str, Any] = {"strides": (1, 1), "dilations": (1, 1), "group": weights.size}
        out.bind(value, out.add("Conv", inputs, shape_of(value), result, activation=attr(node, "activation"), **window))

    def _fitted(
        self, node: ir.Node, given: Quantization, weights: Array, filters: Rounded, bias: Array
    ) -> tuple[Rounded, Quantization]:
        """The filters and the result's quantization, with steps that the kernel's arithmetic can take."""
        result = self._result(node, given.scale * float(filters.scales.max()) / _MAX_REFINEMENT)
        # A channel with next to no weights, as a pruned one, needs coarser steps for its bias to fit.
        bias_limit = 2.0**29 if self.dtype == I8 else 2.0**38
        least = np.maximum(np.abs(bias) / bias_limit, result.scale * _MIN_MULTIPLIER) / given.scale
        least = least.reshape(filters.scales.shape) if filters.scales.size > 1 else least.max()
        if (filters.scales < least).any():
            filters = rounded(weights, np.maximum(filters.scales, least))
            result = self._result(node, given.scale * float(filters.scales.max()) / _MAX_REFINEMENT)
        return filters, result

    def _parameters(self, given: Quantization, filters: Rounded, axis: int, bias: Array) -> list[ir.Value]:
        steps = filters.scales.reshape(-1)
        bias_steps = (given.scale * steps.astype(np.float64)).astype(np.float32)
        bias_levels = np.rint(bias / bias_steps).astype(np.int32 if self.dtype == I8 else np.int64)
        return [
            quantized_constant(filters.levels, ChannelQuantization(steps, axis)),
            quantized_constant(bias_levels, ChannelQuantization(bias_steps, 0)),
        ]

    def _mean_error(self, node: ir.Node, weights: Array, filters: Rounded) -> Array | float:
        """What rounding the weights adds to each output channel on average."""
        seen = self.statistics.get(_graph.required(node))
        means = None if seen is None else seen.channel_means
        if means is None or node.op_type == "ConvTranspose":
            return 0.0

        def summed_over_window() -> Array:
            error = filters.levels * filters.scales - weights
            return error if node.op_type == "Dense" else np.einsum("ohwi,h,w->oi", error, *_tap_shares(node))

        errors = self.rounding.remembered((node, filters.scales.tobytes()), summed_over_window)
        groups = attr(node, "group", 1)
        errors = errors.T if nodes.filter_axis(node) else errors
        by_group = errors.reshape(groups, -1, errors.shape[1])
        return (by_group @ means.reshape(groups, -1, 1)).reshape(-1)


def _within_steps(operands: Sequence[ir.Value], given: Sequence[Quantization], limits: nodes.Range) -> bool:
    """A constant may have finer steps: it only needs to be as exact as the other operand."""
    finest, coarsest = limits
    computed = [each.scale for value, each in zip(operands, given) if const_of(value) is None]
    return all(scale >= finest for scale in computed) and all(each.scale <= coarsest for each in given)


def _tap_shares(conv: ir.Node) -> Iterator[Array]:
    """For the rows and the columns of a filter: at which share of its places each meets the input, and not padding."""
    sizes, taps, places = (shape_of(value)[1:3] for value in (conv.inputs[0], conv.inputs[1], conv.outputs[0]))
    windows = zip(attr(conv, "strides"), attr(conv, "dilations"), attr(conv, "pads", (0, 0)))
    for size, count, length, (stride, dilation, pad) in zip(sizes, taps, places, windows):
        assert isinstance(count, int)
        if isinstance(size, int) and isinstance(length, int) and length:
            read = np.arange(count)[:, None] * dilation + np.arange(length) * stride - pad
            yield ((read >= 0) & (read < size)).mean(1, np.float32)
        else:
            yield np.ones(count, np.float32)
