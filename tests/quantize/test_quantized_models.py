"""Models that are quantized themselves become integer or hybrid kernels, with no calibration."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from converting import RESOLVERS, Graph, assert_converts, normal, run_onnx
from onnx2tf_converter import ConversionError, convert
from quantizing import (
    assert_quantizes,
    float_kernels,
    kernels,
    left_in_float,
    lowest_snr,
    port_dtypes,
    run_on_reals,
    shuffled,
    weights,
)

FEEDS = {"x0": normal(2, 3, 8, 8)}


def classifier():
    g = Graph(17)
    x = g.Relu(g.Conv(g.input(FEEDS["x0"]), weights(8, 3, 3, 3), normal(8) / 4, pads=[1] * 4))
    y = g.Conv(x, weights(8, 1, 3, 3), normal(8, seed=1) / 4, pads=[1] * 4, group=8)
    joined = g.Concat(g.Add(x, g.Mul(y, g.Sigmoid(y))), x, axis=1)
    pooled = g.GlobalAveragePool(g.MaxPool(joined, kernel_shape=[2, 2], strides=[2, 2]))
    return g.model(g.Gemm(g.Flatten(pooled), weights(12, 16), normal(12) / 4, transB=1))


class Reader(quantization.CalibrationDataReader):
    def __init__(self):
        self.samples = iter([FEEDS, *shuffled(FEEDS, 2)])

    def get_next(self):
        return next(self.samples, None)


def by_onnx_runtime(quantize, model, folder, *arguments, **options):
    onnx.save(model, folder / "float.onnx")
    quantize(folder / "float.onnx", folder / "quantized.onnx", *arguments, **options)
    return onnx.load(folder / "quantized.onnx")


def pair(g, x, scale, zero_point):
    return g.DequantizeLinear(g.QuantizeLinear(x, scale, zero_point), scale, zero_point)


def levels(*shape):
    return np.random.default_rng(shape).integers(-127, 128, shape).astype(np.int8)


@pytest.mark.parametrize("form", [QuantFormat.QDQ, QuantFormat.QOperator], ids=str)
@pytest.mark.parametrize(
    ("activations", "stored", "per_channel"),
    [
        (QuantType.QInt8, QuantType.QInt8, True),
        (QuantType.QUInt8, QuantType.QInt8, False),
        (QuantType.QUInt8, QuantType.QUInt8, False),
    ],
    ids=["int8 by channel", "uint8 by tensor", "uint8 weights"],
)
def test_what_onnx_runtime_quantizes_becomes_integer_kernels(tmp_path, form, activations, stored, per_channel):
    options = {"quant_format": form, "activation_type": activations, "weight_type": stored, "per_channel": per_channel}
    model = by_onnx_runtime(quantization.quantize_static, classifier(), tmp_path, Reader(), **options)
    conversion = convert(model, quantize="int8")
    assert (float_kernels(conversion.tflite), conversion.float_operators) == (set(), ())
    assert port_dtypes(conversion.tflite) == ["int8", "int8"]
    assert lowest_snr(conversion.tflite, model, FEEDS) > 35


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("steps", [[0.004], [0.004, 0.001, 0.003, 0.002]], ids=["by tensor", "by channel"])
@pytest.mark.parametrize("form", ["QDQ", "QLinear"])
def test_the_file_has_the_models_own_scales_and_is_within_a_step(form, steps, dtype):
    g, shift, stored = Graph(), 128 * (dtype == np.uint8), levels(4, 3, 3, 3)
    stored[:, 0, 0, 0] = 127
    before, after = (0.03, dtype(shift - 9)), (0.05, dtype(shift + 20))
    filters = stored, np.float32(steps).squeeze(), np.zeros(len(steps), np.int8).squeeze()
    x = g.input(FEEDS["x0"])
    if form == "QDQ":
        result = pair(g, g.Conv(pair(g, x, *before), g.DequantizeLinear(*filters, axis=0)), *after)
    else:
        result = g.DequantizeLinear(g.QLinearConv(g.QuantizeLinear(x, *before), *before, *filters, *after), *after)
    model = g.model(result)
    file = convert(model, quantize="int8").tflite
    (conv,) = kernels(file, "CONV_2D")
    assert conv.inputs[0] == ("int8", (np.float32(0.03),), (-9,))
    assert conv.output == ("int8", (np.float32(0.05),), (20,))
    assert conv.inputs[1].scales == pytest.approx(steps)
    for runtime in RESOLVERS:
        np.testing.assert_allclose(run_on_reals(file, g.feeds, runtime), run_onnx(model, g.feeds), atol=0.0501)


def test_a_relu_that_was_folded_into_a_range_still_clamps():
    g = Graph()
    x = pair(g, g.input(normal(8, 16)), 0.03, np.int8(0))
    result = pair(g, g.MatMul(x, g.DequantizeLinear(levels(16, 8), 0.003)), 0.02, np.int8(-128))
    assert_quantizes(g, result, calibration=None, io_dtype="float32", db=40)


def test_16_bit_pairs_become_int16_kernels():
    g = Graph()
    x = pair(g, g.input(normal(8, 16)), 2e-4, np.int16(0))
    result = pair(g, g.MatMul(x, g.DequantizeLinear(levels(16, 8), 0.003)), 3e-4, np.int16(0))
    file = assert_quantizes(g, result, mode="int16", calibration=None, db=60).tflite
    assert kernels(file, "FULLY_CONNECTED")[0].output == ("int16", (np.float32(3e-4),), (0,))


def test_the_part_of_a_model_without_scales_stays_in_float_until_samples_are_given():
    g = Graph()
    x = pair(g, g.input(normal(8, 16)), 0.03, np.int8(0))
    hidden = pair(g, g.MatMul(x, g.DequantizeLinear(levels(16, 8), 0.003)), 0.03, np.int8(0))
    result = g.Gemm(hidden, weights(4, 8), transB=1)
    conversion = assert_quantizes(g, result, calibration=None)
    assert "no calibration samples" in left_in_float(conversion)["gemm6"]
    assert "'gemm6_0' stays float32: the model has no scale for it." in conversion.notes
    with pytest.raises(ConversionError, match=r"'gemm6_0' cannot be int8: .* or calibration samples"):
        convert(g.model(result), quantize="int8", io_dtype="int8")

    calibrated = assert_quantizes(g, result).tflite
    assert not float_kernels(calibrated)
    assert kernels(calibrated, "FULLY_CONNECTED")[0].output.scales == (np.float32(0.03),)


def dynamically_quantized(folder, **options):
    g = Graph(17)
    features = g.Reshape(g.Relu(g.Conv(g.input(FEEDS["x0"]), weights(8, 3, 3, 3), normal(8) / 4)), [2, 8, 36])
    model = g.model(g.Add(g.MatMul(features, weights(16, 36).T), normal(16)))
    return by_onnx_runtime(quantization.quantize_dynamic, model, folder, **options)


@pytest.mark.parametrize(
    "options", [{"weight_type": QuantType.QUInt8}, {"op_types_to_quantize": ["MatMul"], "per_channel": True}]
)
def test_a_dynamically_quantized_model_becomes_hybrid_kernels(tmp_path, options):
    model = dynamically_quantized(tmp_path, **options)
    conversion = convert(model, quantize="dynamic_int8")
    layers = kernels(conversion.tflite, "CONV_2D") + kernels(conversion.tflite, "FULLY_CONNECTED")
    assert [[tensor.dtype for tensor in layer.inputs[:2]] for layer in layers] == [["float32", "int8"]] * 2
    assert not {"REDUCE_MIN", "REDUCE_MAX", "ROUND", "DIV"} & set(conversion.operators)
    assert lowest_snr(conversion.tflite, model, FEEDS) > 33


def test_without_quantize_the_results_are_exact_and_a_note_names_the_option(tmp_path):
    g = Graph()
    (note,) = g.check(pair(g, g.input(normal(8, 16)), 0.03, np.int8(0))).notes
    assert "quantize='int8' (--quantize int8)" in note
    (note,) = assert_converts(dynamically_quantized(tmp_path, op_types_to_quantize=["MatMul"]), FEEDS).notes
    assert "quantize='dynamic_int8' (--quantize dynamic_int8)" in note
    assert convert(classifier()).notes == ()
