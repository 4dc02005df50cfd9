"""What counts as agreement for each output: the user's criteria, or else a default for its precision."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from pytest_onnx2tf._candidate.runtimes import RUNTIMES
from pytest_onnx2tf._errors import UsageError, suggest
from pytest_onnx2tf._options.options import CRITERIA, Options
from pytest_onnx2tf._record.record import FileFacts
from pytest_onnx2tf._source.graph import SELECTING, Graph, attribute
from pytest_onnx2tf._source.model import Array, Model, Sample, is_float

# Kernels compute these to a fixed absolute error, however close to zero the result is.
ABSOLUTE_ERROR_OPS = frozenset(
    {"Sigmoid", "Tanh", "Erf", "Softplus", "HardSigmoid", "LogSoftmax", "Elu", "Selu", "Celu", "LSTM", "GRU", "RNN"}
    | {"Gelu", "Mish"}
)
_SQUASHING_OPS = ("Sigmoid", "Softmax", "Tanh")
_DEEP, _SQUASHED_SHARE = 50, 5e-4
_HALF_TYPES = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
_ROUNDING_OPS = frozenset({"QuantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul"})


@dataclass(frozen=True)
class Criterion:
    """All of these that are set must hold. A value is close if its error is within ``atol + rtol * |expected|``."""

    atol: float | None = None
    rtol: float = 0.0
    share: float = 0.0
    """``atol`` is at least this share of the output's scale."""
    min_cosine: float | None = None
    min_snr: float | None = None
    negligible: float = 0.0
    """An error too small for ``min_snr`` to mind."""
    top_k: int | None = None
    class_axis: int = -1
    min_agreement: float = 1.0
    """The share of rows for ``top_k``; without it, the share of values that must be close."""
    compare: Callable[[Array, Array], Any] | None = None
    given: bool = False
    """The user chose it, so nothing may overrule it."""


@dataclass(frozen=True)
class Precision:
    """The default criteria for one class of arithmetic."""

    name: str
    real: Criterion
    resolution: float
    """The absolute error to expect of a value between 0 and 1."""
    integer_agreement: float = 1.0
    """Indices and flags flip where the real numbers behind them are close."""
    reduced: bool = False
    """The candidate is meant to be coarser than the model, so its rounding is what is being judged."""


FLOAT32 = Precision("float32", Criterion(atol=0.0, share=1e-4, rtol=1e-3), 5e-7)
FLOAT16 = Precision("float16", Criterion(atol=0.0, share=1e-2, rtol=1e-2), 1e-3)
FLOAT16_WEIGHTS = Precision(
    "float16 weights", Criterion(atol=0.0, share=5e-2, min_agreement=0.999, min_snr=30.0), 1e-3, 0.98, True
)
FLOAT16_ARITHMETIC = Precision("float16 arithmetic", Criterion(min_snr=25.0), 2e-3, 0.95, True)
INT8 = Precision("int8", Criterion(min_snr=15.0), 1 / 256, 0.9, True)
# A byte holds 256 levels whether it is a weight or an activation, and 16-bit activations keep 8-bit weights.
_OF_FILE = {"float16": FLOAT16_WEIGHTS, "dynamic_int8": INT8, "int8": INT8, "int16": INT8}


def precision_of(model: Model, facts: FileFacts, runtime: str) -> Precision:
    """The coarsest arithmetic on the way, not counting what the file only took over from the model."""
    graph = model.graph
    if not graph.op_types.isdisjoint(_ROUNDING_OPS):
        return _quantized_model(sum(node.op_type in _ROUNDING_OPS for node in graph.every_node))
    own_weights = facts.precision == "dynamic_int8" and "DequantizeLinear" in graph.op_types
    if _OF_FILE.get(facts.precision) is INT8:
        return _quantized_model(1) if own_weights else INT8
    if facts.kind == "tflite" and RUNTIMES[runtime].float16:
        return FLOAT16_ARITHMETIC
    return FLOAT16 if _computes_in_half(graph) else _OF_FILE.get(facts.precision, FLOAT32)


def _quantized_model(roundings: int) -> Precision:
    """A value at a tie lands one step apart in two right implementations, and each later rounding spreads that."""
    real = Criterion(atol=0.0, share=min(0.1, 0.01 * roundings), min_snr=max(15.0, 46.0 - 6 * roundings.bit_length()))
    return Precision("a quantized model", real, 1 / 256)


def _computes_in_half(graph: Graph) -> bool:
    declared = (*graph.proto.graph.input, *graph.proto.graph.output)
    if any(info.type.tensor_type.elem_type in _HALF_TYPES for info in declared):
        return True
    return any(node.op_type == "Cast" and attribute(node, "to") in _HALF_TYPES for node in graph.every_node)


def default_criterion(graph: Graph, value: str, dtype: np.dtype[Any], precision: Precision) -> Criterion:
    """The criterion for an output or an intermediate value when the user has given none."""
    if not is_float(dtype):
        return Criterion(atol=0.0, min_agreement=precision.integer_agreement)
    node = graph.node_behind(value, SELECTING | {"Cast"})
    absolute = node is not None and node.op_type in ABSOLUTE_ERROR_OPS
    # Some kernels flush numbers that are too small for a normal float to zero.
    floor = precision.resolution if absolute else float(np.finfo(np.float16 if dtype.itemsize < 4 else "f").tiny)
    real = precision.real
    if real.atol is None:
        return replace(real, negligible=floor)
    # A deep network's logits are large, and their rounding error becomes an absolute error in a probability.
    squashed = node is not None and node.op_type in _SQUASHING_OPS and len(graph.nodes) >= _DEEP
    return replace(real, atol=floor, share=max(real.share, _SQUASHED_SHARE * squashed), negligible=floor)


def _setting(options: Options, keyword: str, output: str) -> Any:
    value = getattr(options, keyword)
    return value.get(output) if isinstance(value, Mapping) else value


def criterion_for(model: Model, output: str, dtype: np.dtype[Any], options: Options, precision: Precision) -> Criterion:
    """Whatever the user gives replaces the default whole: ``atol`` alone means an ``rtol`` of 0."""
    given = {key: value for key in CRITERIA if key != "mask" and (value := _setting(options, key, output)) is not None}
    if not is_float(dtype) and any(s.dtype is not None and is_float(s.dtype) for s in model.outputs.values()):
        # Beside real outputs, a general tolerance is not meant for the indices.
        given = {k: v for k, v in given.items() if k == "compare" or isinstance(getattr(options, k), Mapping)}
    if given.keys() <= {"class_axis"}:
        return default_criterion(model.graph, output, dtype, precision)
    if "rtol" in given or ("min_agreement" in given and not is_float(dtype) and "top_k" not in given):
        given.setdefault("atol", 0.0)
    if "min_agreement" in given and is_float(dtype):
        given.setdefault("top_k", 1)
    return Criterion(**given, given=True)


def mask_for(options: Options, output: str, sample: Sample, shape: tuple[int, ...]) -> Array | None:
    """Which values of the output count, if not all do."""
    mask = _setting(options, "mask", output)
    if mask is None:
        return None
    keep = np.asarray(sample[mask] if isinstance(mask, str) else mask(sample) if callable(mask) else mask) != 0
    for aligned in (keep.reshape(keep.shape + (1,) * (len(shape) - keep.ndim)), keep):
        if aligned.ndim <= len(shape) and all(m in (1, n) for m, n in zip(aligned.shape[::-1], shape[::-1])):
            if not keep.any() and all(shape):
                raise UsageError(f"The mask hides every value of the output {output!r}.")
            return np.broadcast_to(aligned, shape)
    raise UsageError(
        f"A mask of shape {list(keep.shape)} does not fit the output {output!r} of shape {list(shape)}. "
        "To mask only some outputs, give a mapping by output name."
    )


def check_names(model: Model, options: Options) -> None:
    """A misspelt name would leave a setting unenforced without a word."""
    masks = options.mask.values() if isinstance(options.mask, Mapping) else [options.mask]
    named: list[tuple[str, Any, str, Mapping[str, Any]]] = [
        *((keyword, getattr(options, keyword), "output", model.outputs) for keyword in CRITERIA),
        ("io_layout", options.io_layout, "input or output", model.inputs | model.outputs),
        ("mask", {mask: None for mask in masks if isinstance(mask, str)}, "input", model.inputs),
        *(("shapes", shapes, "input", model.inputs) for shapes in options.shapes),
        ("input_shapes", options.input_shapes, "input", model.inputs),
    ]
    for keyword, value, kind, known in named:
        for name in value if isinstance(value, Mapping) else ():
            if name not in known:
                raise UsageError(
                    f"{keyword} names {name!r}, which is not an {kind} of the model. {suggest(name, known)}"
                )
            if keyword.endswith("shapes") and not known[name].accepts(value[name]):
                raise UsageError(
                    f"{keyword} gives {name!r} the shape {list(value[name])}, not {known[name].shape_text}."
                )
