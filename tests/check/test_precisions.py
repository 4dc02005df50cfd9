import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from converting import Graph, normal
from onnx2tf_converter import convert
from pytest_onnx2tf import assert_parity, check_parity
from pytest_onnx2tf._candidate import tflite_file
from tampering import Editable, net, unary


def test_a_quantized_constant_that_nothing_reads_loosens_nothing():
    file = Editable.of(net()).scale_weights(2, 1.01)
    file.model.buffers.append(schema.BufferT(data=np.ones(1, np.uint8)))
    grid = schema.QuantizationParametersT(scale=[0.5], zeroPoint=[0])
    file.graph.tensors.append(schema.TensorT([1], schema.TensorType.INT8, len(file.model.buffers) - 1, "stray", grid))
    record = check_parity(net(), tflite=file.bytes, find_culprit=False)
    assert (record.facts.precision, record.outcome) == ("float32", "mismatch")


def two_branches(gain):
    g = Graph()
    x = g.input(normal(4, 64))
    return g.model(g.MatMul(x, normal(64, 64)), g.Mul(x, gain))


def test_the_float_branch_of_a_mixed_file_is_held_to_float32():
    file = convert(two_branches(2.0), quantize="dynamic_int8").tflite
    assert "of 'matmul0_0' are those for int8" in str(assert_parity(two_branches(2.0), tflite=file))
    record = check_parity(two_branches(2.01), tflite=file, find_culprit=False)
    assert [output.passed for output in record.outputs] == [True, False]


@pytest.mark.parametrize("mode", ["float16", "dynamic_int8", "dynamic_int4", "int8", "int16"])
def test_each_precision_is_recognised_and_the_top_class_is_reported(mode):
    g = Graph()
    model = g.model(g.MatMul(g.input(normal(50, 64)), normal(64, 64)))
    file = convert(model, quantize=mode, calibration=[g.feeds] if mode.startswith("int") else None).tflite
    record = assert_parity(model, tflite=file, inputs=g.feeds, find_culprit=False)
    assert record.facts.precision == mode
    assert 0.5 < record.agreement <= 1
    assert record.agreement < 1 or mode != "dynamic_int4"


@pytest.mark.parametrize("mode", ["dynamic_int8", "int8", "int16"])
def test_the_rows_of_a_quantized_table_are_no_int8_activations(mode):
    g = Graph()
    model = g.model(g.MatMul(g.Gather(normal(300, 64), g.input(np.arange(8))), normal(64, 64)))
    file = convert(model, quantize=mode, calibration=[g.feeds] if mode.startswith("int") else None).tflite
    assert tflite_file.facts(file).precision == mode


def test_a_file_that_computes_in_float16_needs_no_dequantize_to_be_known():
    file = Editable.of(unary("Tanh", normal(4))[0])
    for tensor in file.graph.tensors:
        tensor.type = schema.TensorType.FLOAT16
    assert tflite_file.output_precisions(file.bytes) == ["float16_arithmetic"]
    assert tflite_file.facts(file.bytes).precision == "float16"


def test_a_models_own_int8_weights_earn_a_tolerance_only_once_the_file_rounds_too():
    def model(step):
        g = Graph()
        weights = g.DequantizeLinear((40 * normal(64, 64)).astype(np.int8), step)
        return g.model(g.MatMul(g.MatMul(g.input(normal(4, 64)), normal(64, 64)), weights))

    assert "those for int8" in str(assert_parity(model(0.01), convert_options={"quantize": "dynamic_int8"}))
    assert check_parity(model(0.01), tflite=convert(model(0.0102)).tflite, find_culprit=False).outcome == "mismatch"


@pytest.mark.parametrize(("offset", "outcome"), [(170.0, "pass"), (900.0, "mismatch")])
def test_rounding_may_blur_an_output_of_a_right_file_but_not_lose_it(offset, outcome):
    g = Graph()
    model = g.model(g.Add(g.Tanh(g.input(normal(8, 64))), offset))
    options = {"tflite": convert(model, quantize="int8", calibration=[g.feeds]).tflite, "inputs": g.feeds}
    record = check_parity(model, **options)
    assert record.outcome == outcome
    assert "nodes are right" in str(record)
    assert check_parity(model, depth="outputs", **options).outcome == "mismatch"


def test_the_weights_inside_a_loop_count():
    g = Graph()
    model = g.model(
        g.LSTM(g.input(normal(8, 1, 64), dynamic=[0]), normal(1, 256, 64), normal(1, 256, 64), hidden_size=64)
    )
    file = Editable(convert(model, quantize="float16").tflite)
    for tensor in file.graph.tensors:
        tensor.type = schema.TensorType.FLOAT32 if tensor.type == schema.TensorType.FLOAT16 else tensor.type
    assert file.operators("WHILE")
    assert tflite_file.facts(file.bytes).precision == "float16"
