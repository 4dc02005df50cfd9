import importlib.util

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from converting import Graph, normal
from onnx2tf_converter import ConversionError, OptionError, convert
from onnx2tf_converter._quantize import MODES, quantize
from onnx2tf_converter._quantized_trial import TrialFailed, try_file
from pytest_onnx2tf import assert_parity, check_parity
from pytest_onnx2tf._cli.float_interface import with_float_interface
from tampering import Editable, net, unary

HAS_QUANTIZER = importlib.util.find_spec("ai_edge_quantizer") is not None
needs_quantizer = pytest.mark.skipif(not HAS_QUANTIZER, reason="needs the quantize extra")
SAMPLES = [{"x0": normal(1, 4, 6, 8, seed=seed)} for seed in range(8)]


def int8_tanh(output_scale=1 / 128):
    """A model, and an int8 file for it that takes inputs from -3.3 to 1.8."""
    model, _ = unary("Tanh", normal(4, 16))
    file = Editable.of(model).foreign()
    for index, scale, zero_point in ((file.graph.inputs[0], 0.02, 37), (file.graph.outputs[0], output_scale, 0)):
        tensor = file.graph.tensors[index]
        tensor.type, tensor.quantization = schema.TensorType.INT8, schema.QuantizationParametersT()
        tensor.quantization.scale, tensor.quantization.zeroPoint = [scale], [zero_point]
    return model, file.bytes


def test_inputs_and_outputs_are_quantized_by_the_files_own_parameters():
    model, file = int8_tanh()
    record = assert_parity(model, tflite=file)
    assert (record.facts.precision, record.facts.inputs[0].zero_point, record.warnings) == ("int8", 37, ())
    assert record.outputs[0].max_abs_error < 0.015
    assert "min_snr=15" in record.outputs[0].criterion
    assert [(layer.node, layer.dtype) for layer in record.layers] == [("tanh0", "int8")]
    assert check_parity(model, tflite=file, atol=1e-4).outcome == "mismatch"


def test_a_wrong_int8_file_fails_and_clipped_inputs_are_pointed_out():
    model, file = int8_tanh()
    assert check_parity(unary("Sigmoid", normal(4, 16))[0], tflite=file).outcome == "mismatch"
    assert "outside the range" in check_parity(model, tflite=file, inputs=normal(4, 16) * 9).warnings[0]


def test_a_quantized_model_is_held_far_tighter_than_a_quantized_file():
    def rounded(scale):
        g = Graph()
        zero = np.array(0, np.int8)
        return g.model(g.DequantizeLinear(g.QuantizeLinear(g.input(normal(8, 8)), 0.03, zero), scale, zero))

    assert_parity(rounded(0.03))
    assert check_parity(rounded(0.03), tflite=convert(rounded(0.031)).tflite).outcome == "mismatch"


@needs_quantizer
@pytest.mark.parametrize("mode", MODES)
def test_each_precision_passes_and_a_fault_in_it_is_found(mode):
    samples = SAMPLES if mode == "int8" else None
    record = assert_parity(net(), tflite=quantize(convert(net()).tflite, mode, samples)[0], inputs=SAMPLES)
    assert record.facts.precision == mode
    assert record.facts.inputs[0].dtype == ("int8" if mode == "int8" else "float32")
    assert [layer.node for layer in record.layers if 15 < layer.snr_db < 90][-1] == "conv4"
    wrong, _ = quantize(Editable.of(net()).scale_weights(1, -1).bytes, mode, samples)
    assert check_parity(net(), tflite=wrong, inputs=SAMPLES).culprit == "conv2"


@needs_quantizer
def test_calibration_covers_every_sample():
    samples = [{"x0": SAMPLES[0]["x0"] / 100}, SAMPLES[1]]
    file, _ = quantize(convert(net()).tflite, "int8", iter(samples))
    assert assert_parity(net(), tflite=file, inputs=SAMPLES[1]).warnings == ()


@needs_quantizer
@pytest.mark.parametrize(
    ("samples", "complaint"),
    [
        ([], "no calibration samples"),
        ([{"x": SAMPLES[0]["x0"]}], "by the names"),
        ([{"x0": normal(1, 6, 8, 4)}], "the shape"),
        ([{"x0": np.ones((1, 4, 6, 8), np.uint8)}], "as uint8"),
        ([{"x0": SAMPLES[0]["x0"] * np.nan}], "NaN"),
    ],
)
def test_bad_calibration_samples_are_named(samples, complaint):
    with pytest.raises(OptionError, match=complaint):
        quantize(convert(net()).tflite, "int8", samples)


@needs_quantizer
def test_a_relu_that_no_sample_opens_still_gives_a_file_that_runs():
    g = Graph()
    x = g.input(SAMPLES[0]["x0"])
    dead = g.Relu(g.Conv(x, normal(4, 4, 1, 1), np.full(4, -99, np.float32)))
    model = g.model(g.Add(x, g.Conv(dead, normal(4, 4, 1, 1, seed=1), normal(4))))
    assert_parity(model, tflite=quantize(convert(model).tflite, "int8", SAMPLES)[0], inputs=SAMPLES, min_snr=25)


@needs_quantizer
def test_a_weight_too_large_for_float16_is_refused():
    with pytest.raises(ConversionError, match="beyond float16"):
        quantize(Editable.of(net()).scale_weights(0, 1e6).bytes, "float16")


@pytest.mark.parametrize(
    ("mode", "samples", "complaint"),
    [("int9", None, "Did you mean 'int8'"), ("int8", None, "needs calibration"), ("float16", SAMPLES, "no use for")],
)
def test_a_bad_request_is_named(mode, samples, complaint):
    with pytest.raises(OptionError, match=complaint):
        quantize(b"", mode, samples)


def test_without_the_extra_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(OptionError, match=r"pytest-onnx2tf\[quantize\]"):
        quantize(b"", "float16")


def test_a_float_input_that_is_quantized_at_once_has_that_range():
    model, file = int8_tanh()
    file = with_float_interface(file)
    assert assert_parity(model, tflite=file).outputs[0].max_abs_error < 0.015
    assert "-3.3 to 1.8" in check_parity(model, tflite=file, inputs=normal(4, 16) * 9).warnings[0]


@needs_quantizer
def test_int8_takes_index_arithmetic_and_divisors_near_zero():
    g = Graph()
    x = g.input(normal(4, 16) * 2)
    model = g.model(g.Div(x, g.Exp(x)), g.Gather(normal(9, 16), g.input(np.array([1, -2]))))
    file = convert(model, quantize="int8", calibration=[g.feeds]).tflite
    record = check_parity(model, tflite=file, inputs=g.feeds)
    assert record.outcome != "runtime_error"
    assert record.outputs[1].passed


@needs_quantizer
def test_an_output_that_int8_loses_is_noted():
    g = Graph()
    x = g.input(normal(4, 16))
    model = g.model(g.Tanh(x), g.Softmax(g.Add(x, np.float32([-1e4] + [0] * 15))))
    lost = [note for note in convert(model, quantize="int8", calibration=[g.feeds]).notes if "mostly lost" in note]
    assert len(lost) == 1
    assert model.graph.output[1].name in lost[0]


@needs_quantizer
def test_the_advice_for_a_loop_in_int8_works():
    g = Graph()
    model = g.model(g.LSTM(g.input(normal(8, 1, 4)), normal(1, 12, 4), normal(1, 12, 3), hidden_size=3))
    with pytest.raises(ConversionError, match=r"avoid=\['WHILE'\]"):
        convert(model, quantize="int8", calibration=[g.feeds])
    assert_parity(
        model, inputs=g.feeds, convert_options={"quantize": "int8", "calibration": [g.feeds], "avoid": "WHILE"}
    )


def test_a_file_that_loads_and_cannot_run_fails_its_trial():
    g = Graph()
    file = convert(g.model(g.Gather(normal(3, 2), g.input(np.array([1]))))).tflite
    assert list(try_file(file, file, g.feeds).values()) == [np.inf]
    with pytest.raises(TrialFailed, match="out of bounds"):
        try_file(file, file, {"x0": np.array([7])})
