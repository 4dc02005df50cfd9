"""Quantization: the stage between the finished float graph and the file.

`calibration` observes the float graph, `selection` and `scales` plan what becomes integers, the forms rewrite it,
`search` makes the choices that take measuring, and `report` says what was lost. docs/quantized.md has the method.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from onnx2tf_converter import _graph
from onnx2tf_converter._core import Builder, DType
from onnx2tf_converter._errors import OptionError
from onnx2tf_converter._io_dtypes import IoDtypes
from onnx2tf_converter._lower.model import CoreModel
from onnx2tf_converter._quantize import report, search
from onnx2tf_converter._quantize.calibration import Calibration, channel_statistics, file_samples, first_samples
from onnx2tf_converter._quantize.dynamic_scales import cancel_dynamic_scales
from onnx2tf_converter._quantize.equalizing import equalize, find_stretches
from onnx2tf_converter._quantize.forms import use_integer_forms
from onnx2tf_converter._quantize.measuring import measure
from onnx2tf_converter._quantize.quantizer import Quantizer
from onnx2tf_converter._quantize.report import FloatOperator, LayerRounding
from onnx2tf_converter._quantize.request import MODES, QuantizeRequest, read_request
from onnx2tf_converter._quantize.running import Sample
from onnx2tf_converter._quantize.selection import named_nodes
from onnx2tf_converter._quantize.small_weights import handle_small_weights

__all__ = [
    "MODES",
    "FloatOperator",
    "LayerRounding",
    "QuantizeRequest",
    "QuantizedFile",
    "cancel_dynamic_scales",
    "handle_small_weights",
    "quantize",
    "read_request",
]


@dataclass(frozen=True)
class QuantizedFile:
    tflite: bytes
    operators: Counter[str]
    notes: tuple[str, ...]
    float_operators: tuple[FloatOperator, ...]
    worst_layers: tuple[LayerRounding, ...]


def quantize(core: CoreModel, builder: Builder, request: QuantizeRequest, io_dtypes: IoDtypes) -> QuantizedFile:
    if request.activations is not None:
        _require_scales(core, request)
        use_integer_forms(core.graph, builder)
    kept = named_nodes(core, request.keep_float)
    calibration = None
    if request.calibration is not None:
        samples = file_samples(request, core)
        if request.activations is not None and not builder.model_quantizes:
            samples = _equalize(core, samples, request.activations)
        calibration = Calibration(core, with_statistics=request.activations is not None)
        calibration.read(samples)
    statistics = {} if calibration is None else calibration.statistics
    quantizer = Quantizer(
        core, builder.target, request, io_dtypes, statistics, kept, "weights" in builder.model_quantizes
    )

    rule = search.best_rule(quantizer, [] if calibration is None else calibration.held_out)
    more_floats = {}
    if calibration is not None:
        calibration.finish()
        if request.min_snr is not None:
            more_floats = search.layers_to_keep(quantizer, rule, calibration.examples, request.min_snr)
    attempt = quantizer.write(rule, more_floats)

    left, worst = report.float_operators(attempt, core.graph), report.worst_layers(attempt, quantizer)
    notes = [f"The file is quantized to {request.mode}, so it is less precise than the model."]
    notes += report.float_notes(attempt, left)
    if calibration is not None and request.activations is not None:
        notes += report.calibration_notes(quantizer)
    if calibration is not None:
        errors = measure(attempt.tflite, calibration.held_out or calibration.examples, by_axis=True)
        notes += report.loss_notes(attempt, quantizer, errors, worst)
    return QuantizedFile(attempt.tflite, attempt.operators, tuple(notes), left, worst)


def _equalize(core: CoreModel, samples: Iterator[tuple[str, Sample]], dtype: DType) -> Iterator[tuple[str, Sample]]:
    """By the first samples. Returns them all again."""
    stretches = find_stretches(core.graph)
    first = first_samples(samples) if stretches else []
    if first:
        observed = [value for stretch in stretches for value in stretch.observed]
        equalize(core.graph, stretches, channel_statistics(core, observed, first), dtype)
    return itertools.chain(first, samples)


def _require_scales(core: CoreModel, request: QuantizeRequest) -> None:
    has_scales = any(node.op_type == "FakeQuantize" for inner in _graph.all_graphs(core.graph) for node in inner)
    if request.calibration is None and not has_scales:
        raise OptionError(
            f"{request.mode} needs calibration samples, as the model has no {request.mode} scales of its own",
            hint="Give some real inputs (the command needs --calibration PATH), or use dynamic_int8.",
        )
