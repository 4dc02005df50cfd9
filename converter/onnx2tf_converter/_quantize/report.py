"""What a quantized file loses, and the option that would save it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._graph import Array
from onnx2tf_converter._quantize import nodes
from onnx2tf_converter._quantize.measuring import OutputError, decibels
from onnx2tf_converter._quantize.quantizer import Attempt, Quantizer
from onnx2tf_converter._quantize.selection import unlike_joins
from onnx2tf_converter._quantize.weight_forms import stored_weights
from onnx2tf_converter._tflite.integer_rules import Scaling

# In dB. It is also what the check asks of an int8 file by default.
_USABLE_SNR = 15
# A part with less has kept little more than its sign.
_USABLE_PART_SNR = 6
# Of an output of whole numbers, in dB: a quarter of them are wrong.
_USABLE_AGREEMENT = 6
# Of an output whose size depends on the data: by this share it is too long or too short.
_USABLE_SIZE_ERROR = 0.25
# A part that spans fewer steps than this is lost.
_USABLE_STEPS = 16
_WORST_LAYERS = 5
_NAMED_IN_A_NOTE = 5


@dataclass(frozen=True)
class FloatOperator:
    """An ONNX node that computes in float32, in whole or in part, in a quantized file."""

    node: str
    op_type: str
    reason: str

    def __str__(self) -> str:
        return f"{self.op_type} {self.node!r} stays in float: {self.reason}"


@dataclass(frozen=True)
class LayerRounding:
    """An ONNX node, and the signal-to-noise ratio that its own rounding leaves."""

    node: str
    op_type: str
    snr_db: float

    def __str__(self) -> str:
        return f"{self.op_type} {self.node!r} ({self.snr_db:.1f} dB)"


def float_operators(attempt: Attempt, graph: ir.Graph) -> tuple[FloatOperator, ...]:
    found: dict[str, FloatOperator] = {}
    for node in (node for inner in _graph.all_graphs(graph) for node in inner if node in attempt.floats):
        if node.name and node.doc_string:
            found.setdefault(node.name, FloatOperator(node.name, node.doc_string or "", attempt.floats[node]))
    return tuple(found.values())


def worst_layers(attempt: Attempt, quantizer: Quantizer) -> tuple[LayerRounding, ...]:
    """By the rounding of their weights and of their results, each by itself."""
    graph, weighted = quantizer.core.graph, set(quantizer.weighted)
    found: dict[str | None, tuple[float, ir.Node]] = {}
    for node in (node for inner in _graph.all_graphs(graph) for node in inner if node not in attempt.floats):
        noise = quantizer.rounding.relative_noise(stored_weights(node)) if node in weighted else 0.0
        value = node.outputs[0]
        if nodes.scaling_of(node) is not Scaling.KEPT and value in attempt.scales and value in quantizer.statistics:
            noise += quantizer.statistics[value].rounding_noise(attempt.scales[value])
        if noise > found.get(node.name, (0, None))[0]:
            found[node.name] = noise, node
    worst = sorted(found.values(), key=lambda pair: -pair[0])[:_WORST_LAYERS]
    return tuple(LayerRounding(node.name or "", node.doc_string or "", decibels(1, noise)) for noise, node in worst)


def float_notes(attempt: Attempt, left: Sequence[FloatOperator]) -> Iterator[str]:
    for name, reason in attempt.float_ports.items():
        yield f"{name!r} stays float32: {reason}."
    if left:
        named = "; ".join(f"{each.op_type} {each.node!r}, as {each.reason}" for each in left[:_NAMED_IN_A_NOTE])
        rest = len(left) - _NAMED_IN_A_NOTE
        more = f"; and {rest} more, which float_operators (--why-float) lists" if rest > 0 else ""
        yield f"Left in float: {named}{more}."


def loss_notes(
    attempt: Attempt, quantizer: Quantizer, errors: Sequence[OutputError], worst: Sequence[LayerRounding]
) -> Iterator[str]:
    core, mode = quantizer.core, quantizer.request.mode
    ranges = {value: statistics.range for value, statistics in quantizer.statistics.items()}
    for name, value, error in zip(core.output_names, core.graph.outputs, errors):
        if error.size_error > error.count * _USABLE_SIZE_ERROR:
            yield (
                f"The output {name!r} is mostly lost in {mode}: on the calibration samples it is {error.size_error} "
                f"elements off its size of {error.count}. Try keep_float on the nodes that choose its entries."
            )
        elif not error.signal:
            continue
        elif not error.is_real:
            if error.snr < _USABLE_AGREEMENT:
                share = error.noise / error.signal
                yield f"The output {name!r} is mostly lost in {mode}: {share:.0%} of it differs. Try keep_float."
        elif error.snr < _USABLE_SNR:
            yield (
                f"The output {name!r} is mostly lost in {mode}: its SNR on the calibration samples is "
                f"{error.snr:.1f} dB. {_remedy(quantizer, worst)}"
            )
        elif (part := _lost_part(value, attempt, ranges)) is not None:
            yield (
                f"Part of the output {name!r} is lost in {mode}: {part}. "
                "With io_dtype='float32' (--io-dtype float32) the parts are joined in float."
            )
        elif not _holds_probabilities(value) and (entries := _lost_entries(error, core.layouts[name])) is not None:
            last = value.producer()
            yield (
                f"Part of the output {name!r} is lost in {mode}: {entries}, being far smaller than the rest. "
                f"Try io_dtype='float32' with keep_float={[last and last.name]}."
            )


def _remedy(quantizer: Quantizer, worst: Sequence[LayerRounding]) -> str:
    layers = f" The worst layers: {', '.join(map(str, worst))}." if worst else ""
    if quantizer.request.activations is None:
        return f"Raise min_snr, or try float16.{layers}"
    return f"Try min_snr=20 with io_dtype='float32', or dynamic_int8.{layers}"


def calibration_notes(quantizer: Quantizer) -> Iterator[str]:
    """An input that the samples never vary, such as an empty state, gives no ranges for its values in use."""
    for name, value in zip(quantizer.core.input_names, quantizer.core.graph.inputs):
        seen = quantizer.statistics.get(value)
        if seen is not None and seen.range[0] == seen.range[1] and nodes.readers(value):
            found = f"{seen.low:g} throughout" if seen.samples else "empty"
            yield (
                f"The input {name!r} is {found} in the calibration samples, so the file may clip or lose any other "
                "value of it. If it varies in use, as a state does, calibrate on such values too."
            )


def _lost_part(output: ir.Value, attempt: Attempt, ranges: dict[ir.Value, nodes.Range]) -> str | None:
    for join in unlike_joins(output, ranges):
        scale = attempt.scales.get(join.outputs[0] if join not in attempt.floats else output)
        if scale is None or output not in attempt.integer_ports:
            continue
        for part in nodes.real_operands(join):
            low, high = ranges.get(part, (0, 0))
            if 0 < high - low < _USABLE_STEPS * scale.scale:
                origin = _graph.origin(part)
                what = "one part" if origin is None else repr(origin.name)
                return (
                    f"{nodes.label(join)} gives all its parts steps of {scale.scale:.3g}, "
                    f"and {what} spans only {low:.3g} to {high:.3g}"
                )
    return None


def _holds_probabilities(output: ir.Value) -> bool:
    """Those of unlikely classes round to 0, and are not missed."""
    node = output.producer()
    while node is not None and nodes.scaling_of(node) is Scaling.KEPT:
        node = _graph.required(node).producer()
    return node is not None and nodes.scaling_of(node) is Scaling.FIXED


def _lost_entries(error: OutputError, layout: Sequence[int]) -> str | None:
    for (axis, size), (signal, noise) in error.by_axis.items():
        lost = (signal > 0) & (noise > signal * 10 ** (-_USABLE_PART_SNR / 10))
        if size > 1 and lost.any() and error.count >= _USABLE_STEPS * size:
            return f"entries {_spans(np.flatnonzero(lost))} of its axis {layout[axis]}"
    return None


def _spans(indices: Array) -> str:
    """Such as "1, 4 to 83"."""
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
    named = [f"{run[0]} to {run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs]
    return ", ".join(named[:_NAMED_IN_A_NOTE] + ["..."] * (len(named) > _NAMED_IN_A_NOTE))
