"""What counts as agreement for each output: the user's criteria, or else a default for its precision."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pytest_onnx2tf._candidate.precision import Storage
from pytest_onnx2tf._candidate.runtimes import Runtime
from pytest_onnx2tf._compare.measures import Criterion
from pytest_onnx2tf._compare.precision import Precision, precision_of_value
from pytest_onnx2tf._errors import UsageError, suggest
from pytest_onnx2tf._options.options import CRITERIA, Options
from pytest_onnx2tf._source.graph import RESHAPING, SELECTING, Graph
from pytest_onnx2tf._source.model import Array, Model, Sample, is_float
from pytest_onnx2tf._worker.functions import local_function

# Kernels compute these to a fixed absolute error, however close to zero the result is.
ABSOLUTE_ERROR_OPS = frozenset(
    {"Sigmoid", "Tanh", "Erf", "Softplus", "HardSigmoid", "LogSoftmax", "Elu", "Selu", "Celu", "LSTM", "GRU", "RNN"}
    | {"Gelu", "Mish", "Swish", "FastGelu", "BiasGelu", "QuickGelu", "ReduceLogSumExp"}
)
_SQUASHING_OPS = ("Sigmoid", "Softmax", "Tanh")
_DEEP, _SQUASHED_SHARE = 50, 5e-4


def output_precisions(
    model: Model, storages: Mapping[str, Storage], runtime: Runtime, kind: str
) -> dict[str, Precision]:
    """``storages`` says how coarsely the file computes each output. Only a TFLite file runs on the ``runtime``."""
    float16_runtime = kind == "tflite" and runtime.float16
    return {
        name: precision_of_value(model.graph, name, storages.get(name, "float32"), float16_runtime)
        for name in model.outputs
    }


def default_criterion(graph: Graph, value: str, dtype: np.dtype[Any], precision: Precision) -> Criterion:
    """The criterion for an output or an intermediate value when the user has given none."""
    if not is_float(dtype):
        return Criterion(atol=0.0, min_agreement=precision.integer_agreement)
    node = graph.node_behind(value, SELECTING | {"Cast"})
    op_type = None if node is None else node.op_type
    # Some kernels flush numbers that are too small for a normal float to zero.
    floor = float(np.finfo(np.float16 if dtype.itemsize < 4 else np.float32).tiny)
    if op_type in ABSOLUTE_ERROR_OPS:
        floor = precision.resolution
    criterion = replace(precision.real, negligible=floor)
    if criterion.atol is None:
        return criterion
    # A deep network's logits are large, and their rounding error becomes an absolute error in a probability.
    if op_type in _SQUASHING_OPS and len(graph.nodes) >= _DEEP:
        criterion = replace(criterion, share=max(criterion.share, _SQUASHED_SHARE))
    return replace(criterion, atol=floor)


def is_softmax(graph: Graph, value: str) -> bool:
    """Also where the exporter has written it out, as an exponential over a sum."""
    node = graph.node_behind(value, RESHAPING | {"Slice", "Gather"})
    if node is None or node.op_type != "Div":
        return node is not None and node.op_type == "Softmax"
    above, below = (graph.node_behind(name, RESHAPING | {"Expand"}) for name in node.input)
    return above is not None and below is not None and (above.op_type, below.op_type) == ("Exp", "ReduceSum")


def holds_class_scores(graph: Graph, value: str) -> bool:
    """Whether the value is that of a softmax or of a linear layer, as a classifier's or a language model's is."""
    node = graph.node_behind(value, RESHAPING | {"Add", "Cast", "QuantizeLinear", "DequantizeLinear"})
    return is_softmax(graph, value) or (node is not None and node.op_type in ("Gemm", "QGemm", "MatMul", "LogSoftmax"))


def setting_for(options: Options, keyword: str, output: str, default: Any = None) -> Any:
    """What the user has given for this output, by its name or for all."""
    given = getattr(options, keyword)
    value = given.get(output) if isinstance(given, Mapping) else given
    return default if value is None else value


def criterion_for(model: Model, output: str, dtype: np.dtype[Any], options: Options, precision: Precision) -> Criterion:
    """Whatever the user gives replaces the default whole: ``atol`` alone means an ``rtol`` of 0."""
    given = {
        key: value for key in CRITERIA if key != "mask" and (value := setting_for(options, key, output)) is not None
    }
    if not is_float(dtype) and any(s.dtype is not None and is_float(s.dtype) for s in model.outputs.values()):
        # Beside real outputs, a general tolerance is not meant for the indices.
        given = {k: v for k, v in given.items() if k == "compare" or isinstance(getattr(options, k), Mapping)}
    if given.keys() <= {"class_axis"}:
        default = default_criterion(model.graph, output, dtype, precision)
        return replace(default, logits=precision.logits) if is_softmax(model.graph, output) else default
    if "rtol" in given or ("min_agreement" in given and not is_float(dtype) and "top_k" not in given):
        given.setdefault("atol", 0.0)
    if "min_agreement" in given and is_float(dtype):
        given.setdefault("top_k", 1)
    if "compare" in given:
        given["compare"] = local_function(given["compare"], "compare")
    return Criterion(**given, given=True)


def mask_for(options: Options, output: str, sample: Sample, shape: tuple[int, ...]) -> Array | None:
    """Which values of the output count, if not all do."""
    mask = setting_for(options, "mask", output)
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
        ("io_layout", options.layout.by_name, "input or output", model.inputs | model.outputs),
        ("mask", {mask: None for mask in masks if isinstance(mask, str)}, "input", model.inputs),
        *(("shapes", shapes, "input", model.inputs) for shapes in options.shape_sets),
        ("feedback", options.feedback, "output", model.outputs),
        ("feedback", dict.fromkeys((options.feedback or {}).values()), "input", model.inputs),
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
