"""The pipeline: load, lower, layout, emit."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, overload

import onnx
import onnx_ir as ir

from onnx2tf_converter import _graph, _passes, _quantize
from onnx2tf_converter._collector import collecting_between_runs
from onnx2tf_converter._core import Builder, Target, current, note
from onnx2tf_converter._core.arithmetic import fit_elementwise_rank
from onnx2tf_converter._errors import OptionError, suggest
from onnx2tf_converter._files import write_atomically
from onnx2tf_converter._interface import InputShapes, WantedLayouts
from onnx2tf_converter._io_dtypes import IoDtype, narrow_int64, read_io_dtypes
from onnx2tf_converter._layout import to_channels_last
from onnx2tf_converter._layout.apply import FORCED_BY
from onnx2tf_converter._layout.classes import BROADCASTING, UNARY
from onnx2tf_converter._load import ModelSource, load_model, path_of
from onnx2tf_converter._lower.model import CoreModel, lower_model
from onnx2tf_converter._lower.runtime_limits import note_runtime_limits
from onnx2tf_converter._saved_model.conversion import SavedModelConversion
from onnx2tf_converter._tflite.devices import tflite_target
from onnx2tf_converter._tflite.expansions import expand_operators
from onnx2tf_converter._tflite.gpu import suit_gpu
from onnx2tf_converter._tflite.model import write_tflite

# Casts fit their own rank, and an Identity is only ever an output.
_ELEMENTWISE = {*UNARY, *BROADCASTING} - {"Cast", "Identity"}


@dataclass(frozen=True)
class RemainingTranspose:
    """A transpose in the converted model, and the two things that need its tensor in different layouts."""

    perm: tuple[int, ...]
    after: str
    before: str

    def __str__(self) -> str:
        return f"TRANSPOSE {list(self.perm)} between {self.after} and {self.before}"


@dataclass(frozen=True)
class Conversion:
    """A converted model."""

    tflite: bytes = field(repr=False)
    operators: Mapping[str, int]
    """How many of each TFLite operator the file has."""
    transposes: tuple[RemainingTranspose, ...]
    notes: tuple[str, ...]
    """The ways in which the file differs from the model, such as lower precision."""
    float_operators: tuple[_quantize.FloatOperator, ...] = ()
    """The nodes that `quantize` left in float32, each with the reason."""
    worst_layers: tuple[_quantize.LayerRounding, ...] = ()
    """The nodes that lose the most by their own rounding, the worst first."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file atomically."""
        write_atomically(path, self.tflite)


@overload
def convert(
    model: ModelSource,
    *,
    target: Literal["tflite"] = ...,
    io_layout: WantedLayouts = ...,
    input_shapes: InputShapes | None = ...,
    functions: Iterable[onnx.FunctionProto] = ...,
    disable: Iterable[str] = ...,
    max_rank: int | None = ...,
    grouped_conv: bool = ...,
    avoid: Iterable[str] = ...,
    preset: str | None = ...,
    quantize: str | None = ...,
    calibration: object = ...,
    preprocess: Callable[[Path], Any] | None = ...,
    io_dtype: IoDtype | None = ...,
    keep_float: str | Iterable[str] = ...,
    min_snr: float | None = ...,
    per_channel: bool = ...,
) -> Conversion: ...
@overload
def convert(
    model: ModelSource,
    *,
    target: Literal["saved_model"],
    io_layout: WantedLayouts = ...,
    input_shapes: InputShapes | None = ...,
    functions: Iterable[onnx.FunctionProto] = ...,
    disable: Iterable[str] = ...,
    grouped_conv: bool = ...,
) -> SavedModelConversion: ...
def convert(
    model: ModelSource,
    *,
    target: str = "tflite",
    io_layout: WantedLayouts = "onnx",
    input_shapes: InputShapes | None = None,
    functions: Iterable[onnx.FunctionProto] = (),
    disable: Iterable[str] = (),
    max_rank: int | None = None,
    grouped_conv: bool = True,
    avoid: Iterable[str] = (),
    preset: str | None = None,
    quantize: str | None = None,
    calibration: object = None,
    preprocess: Callable[[Path], Any] | None = None,
    io_dtype: IoDtype | None = None,
    keep_float: str | Iterable[str] = (),
    min_snr: float | None = None,
    per_channel: bool = True,
) -> Conversion | SavedModelConversion:
    """Convert an ONNX model to TFLite or to a SavedModel, or raise `ConversionError`.

    Args:
        model: A path, the bytes of a file, or a `ModelProto`. It is never changed.
        target: "saved_model" needs the `tensorflow` extra, and takes none of the options that are about TFLite.
        io_layout: "onnx" keeps the shapes of inputs and outputs. "channels_last" moves axis 1 last in each of
            rank 4 or 5. A mapping by name sets single tensors, of rank 3 too, to either of those or to a permutation.
        input_shapes: Sizes for dynamic axes, by input name and in ONNX's axis order. None or -1 stays dynamic.
        functions: Definitions of custom operators in terms of standard ones, matched by domain and name.
        disable: Names of `PASSES` to leave out.
        max_rank: The highest rank of any tensor in the file.
        grouped_conv: False splits grouped convolutions, except depthwise ones.
        avoid: TFLite operators that the file must not have, such as "GELU".
        preset: "gpu" sets the limits of LiteRT's GPU accelerator.
        quantize: "float16", "dynamic_int8" or "dynamic_int4" for the weights; "int8" or "int16" for activations too.
        calibration: Real inputs in ONNX's axis order, in any form that a check's `inputs` takes. "int8" and "int16"
            need them unless the model is quantized itself, and so does `min_snr`.
        preprocess: Turns the path of each file of `calibration`, such as a photo, into a sample.
        io_dtype: "int8" (the default of "int8"), "uint8" or "float32" for the real inputs and outputs, and "int32"
            for the int64 ones. A list gives one of each kind, and a mapping sets single tensors by name.
        keep_float: ONNX nodes to leave in float32: their names, globs of names, or operator types.
        min_snr: Keep as few layers in float32 as bring each real output to this signal-to-noise ratio, in dB.
        per_channel: False gives each layer's weights one scale, for accelerators that take no more.
    """
    disabled = _passes.checked_names(disable)
    request = _quantize.read_request(quantize, calibration, preprocess, keep_float, min_snr, per_channel)
    if target == "saved_model":
        for name, value in {
            "max_rank": max_rank,
            "avoid": avoid or None,
            "preset": preset,
            "quantize": quantize,
            "io_dtype": io_dtype,
        }.items():
            if value is not None:
                raise OptionError(f"{name} is an option for TFLite, and the target is a SavedModel")
        return _to_saved_model(model, io_layout, input_shapes, functions, disabled, grouped_conv)
    if target != "tflite":
        raise OptionError(f"there is no target named {target!r}", hint=suggest(target, ("tflite", "saved_model")))
    io_dtypes = read_io_dtypes(io_dtype, quantize)
    limits = replace(tflite_target(preset, max_rank, grouped_conv, avoid), int32_indices=io_dtypes.has_int32)
    builder = Builder(limits if request is None else request.applied_to(limits))
    with builder.active(), collecting_between_runs():
        core = build_core(model, io_layout, input_shapes, disabled, functions)
        expand_operators(core.graph, builder)
        if builder.target.integer_activations is not None:
            # A spelt-out hard-swish ends in a factor, which would cost an operator and a rounding.
            folding = [step for step in _passes.BEFORE_LAYOUT if step.name == "fold_affine"]
            _passes.run(folding, core.graph, _graph.CORE, disabled)
        if request is None and not builder.target.gpu and not builder.target.avoid:
            _passes.run(_passes.FOR_XNNPACK, core.graph, _graph.CORE, disabled)
        note_runtime_limits(core.graph)
        choose_layouts(core.graph, disabled)
        if builder.target.gpu:
            suit_gpu(core.graph, builder)
        narrow_int64(core, io_dtypes)
        if not builder.target.requantizes:
            _quantize.handle_small_weights(core.graph, rescale=quantize == "float16" or builder.target.gpu)
        if request is None:
            _note_unused_quantization(builder)
            tflite, operators = write_tflite(core, builder.target)
            return Conversion(tflite, dict(operators), remaining_transposes(core.graph), tuple(builder.notes))
    # The collector runs again here, as a search leaves many graphs behind.
    with builder.active():
        file = _quantize.quantize(core, builder, request, io_dtypes)
    notes, transposes = (*builder.notes, *file.notes), remaining_transposes(core.graph)
    return Conversion(file.tflite, dict(file.operators), transposes, notes, file.float_operators, file.worst_layers)


def _note_unused_quantization(builder: Builder) -> None:
    for scales, mode, kernels in (("static", "int8", "integer"), ("dynamic", "dynamic_int8", "hybrid")):
        if scales in builder.model_quantizes:
            note(
                "The model is quantized, and the file computes its exact results in float32. "
                f"With quantize={mode!r} (--quantize {mode}) it becomes {kernels} kernels, which are faster."
            )
            return


def _to_saved_model(
    model: ModelSource,
    io_layout: WantedLayouts,
    input_shapes: InputShapes | None,
    functions: Iterable[onnx.FunctionProto],
    disabled: Collection[str],
    grouped_conv: bool,
) -> SavedModelConversion:
    # These import TensorFlow.
    from onnx2tf_converter._saved_model.kernels import KERNELS
    from onnx2tf_converter._saved_model.model import write_saved_model

    builder = Builder(Target(KERNELS, grouped_conv=grouped_conv))
    with builder.active(), collecting_between_runs():
        core = build_core(model, io_layout, input_shapes, disabled, functions)
        choose_layouts(core.graph, disabled)
        data, input_keys, operators = write_saved_model(core)
    interface = tuple(input_keys), tuple(core.output_names), dict(core.layouts)
    transposes = remaining_transposes(core.graph)
    return SavedModelConversion(data, *interface, dict(operators), transposes, tuple(builder.notes))


def build_core(
    model: ModelSource,
    io_layout: WantedLayouts,
    input_shapes: InputShapes | None,
    disabled: Collection[str],
    functions: Iterable[onnx.FunctionProto] = (),
) -> CoreModel:
    """Load and lower a model into the current builder, and simplify it. The loaded proto is freed on the way."""
    core = lower_model(load_model(model, weights=False), path_of(model), io_layout, input_shapes, functions)
    if "dynamic" in current().model_quantizes and current().target.requantizes:
        _quantize.cancel_dynamic_scales(core.graph)
    _passes.run(_passes.BEFORE_LAYOUT, core.graph, replace(_graph.CORE, keep_weights=core.half_weights), disabled)
    return core


def choose_layouts(graph: ir.Graph, disabled: Collection[str]) -> None:
    for inner in list(_graph.all_graphs(graph)):
        to_channels_last(inner)
    _passes.run([_passes.LAYOUT], graph, _graph.CORE, disabled)
    for node in [node for inner in _graph.all_graphs(graph) for node in inner if node.op_type in _ELEMENTWISE]:
        fit_elementwise_rank(node)
    _passes.run(_passes.AFTER_LAYOUT, graph, _graph.CORE, disabled)


def remaining_transposes(graph: ir.Graph) -> tuple[RemainingTranspose, ...]:
    found = []
    for node in (node for inner in _graph.all_graphs(graph) for node in inner if node.op_type == "Transpose"):
        unmoved = f"{node.doc_string} {node.name!r}"
        found.append(RemainingTranspose(_graph.attr(node, "perm"), *node.meta.get(FORCED_BY, (unmoved, unmoved))))
    return tuple(found)
