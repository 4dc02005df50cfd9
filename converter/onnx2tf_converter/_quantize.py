"""Reduce a float32 file's precision, through Google's ai-edge-quantizer."""

from __future__ import annotations

import contextlib
import importlib.util
import io
import math
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from onnx2tf_converter._errors import ConversionError, OptionError, suggest
from onnx2tf_converter._quantized_trial import TrialFailed, try_file

MODES = ("float16", "dynamic_int8", "int8")

Samples = Iterable[Mapping[str, Any]]

_SIGNATURE = "serving_default"
_FLOAT16_MAX = float(np.finfo(np.float16).max)
_OPS = schema.BuiltinOperator
_ADDING = (_OPS.ADD, _OPS.SUB)
_MULTIPLYING = (_OPS.MUL, _OPS.CONV_2D, _OPS.DEPTHWISE_CONV_2D, _OPS.TRANSPOSE_CONV, _OPS.FULLY_CONNECTED)
_FINEST_RATIO = 200
# In dB. It is also what the check asks of an int8 file by default.
_USABLE_SNR = 15


def check_request(mode: str, samples: object) -> None:
    """Refuse a request that cannot be met, before any time goes into converting."""
    if mode not in MODES:
        raise OptionError(f"{mode!r} is not a precision to quantize to", hint=suggest(mode, MODES))
    if mode == "int8" and samples is None:
        raise OptionError("int8 needs calibration samples", hint="Give some real inputs, or use dynamic_int8.")
    if mode != "int8" and samples is not None:
        raise OptionError(f"{mode} has no use for calibration samples", hint="Leave them out, or use int8.")
    if importlib.util.find_spec("ai_edge_quantizer") is None:
        raise OptionError("quantizing needs ai-edge-quantizer", hint="Run: pip install 'pytest-onnx2tf[quantize]'")


def in_file_layout(samples: Samples | None, layouts: Mapping[str, tuple[int, ...]]) -> Samples | None:
    """Samples in ONNX's axis order, as the file takes them. What does not fit is left for `quantize` to refuse."""

    def moved(name: str, array: Any) -> Any:
        return np.transpose(array, layouts[name]) if len(layouts.get(name, ())) == np.ndim(array) > 2 else array

    if samples is None:
        return None
    return (
        {name: moved(name, array) for name, array in sample.items()} if isinstance(sample, Mapping) else sample
        for sample in ([samples] if isinstance(samples, Mapping) else samples)
    )


def quantize(tflite: bytes, mode: str, samples: Samples | None = None) -> tuple[bytes, list[str]]:
    """Return the file in the precision `mode`, and notes on what it loses.

    "int8" also makes the real inputs and outputs int8. It takes the range of each tensor from `samples`, which
    hold arrays by input name, in the file's layout.
    """
    check_request(mode, samples)
    # The quantizer prints a report and progress bars, and its own dependencies warn of deprecations.
    with (
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        from ai_edge_quantizer import Quantizer

        try:
            quantizer = Quantizer(bytearray(tflite))
            _configure(quantizer, mode)
            ranges, first = (None, None) if samples is None else _ranges(quantizer, tflite, samples)
            result = bytes(quantizer.quantize(ranges, enable_progress_report=False).quantized_model)
        except OptionError:
            raise
        except (ValueError, RuntimeError, KeyError, IndexError) as error:
            hint = "Try another precision."
            if mode == "int8" and schema.Model.GetRootAs(tflite, 0).SubgraphsLength() > 1:
                hint = (
                    "It cannot calibrate loops and branches. Do without them by fixed input_shapes and "
                    "avoid=['WHILE'], or use dynamic_int8."
                )
            raise ConversionError(f"the quantizer could not write {mode}: {error}", hint=hint) from error
    notes = [f"The file is quantized to {mode}, so it is less precise than the model."]
    if mode == "float16":
        _refuse_overflow(result)
    else:
        notes += _try_out(result, tflite, mode, first)
    return result, notes


def _configure(quantizer: Any, mode: str) -> None:
    from ai_edge_quantizer import qtyping, recipe

    if mode != "float16":
        quantizer.load_quantization_recipe(recipe.static_wi8_ai8() if mode == "int8" else recipe.dynamic_wi8_afp32())
        # The int8 kernel raises whenever a divisor is small enough to round to zero.
        quantizer.update_quantization_recipe(".*", qtyping.TFLOperationName.DIV, algorithm_key="no_quantize")
        return
    half = qtyping.TensorQuantizationConfig(num_bits=16, dtype=qtyping.TensorDataType.FLOAT)
    config = qtyping.OpQuantizationConfig(
        weight_tensor_config=half, compute_precision=qtyping.ComputePrecision.FLOAT, explicit_dequantize=True
    )
    quantizer.update_quantization_recipe(".*", qtyping.TFLOperationName.ALL_SUPPORTED, config, "float_casting")


def _ranges(quantizer: Any, tflite: bytes, samples: Samples) -> tuple[dict[str, dict[str, Any]], dict[str, Any]]:
    """The least and the greatest value of each tensor over all the samples, and the first sample.

    Given them all at once, the quantizer keeps a moving average instead, in which the first sample dominates.
    """
    from ai_edge_litert.interpreter import Interpreter

    inputs = Interpreter(model_content=tflite).get_signature_runner(_SIGNATURE).get_input_details()
    ranges: dict[str, dict[str, Any]] = {}
    first: dict[str, Any] = {}
    for number, sample in enumerate(samples):
        arrays = _conformed(sample, inputs, f"calibration sample {number}")
        first = first or arrays
        for name, seen in quantizer.calibrate({_SIGNATURE: [arrays]}, num_threads=1).items():
            known = ranges.setdefault(name, seen)
            if "min" in known and "min" in seen:
                known.update(min=np.minimum(known["min"], seen["min"]), max=np.maximum(known["max"], seen["max"]))
            else:  # The tensor is in a branch that one of the two did not take.
                known.update(seen)
    if not ranges:
        raise OptionError("there are no calibration samples", hint="Give at least one.")
    _widen_narrow_ranges(ranges, schema.ModelT.InitFromPackedBuf(tflite, 0))
    return ranges, first


def _widen_narrow_ranges(ranges: dict[str, dict[str, Any]], model: Any) -> None:
    """XNNPACK cannot load an operator whose output steps are over 256 times finer than those of its arithmetic.

    That happens where the samples leave a tensor at or near zero, such as a ReLU that none of them opens.
    """

    def width(tensor: Any) -> float:
        seen = ranges.get(tensor.name.decode(), {})
        values = np.array([seen["min"].min(), seen["max"].max()]) if "min" in seen else _constant(model, tensor)
        return float(values.max(initial=0)) - float(values.min(initial=0))

    for graph in model.subgraphs:
        for operator in graph.operators:
            reals = (graph.tensors[index] for index in operator.inputs if index >= 0)
            widths = [width(tensor) for tensor in reals if tensor.type == schema.TensorType.FLOAT32]
            code = model.operatorCodes[operator.opcodeIndex].builtinCode
            if code in _MULTIPLYING:
                least = math.prod(widths[:2]) / 127
            else:
                least = max(widths, default=0) if code in _ADDING else 0
            for output in (graph.tensors[index] for index in operator.outputs):
                seen = ranges.get(output.name.decode(), {})
                if "min" in seen and output.type == schema.TensorType.FLOAT32:
                    wanted = (least if width(output) else max([*widths, least, 1.0])) / _FINEST_RATIO
                    seen["max"] = np.maximum(seen["max"], 0) + np.float32(max(0, wanted - width(output)))


def _constant(model: Any, tensor: Any) -> np.ndarray:
    data = model.buffers[tensor.buffer].data
    return np.frombuffer(b"" if data is None else data, np.float32)


def _conformed(sample: Mapping[str, Any], inputs: Mapping[str, Any], label: str) -> dict[str, Any]:
    if not isinstance(sample, Mapping) or sample.keys() != inputs.keys():
        found = list(sample) if isinstance(sample, Mapping) else f"a {type(sample).__name__}"
        raise OptionError(f"{label} must hold arrays by the names {list(inputs)}, not {found}")
    arrays = {name: np.asarray(sample[name]) for name in inputs}
    for name, array in arrays.items():
        shape, dtype = inputs[name]["shape_signature"].tolist(), np.dtype(inputs[name]["dtype"])
        if array.ndim != len(shape) or any(size not in (-1, given) for size, given in zip(shape, array.shape)):
            raise OptionError(f"{label} gives {name!r} the shape {list(array.shape)}, and the file takes {shape}")
        if not np.can_cast(array.dtype, dtype, "same_kind") or (array.dtype.kind == "f") != (dtype.kind == "f"):
            raise OptionError(f"{label} gives {name!r} as {array.dtype}, and the file takes {dtype}")
        if not np.isfinite(array).all():
            raise OptionError(f"{label} has NaN or infinity in {name!r}")
    return {name: array.astype(inputs[name]["dtype"], order="C") for name, array in arrays.items()}


def _try_out(result: bytes, source: bytes, mode: str, sample: Mapping[str, Any] | None) -> list[str]:
    """Refuse a file that LiteRT cannot run, and return a note for each output of which little is left."""
    try:
        ratios = try_file(result, source if sample else None, sample)
    except TrialFailed as failure:
        try:
            try_file(source)
        except TrialFailed:  # The float32 file does not load at its placeholder sizes either.
            return []
        raise ConversionError(
            f"LiteRT cannot load or run the {mode} file: {failure}",
            hint="Fix any dynamic sizes with input_shapes, or try another precision.",
        ) from None
    return [
        f"The output {name!r} is mostly lost in {mode}: on the first calibration sample its SNR is {ratio:.1f} dB. "
        "Try dynamic_int8 or float16."
        for name, ratio in ratios.items()
        if not ratio >= _USABLE_SNR
    ]


def _refuse_overflow(tflite: bytes) -> None:
    """The quantizer casts without looking, so a weight that is too large would silently become infinite."""
    model = schema.ModelT.InitFromPackedBuf(tflite, 0)
    for tensor in (tensor for graph in model.subgraphs for tensor in graph.tensors):
        buffer = model.buffers[tensor.buffer]
        data = tflite[buffer.offset : buffer.offset + buffer.size] if buffer.data is None else buffer.data
        if tensor.type == schema.TensorType.FLOAT16 and np.isinf(np.frombuffer(data, np.float16)).any():
            raise ConversionError(
                f"the weight {tensor.name.decode()!r} has values beyond float16's largest, {_FLOAT16_MAX:g}",
                hint="Keep float32, or use dynamic_int8.",
            )
