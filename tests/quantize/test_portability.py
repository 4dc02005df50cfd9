"""What a quantized file must look like for older runtimes, TFLite Micro, Vela and float16 arithmetic."""

import numpy as np
import pytest

from converting import Graph, normal, run_onnx
from onnx2tf_converter import convert
from quantizing import CALIBRATED, MODES, assert_quantizes, float_kernels, kernels, read, snr, weights
from tampering import Editable


def oldest_runtime(tflite):
    model = read(tflite)
    (entry,) = (entry for entry in model.metadata if entry.name == b"min_runtime_version")
    return tuple(map(int, bytes(model.buffers[entry.buffer].data).rstrip(b"\0").split(b".")))


@pytest.mark.parametrize("mode", MODES)
def test_the_weights_are_inside_the_flatbuffer(mode):
    g, matrix = Graph(), weights(1024, 768)
    file = assert_quantizes(g, g.Gemm(g.input(normal(2, 768)), matrix, transB=1), mode=mode, db=15).tflite
    buffers = read(file).buffers
    assert not any(buffer.offset for buffer in buffers)
    assert max(len(buffer.data) for buffer in buffers if buffer.data is not None) >= matrix.size // 2


@pytest.mark.parametrize(
    ("mode", "versions", "release"),
    [
        ("float16", {"DEQUANTIZE": 3, "CONV_2D": 1}, (2, 0, 0)),
        ("dynamic_int8", {"CONV_2D": 5, "FULLY_CONNECTED": 9}, (2, 4, 0)),
        ("dynamic_int4", {"FULLY_CONNECTED": 13}, (2, 18, 0)),
        ("int8", {"CONV_2D": 3, "LOGISTIC": 2, "FULLY_CONNECTED": 5}, (2, 0, 0)),
        ("int16", {"CONV_2D": 4, "LOGISTIC": 3, "FULLY_CONNECTED": 7}, (2, 3, 0)),
    ],
)
def test_operators_have_the_versions_that_their_types_need(mode, versions, release):
    g = Graph()
    features = g.Flatten(g.Sigmoid(g.Conv(g.input(normal(2, 3, 3, 3)), weights(32, 3, 3, 3))))
    model = g.model(g.Gemm(features, weights(8, 32), normal(8), transB=1))
    calibration = [g.feeds] if mode in CALIBRATED else None
    file = convert(model, quantize=mode, calibration=calibration, io_layout="channels_last").tflite
    assert {kernel.name: kernel.version for kernel in kernels(file) if kernel.name in versions} == versions
    assert oldest_runtime(file) == release


def test_a_hybrid_dense_layer_has_one_scale_and_the_precision_of_many():
    """Given more, tflite-runtime 2.14 silently applies the first to every channel."""
    g, gains = Graph(), np.float32([1, 1e-3]).repeat(8)
    layer = g.Relu(g.Gemm(g.input(normal(8, 64)), weights(16, 64) * gains[:, None], normal(16) * gains, transB=1))
    file = assert_quantizes(g, g.Slice(layer, [8], [16], [1]), mode="dynamic_int8", db=36).tflite
    (dense,) = kernels(file, "FULLY_CONNECTED")
    assert (dense.inputs[1].dtype, len(dense.inputs[1].scales)) == ("int8", 1)
    assert oldest_runtime(file) <= (2, 14, 0)


@pytest.mark.parametrize("mode", CALIBRATED)
@pytest.mark.parametrize("spelt_out", [False, True])
def test_there_is_no_hard_swish(spelt_out, mode):
    g = Graph()
    x = g.Conv(g.input(normal(1, 4, 6, 6)), weights(4, 4, 3, 3) * 2)
    result = g.Div(g.Mul(x, g.Clip(g.Add(x, 3.0), 0.0, 6.0)), 6.0) if spelt_out else g.HardSwish(x)
    conversion = assert_quantizes(g, result, mode=mode)
    assert "HARD_SWISH" not in conversion.operators
    assert not float_kernels(conversion.tflite)


@pytest.mark.parametrize("count", [11, 101])
def test_a_long_concatenation_is_made_of_short_ones(count):
    g = Graph()
    parts = [g.input(normal(2, 3, seed=seed)) for seed in range(count)]
    file = assert_quantizes(g, g.Concat(*parts, axis=1)).tflite
    assert max(len(join.inputs) for join in kernels(file, "CONCATENATION")) <= 10
    assert not float_kernels(file)


def faint_layer(g):
    return g.Relu(g.Conv(g.input(normal(1, 4, 6, 6) * 1000), weights(4, 4, 3, 3) * 1e-5, normal(4) / 100))


def test_weights_that_float16_would_flush_are_rescaled_in_a_float16_file():
    g = Graph()
    conversion = assert_quantizes(g, faint_layer(g), mode="float16", db=65)
    file = Editable(conversion.tflite)
    stored = file.constant(file.operators("DEQUANTIZE")[0], 0, np.float16).astype(np.float64)
    assert np.square(stored[abs(stored) < 2**-14]).sum() < 1e-3 * np.square(stored).sum()
    assert not [note for note in conversion.notes if "flushes" in note]


def test_weights_that_float16_would_flush_are_named_in_a_float32_file_and_rescaled_for_the_gpu():
    g = Graph()
    result = faint_layer(g)
    (note,) = g.check(result).notes
    assert note.startswith("Conv 'conv0' has 100% of its weights' energy below 2**-14")
    rescaled = g.check(result, preset="gpu")
    file = Editable(rescaled.tflite)
    assert np.median(abs(file.constant(file.operators("CONV_2D")[0], 1))) > 2**-14
    assert rescaled.notes == ()


@pytest.mark.parametrize("mode", CALIBRATED)
def test_a_network_with_all_of_these_is_right_on_tflite_micro(mode):
    micro = pytest.importorskip("tflite_micro").runtime
    g = Graph()
    x = g.input(normal(1, 3, 8, 8))
    joined = g.Concat(*(g.HardSwish(g.Conv(x, weights(2, 3, 3, 3, seed=seed))) for seed in range(12)), axis=1)
    normed = g.LayerNormalization(g.Flatten(joined), 1 + normal(864) / 4)
    model = g.model(g.Gemm(normed, weights(400, 864), transB=1))
    file = convert(model, quantize=mode, calibration=[g.feeds], io_dtype="float32").tflite
    interpreter = micro.Interpreter.from_bytes(file, arena_size=2**20)
    interpreter.set_input(g.feeds[x], 0)
    interpreter.invoke()
    assert snr(interpreter.get_output(0), *run_onnx(model, g.feeds)) > 28
