import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from onnx import numpy_helper

from converting import Graph, normal
from onnx2tf_converter import convert
from pytest_onnx2tf import assert_parity, check_parity
from tampering import Editable, net, unary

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


@pytest.mark.parametrize("mode", ["float16", "dynamic_int8", "int8"])
def test_each_precision_passes_and_a_fault_in_it_is_found(mode):
    options = {"quantize": mode, "calibration": SAMPLES if mode == "int8" else None}
    record = assert_parity(net(), tflite=convert(net(), **options).tflite, inputs=SAMPLES)
    assert record.facts.precision == mode
    assert record.facts.inputs[0].dtype == ("int8" if mode == "int8" else "float32")
    assert [layer.node for layer in record.layers if 15 < layer.snr_db < 90][-1] == "conv4"
    altered = net()
    second = next(node for node in altered.graph.node if node.name == "conv2")
    weights = next(tensor for tensor in altered.graph.initializer if tensor.name == second.input[1])
    weights.CopyFrom(numpy_helper.from_array(-numpy_helper.to_array(weights), weights.name))
    wrong = convert(altered, **options).tflite
    assert check_parity(net(), tflite=wrong, inputs=SAMPLES).culprit == "conv2"


def test_a_float_input_that_is_quantized_at_once_has_that_range():
    model, _ = unary("Tanh", normal(4, 16))
    calibration = np.linspace(-3.3, 1.8, 64, dtype=np.float32).reshape(4, 16)
    file = convert(model, quantize="int8", calibration=[{"x0": calibration}], io_dtype="float32").tflite
    assert assert_parity(model, tflite=file).outputs[0].max_abs_error < 0.015
    assert "-3.3 to 1.8" in check_parity(model, tflite=file, inputs=normal(4, 16) * 9).warnings[0]


def test_int8_takes_index_arithmetic_and_divisors_near_zero():
    g = Graph()
    x = g.input(normal(4, 16) * 2)
    model = g.model(g.Div(x, g.Exp(x)), g.Gather(normal(9, 16), g.input(np.array([1, -2]))))
    file = convert(model, quantize="int8", calibration=[g.feeds]).tflite
    record = check_parity(model, tflite=file, inputs=g.feeds)
    assert record.outcome != "runtime_error"
    assert record.outputs[1].passed


def padded_pool(g, x):
    return g.MaxPool(g.Conv(x, normal(4, 4, 1, 1)), kernel_shape=[2, 2], pads=[1, 1, 1, 1])


def padded_convolution(g, x):
    return g.Conv(g.Pad(x, [0, 0, 3, 3, 0, 0, 3, 3], 0.0), normal(4, 1, 2, 2), group=4, auto_pad="SAME_LOWER")


def distant_bound(g, x):
    return g.Min(g.Mul(x, normal(8)), np.float32([[-1], [0], [1], [50], [60], [70]]), 80.0)


@pytest.mark.parametrize("mode", ["int8", "int16"])
@pytest.mark.parametrize("build", [padded_pool, padded_convolution, distant_bound])
def test_corrected_biases_and_saturated_constants_are_no_faults(build, mode):
    g = Graph()
    model = g.model(build(g, g.input(normal(1, 4, 6, 8) + 1)))
    assert_parity(model, inputs=g.feeds, convert_options={"quantize": mode, "calibration": [g.feeds]})


def test_a_lost_bias_is_more_than_a_correction():
    def layer(bias):
        g = Graph()
        return g.model(g.Conv(g.input(SAMPLES[0]["x0"]), normal(4, 4, 3, 3) / 6, bias))

    file = convert(layer(np.float32([0, 1, 1, 1])), quantize="int8", calibration=SAMPLES).tflite
    assert check_parity(layer(np.float32([0.1, 1, 1, 1])), tflite=file, inputs=SAMPLES).culprit == "conv0"
