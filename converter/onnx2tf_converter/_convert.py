"""The pipeline: load, lower, layout, emit."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, overload

import onnx_ir as ir

from onnx2tf_converter import _graph, _passes, _quantize
from onnx2tf_converter._collector import collecting_between_runs
from onnx2tf_converter._core import Builder, Target
from onnx2tf_converter._core.arithmetic import fit_elementwise_rank
from onnx2tf_converter._errors import OptionError, suggest
from onnx2tf_converter._files import write_atomically
from onnx2tf_converter._interface import InputShapes, WantedLayouts
from onnx2tf_converter._layout import to_channels_last
from onnx2tf_converter._layout.apply import FORCED_BY
from onnx2tf_converter._layout.classes import BROADCASTING, UNARY
from onnx2tf_converter._load import ModelSource, load_model, path_of
from onnx2tf_converter._lower.model import CoreModel, lower_model
from onnx2tf_converter._saved_model.conversion import SavedModelConversion
from onnx2tf_converter._tflite.devices import tflite_target
from onnx2tf_converter._tflite.expansions import expand_operators
from onnx2tf_converter._tflite.gpu import suit_gpu
from onnx2tf_converter._tflite.model import count_operators, write_tflite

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
    disable: Iterable[str] = ...,
    max_rank: int | None = ...,
    grouped_conv: bool = ...,
    avoid: Iterable[str] = ...,
    preset: str | None = ...,
    quantize: str | None = ...,
    calibration: _quantize.Samples | None = ...,
) -> Conversion: ...
@overload
def convert(
    model: ModelSource,
    *,
    target: Literal["saved_model"],
    io_layout: WantedLayouts = ...,
    input_shapes: InputShapes | None = ...,
    disable: Iterable[str] = ...,
    grouped_conv: bool = ...,
) -> SavedModelConversion: ...
def convert(
    model: ModelSource,
    *,
    target: str = "tflite",
    io_layout: WantedLayouts = "onnx",
    input_shapes: InputShapes | None = None,
    disable: Iterable[str] = (),
    max_rank: int | None = None,
    grouped_conv: bool = True,
    avoid: Iterable[str] = (),
    preset: str | None = None,
    quantize: str | None = None,
    calibration: _quantize.Samples | None = None,
) -> Conversion | SavedModelConversion:
    """Convert an ONNX model to TFLite or to a SavedModel, or raise `ConversionError`.

    Args:
        model: A path, the bytes of a file, or a `ModelProto`. It is never changed.
        target: "saved_model" needs the `tensorflow` extra, and takes none of the options that are about TFLite.
        io_layout: "onnx" keeps the shapes of inputs and outputs. "channels_last" moves axis 1 last in each of
            rank 4 or 5. A mapping by name sets single tensors, of rank 3 too, to either of those or to a permutation.
        input_shapes: Sizes for dynamic axes, by input name and in ONNX's axis order. None or -1 stays dynamic.
        disable: Names of `PASSES` to leave out.
        max_rank: The highest rank of any tensor in the file.
        grouped_conv: False splits grouped convolutions, except depthwise ones.
        avoid: TFLite operators that the file must not have, such as "GELU".
        preset: "gpu" sets the limits of LiteRT's GPU accelerator.
        quantize: "float16", "dynamic_int8" or "int8". It needs the `quantize` extra.
        calibration: For "int8": real inputs, each a mapping from input names to arrays in ONNX's axis order.
    """
    disabled = _passes.checked_names(disable)
    if target == "saved_model":
        for name, value in {
            "max_rank": max_rank,
            "avoid": avoid or None,
            "preset": preset,
            "quantize": quantize,
        }.items():
            if value is not None:
                raise OptionError(f"{name} is an option for TFLite, and the target is a SavedModel")
        return _to_saved_model(model, io_layout, input_shapes, disabled, grouped_conv)
    if target != "tflite":
        raise OptionError(f"there is no target named {target!r}", hint=suggest(target, ("tflite", "saved_model")))
    if quantize is not None:
        _quantize.check_request(quantize, calibration)
    elif calibration is not None:
        raise OptionError("calibration samples are used only with quantize='int8'")
    builder = Builder(tflite_target(preset, max_rank, grouped_conv, avoid))
    with builder.active(), collecting_between_runs():
        core = build_core(model, io_layout, input_shapes, disabled)
        expand_operators(core.graph, builder)
        choose_layouts(core.graph, disabled)
        if builder.target.gpu:
            suit_gpu(core.graph, builder)
        tflite, operators = write_tflite(core, builder.target)
    notes = list(builder.notes)
    if quantize is not None:
        tflite, losses = _quantize.quantize(tflite, quantize, _quantize.in_file_layout(calibration, core.layouts))
        operators = count_operators(tflite)
        notes += losses
    return Conversion(tflite, dict(operators), remaining_transposes(core.graph), tuple(notes))


def _to_saved_model(
    model: ModelSource,
    io_layout: WantedLayouts,
    input_shapes: InputShapes | None,
    disabled: Collection[str],
    grouped_conv: bool,
) -> SavedModelConversion:
    # These import TensorFlow.
    from onnx2tf_converter._saved_model.kernels import KERNELS
    from onnx2tf_converter._saved_model.model import write_saved_model

    builder = Builder(Target(KERNELS, grouped_conv=grouped_conv))
    with builder.active(), collecting_between_runs():
        core = build_core(model, io_layout, input_shapes, disabled)
        choose_layouts(core.graph, disabled)
        data, input_keys, operators = write_saved_model(core)
    interface = tuple(input_keys), tuple(core.output_names), dict(core.layouts)
    transposes = remaining_transposes(core.graph)
    return SavedModelConversion(data, *interface, dict(operators), transposes, tuple(builder.notes))


def build_core(
    model: ModelSource, io_layout: WantedLayouts, input_shapes: InputShapes | None, disabled: Collection[str]
) -> CoreModel:
    """Load and lower a model into the current builder, and simplify it. The loaded proto is freed on the way."""
    core = lower_model(load_model(model, weights=False), path_of(model), io_layout, input_shapes)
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
