"""Inputs and outputs that are a quantized model's own integers. For integer kernels they become quantized tensors.

    int8 x -> DequantizeLinear ... QuantizeLinear -> int8 y    ->    x -> FakeQuantize ... FakeQuantize -> y

The core graph holds real numbers there, and the file has the model's dtype and scale.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import onnx_ir as ir

from onnx2tf_converter import _core as c
from onnx2tf_converter import _graph
from onnx2tf_converter._core.own_scales import INPUT_TWIN, OwnScale, fake_quantize, reals_of, scales_seen

PORT_DTYPES = (c.I8, c.U8, c.I16)


def offer_inputs(values: Iterable[ir.Value]) -> None:
    """The first node that dequantizes one of these gives it its scale."""
    for value in values:
        if value.dtype is not None and value.dtype.numpy() in PORT_DTYPES:
            value.meta[INPUT_TWIN] = None


def claimed_inputs(graph: ir.Graph) -> Iterator[tuple[ir.Value, OwnScale, ir.Value]]:
    """Ends the offer. Each comes with its scale, and the value that has stood for its real numbers."""
    for value in graph.inputs:
        if (claim := value.meta.pop(INPUT_TWIN, None)) is not None:
            own, twin = claim
            yield value, own, twin


def make_real(value: ir.Value, own: OwnScale, twin: ir.Value) -> None:
    """Whatever still reads the input as integers gets them by rounding."""
    builder, shape, dtype = c.current(), _graph.shape_of(value), value.dtype
    readers = [use for use in value.uses() if use.node.op_type != "Dim"]
    value.dtype = ir.DataType.FLOAT
    reals, levels = _graph.new_value(shape, value.dtype), _graph.new_value(shape, dtype)
    steps = [
        ir.Node("", "Identity", [operand], outputs=[result], name=value.name, doc_string="input")
        for operand, result in ((value, reals), (reals, levels))
    ]
    builder.graph.insert_before(builder.graph[0], steps)
    for reader, position in readers:
        reader.replace_input_with(position, levels)
    _graph.replace(twin, reals)
    builder.rewrite(steps[1], lambda x: c.cast(c.round_even(x / own.scale) + own.zero_point, own.dtype))
    builder.rewrite(steps[0], lambda x: fake_quantize(x, own))


def real_output(levels: c.Tensor) -> tuple[OwnScale, c.Tensor] | None:
    """The scale and the real numbers of an output, if the model has only moved it about since it quantized it."""
    if levels.const is not None or levels.dtype not in PORT_DTYPES:
        return None
    for own in scales_seen():
        if own.dtype == levels.dtype and (reals := reals_of(levels, own)) is not None:
            return own, fake_quantize(reals, own)
    return None
