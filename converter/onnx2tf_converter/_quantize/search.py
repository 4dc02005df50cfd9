"""The choices that are made by writing files and measuring them: the range rule, and the layers to keep in float."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import onnx_ir as ir

from onnx2tf_converter._errors import ConversionError, OptionError
from onnx2tf_converter._quantize import nodes
from onnx2tf_converter._quantize.calibration import Example
from onnx2tf_converter._quantize.measuring import OutputError, lowest_snr, measure, relative_noise
from onnx2tf_converter._quantize.quantizer import Quantizer
from onnx2tf_converter._quantize.ranges import RULES, RangeRule
from onnx2tf_converter._quantize.running import with_progress
from onnx2tf_converter._quantize.selection import Reasons

Layer: TypeAlias = Sequence[ir.Node]
"""A node with weights, and those that follow it up to the next."""

# A rule that clips more must lower the noise by this factor, as the examples are few.
_MIN_GAIN = 0.95
# The layers are chosen on a few examples, and should serve for others too. In standard errors of their SNR.
_CAUTION = 2
# Ranking takes a file for each layer. Whether enough are kept is told on all examples, as a few hold most of the noise.
_MOST_TO_RANK = 20


def best_rule(quantizer: Quantizer, held_out: Sequence[Example]) -> RangeRule:
    """By the error on examples that did not set the ranges. With none, nothing is clipped."""
    best, *others = RULES.values()
    if not held_out or quantizer.request.activations is None:
        return best
    least = relative_noise(measure(quantizer.write(best).tflite, held_out))
    for rule in with_progress(others, "choosing ranges", "rules"):
        noise = relative_noise(measure(quantizer.write(rule).tflite, held_out))
        if noise < least * _MIN_GAIN:
            best, least = rule, noise
    return best


def layers_to_keep(quantizer: Quantizer, rule: RangeRule, examples: Sequence[Example], target: float) -> Reasons:
    """Few layers whose staying in float brings each output to `target` decibels."""

    def in_float(kept: Iterable[Layer]) -> Reasons:
        return {node: f"min_snr={target:g} needs it" for layer in kept for node in layer}

    def errors(kept: Iterable[Layer], most: int | None = None) -> list[OutputError]:
        return measure(quantizer.write(rule, in_float(kept)).tflite, examples[:most])

    def suffices(kept: Sequence[Layer], caution: float) -> bool:
        return lowest_snr(errors(kept), caution) >= target

    if not any(output.dtype.kind == "f" and output.any() for example in examples for output in example.outputs):
        raise OptionError(
            "min_snr has nothing to measure: on these samples the model gives no real number but 0",
            hint="Use keep_float, or export the scores as an output too.",
        )
    if suffices([], _CAUTION):
        return {}
    layers = _layers(quantizer)
    if (reachable := lowest_snr(errors(layers))) < target:
        raise _out_of_reach(quantizer, target, reachable)

    def noise_alone(layer: Layer) -> float:
        return relative_noise(errors((other for other in layers if other is not layer), _MOST_TO_RANK))

    noises = [noise_alone(layer) for layer in with_progress(layers, "ranking layers", "layers")]
    ranked = [layers[at] for at in sorted(range(len(layers)), key=noises.__getitem__, reverse=True)]
    for caution in (_CAUTION, 0):
        kept = _fewest(ranked, suffices, caution)
        if not _main_layers(quantizer, layers) <= {layer[0] for layer in kept}:
            return in_float(kept)
    raise ConversionError(
        f"min_snr={target:g} is met only with every layer in float", hint="Lower min_snr, or choose a finer precision."
    )


def _fewest(
    ranked: Sequence[Layer], suffices: Callable[[Sequence[Layer], float], bool], caution: float
) -> Sequence[Layer]:
    """All of them, if no fewer will do."""
    kept = ranked[: bisect.bisect_left(range(len(ranked)), True, key=lambda count: suffices(ranked[:count], caution))]
    # The noises of layers do not simply add up, so one of these may be needless after all. Among so many tries
    # some would pass by luck, so each must pass by twice the margin.
    for layer in with_progress(kept[-2::-1], "trying layers", "layers"):
        if suffices(fewer := [other for other in kept if other is not layer], 2 * caution):
            kept = fewer
    return kept


def _main_layers(quantizer: Quantizer, layers: Sequence[Layer]) -> set[ir.Node]:
    """The first nodes of the layers without which a file is not worth calling quantized."""
    first = {layer[0] for layer in layers}
    return {node for node in first if node.op_type in nodes.PRODUCTS or node in quantizer.weighted} or first


def _out_of_reach(quantizer: Quantizer, target: float, reachable: float) -> ConversionError:
    return ConversionError(
        f"min_snr={target:g} cannot be met: with every layer in float, the rounding of the {quantizer.request.mode} "
        f"inputs and outputs leaves {reachable:.1f} dB",
        hint="Give io_dtype='float32', or lower min_snr.",
    )


def _layers(quantizer: Quantizer) -> list[Layer]:
    graph = quantizer.core.graph
    if quantizer.request.activations is None:
        return [[node] for node in quantizer.weighted]
    layers: list[list[ir.Node]] = [[node] for node in quantizer.weighted if node.graph is not graph]
    numbers: dict[ir.Node | None, int] = {}
    for node in filter(nodes.handles_reals, graph):
        before = [numbers[value.producer()] for value in nodes.real_operands(node) if value.producer() in numbers]
        if node.op_type in nodes.PRODUCTS or not before:
            before = [len(layers)]
            layers.append([])
        numbers[node] = max(before)
        layers[numbers[node]].append(node)
    return list(layers)
