"""The options that steer quantization: io_dtype, keep_float, per_channel and min_snr."""

import re

import numpy as np
import pytest

from converting import Graph, normal, run_onnx, run_tflite
from onnx2tf_converter import ConversionError, OptionError, convert
from quantizing import (
    CALIBRATED,
    MODES,
    assert_quantizes,
    kernels,
    left_in_float,
    lowest_snr,
    port_dtypes,
    shuffled,
    weights,
)
from tampering import net

FEEDS = {"x0": normal(1, 4, 6, 8)}


def quantized(model, mode="int8", **options):
    return convert(model, quantize=mode, calibration=[FEEDS] if mode in CALIBRATED else None, **options)


@pytest.mark.parametrize(
    ("mode", "io_dtype", "dtypes"),
    [
        ("int8", "uint8", ["uint8", "uint8"]),
        ("int8", np.uint8, ["uint8", "uint8"]),
        ("int8", "float32", ["float32", "float32"]),
        ("int8", {"x0": "uint8"}, ["uint8", "int8"]),
        ("int8", ["float32", {"x0": "uint8"}], ["uint8", "float32"]),
        ("int16", {"conv4_0": "float32"}, ["int16", "float32"]),
    ],
)
def test_io_dtype_sets_the_ports_and_leaves_the_layers_in_integers(mode, io_dtype, dtypes):
    file = quantized(net(), mode, io_dtype=io_dtype).tflite
    assert port_dtypes(file) == dtypes
    assert [conv.output.dtype for conv in kernels(file, "CONV_2D")] == [mode] * 3
    assert lowest_snr(file, net(), FEEDS) > 30


@pytest.mark.parametrize("io_dtype", ["int8", "uint8", "float32"])
def test_an_output_may_be_an_input_a_constant_or_read_again(io_dtype):
    g = Graph()
    x = g.input(normal(8, 16))
    hidden = g.Gemm(x, weights(8, 16), transB=1)
    outputs = g.Identity(x), hidden, g.Sigmoid(hidden), g.Identity(normal(5))
    assert port_dtypes(assert_quantizes(g, *outputs, io_dtype=io_dtype).tflite) == [io_dtype] * 5


def test_whole_numbers_keep_their_dtype_unless_int32_is_asked_for():
    g = Graph()
    model = g.model(g.ArgMax(g.Gather(np.eye(40, dtype=np.float32)[::-1], g.input(np.array([3, 1, 30]))), axis=1))
    options = {"quantize": "int8", "calibration": [g.feeds]}
    assert port_dtypes(convert(model, io_dtype="uint8", **options).tflite) == ["int64", "int64"]
    narrow = convert(model, io_dtype=["uint8", "int32"], **options).tflite
    assert port_dtypes(narrow) == ["int32", "int32"]
    np.testing.assert_array_equal(run_tflite(narrow, {"x0": np.int32([3, 1, 30])}), run_onnx(model, g.feeds))


def test_an_infinite_output_stays_float32_and_is_refused_as_int8():
    g = Graph()
    model = g.model(g.Where(normal(6, 8) > 0, g.input(FEEDS["x0"]), -np.inf))
    conversion = quantized(model)
    assert port_dtypes(conversion.tflite) == ["int8", "float32"]
    assert any(note.startswith("'where0_0' stays float32") for note in conversion.notes)
    with pytest.raises(ConversionError, match=r"'where0_0' cannot be int8: .*io_dtype=\{'where0_0': 'float32'\}"):
        quantized(model, io_dtype="int8")


@pytest.mark.parametrize(
    ("keep_float", "nodes", "convolutions"),
    [
        ("conv2", {"conv2"}, ["int8", "float32", "int8"]),
        (["conv0", "tanh3"], {"conv0", "tanh3"}, ["float32", "int8", "int8"]),
        ("conv[24]", {"conv2", "conv4"}, ["int8", "float32", "float32"]),
        ("Tanh", {"tanh3"}, ["int8"] * 3),
        ("relu1", {"conv0"}, ["float32", "int8", "int8"]),
    ],
    ids=["a name", "a list", "a glob", "an operator", "a fused node"],
)
def test_keep_float(keep_float, nodes, convolutions):
    conversion = quantized(net(), keep_float=keep_float)
    assert {node for node, why in left_in_float(conversion).items() if why == "keep_float names it"} == nodes
    assert [conv.inputs[1].dtype for conv in kernels(conversion.tflite, "CONV_2D")] == convolutions
    assert lowest_snr(conversion.tflite, net(), FEEDS) > 30


@pytest.mark.parametrize("mode", MODES)
def test_a_layer_that_is_kept_in_float_is_exact(mode):
    g = Graph()
    result = g.Gemm(g.input(normal(8, 32)), weights(8, 32), transB=1)
    assert_quantizes(g, result, mode=mode, db=110, keep_float="Gemm", io_dtype="float32")


@pytest.mark.parametrize("mode", ["dynamic_int8", "int8", "int16"])
def test_per_channel(mode):
    for per_channel, count in ((True, 4), (False, 1)):
        file = quantized(net(), mode, per_channel=per_channel).tflite
        assert [len(conv.inputs[1].scales) for conv in kernels(file, "CONV_2D")] == [count] * 3
        assert lowest_snr(file, net(), FEEDS) > 30


def one_bad_layer():
    """`gemm2` has a huge weight for an input that is always 0, beside which its others round to little."""
    g, first, bad = Graph(), weights(32, 32), weights(32, 32, seed=1)
    first[0], bad[:, 0] = 0, 60
    x = g.Tanh(g.Gemm(g.input(normal(16, 32)), first, transB=1))
    x = g.Tanh(g.Gemm(x, bad, transB=1))
    return g.model(g.Gemm(x, weights(8, 32), transB=1)), g.feeds


@pytest.mark.parametrize("mode", ["dynamic_int8", "int8", "int16"])
def test_min_snr_keeps_just_the_layer_that_needs_it(mode):
    model, feeds = one_bad_layer()
    options = {"quantize": mode, "calibration": shuffled(feeds, 3)}
    plain = convert(model, quantize=mode) if mode == "dynamic_int8" else convert(model, **options)
    assert lowest_snr(plain.tflite, model, feeds) < 15
    conversion = convert(model, min_snr=25, **options)
    assert lowest_snr(conversion.tflite, model, feeds) > 25
    layers = kernels(conversion.tflite, "FULLY_CONNECTED")
    assert [layer.inputs[1].dtype for layer in layers] == ["int8", "float32", "int8"]
    assert left_in_float(conversion)["gemm2"] == "min_snr=25 needs it"


def test_min_snr_leaves_a_margin_where_the_samples_differ_in_their_error():
    g, bad = Graph(), weights(32, 32)
    bad[:, 0] = 60
    model = g.model(g.Gemm(g.Tanh(g.Gemm(g.input(normal(16, 32)), bad / 60, transB=1)), weights(8, 32), transB=1))
    # The other weights round to little beside the first, which matters only where the first input is 0.
    samples = [{"x0": normal(16, 32, seed=seed) * np.r_[seed % 4 > 0, [10] * 31].astype("f")} for seed in range(4)]
    together = {"x0": np.concatenate([sample["x0"] for sample in samples])}
    for info in (*model.graph.input, *model.graph.output):
        info.type.tensor_type.shape.dim[0].dim_param = "n"
    del model.graph.value_info[:]
    reached = lowest_snr(convert(model, quantize="dynamic_int8").tflite, model, together)
    options = {"quantize": "dynamic_int8", "calibration": samples}
    assert left_in_float(convert(model, min_snr=reached - 0.1, **options))["gemm0"].startswith("min_snr")
    assert "gemm0" not in left_in_float(convert(model, min_snr=reached - 6, **options))


def test_a_min_snr_that_is_met_anyway_changes_nothing():
    assert quantized(net(), min_snr=20).tflite == quantized(net()).tflite


@pytest.mark.parametrize(
    ("io_dtype", "message"),
    [
        ("int8", r"min_snr=90 cannot be met: .* leaves \d\d\.\d dB.* io_dtype='float32'"),
        ("float32", "every layer in float"),
    ],
)
def test_a_min_snr_out_of_reach_is_refused(io_dtype, message):
    model, feeds = one_bad_layer()
    with pytest.raises(ConversionError, match=message):
        convert(model, quantize="int8", calibration=[feeds], min_snr=90, io_dtype=io_dtype)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantize": "int_8"}, "Did you mean 'int8'?"),
        ({"keep_float": "conv9"}, "'conv9', in keep_float, matches no node"),
        ({"keep_float": "Tahn"}, "Did you mean 'Tanh'?"),
        ({"keep_float": [2]}, "keep_float takes node names"),
        ({"io_dtype": "int16"}, "needs quantize='int16'"),
        ({"io_dtype": "unit8"}, "Did you mean 'uint8'?"),
        ({"io_dtype": ["int8", "uint8"]}, "has both int8 and uint8"),
        ({"io_dtype": {"x": "uint8"}}, "'x', which is no input or output"),
        ({"io_dtype": {"x0": "int32"}}, "cannot make 'x0', which is float32, int32"),
        ({"per_channel": "no"}, "per_channel must be True or False"),
        ({"min_snr": float("nan")}, "min_snr must be a positive number"),
        ({"min_snr": 20, "calibration": None}, "min_snr needs calibration samples"),
        ({"quantize": "dynamic_int8"}, "dynamic_int8 has no use for calibration samples"),
        ({"quantize": "float16", "calibration": None, "per_channel": False}, "float16 has no scales by channel"),
        ({"quantize": None}, "calibration is used only with quantize"),
        ({"quantize": None, "calibration": None, "keep_float": "Conv"}, "keep_float is used only with quantize"),
    ],
)
def test_a_bad_option_gets_a_clear_error(options, message):
    with pytest.raises(OptionError, match=re.escape(message)):
        convert(net(), **{"quantize": "int8", "calibration": [FEEDS]} | options)
