"""A quantized model whose own inputs and outputs are integers."""

import numpy as np
import pytest

from converting import Graph, assert_same, normal, run_onnx, run_tflite
from onnx2tf_converter import OptionError, convert
from pytest_onnx2tf import check_parity
from quantizing import float_kernels, port_dtypes, ports


def levels(dtype, *shape):
    return np.clip(normal(*shape) * 30 + (dtype is np.uint8) * 128, -128, 255).astype(dtype)


def layer(g, x, dtype):
    middle = (dtype is np.uint8) * 128
    filters = g.DequantizeLinear(levels(np.int8, 4, 3, 3, 3), 0.004)
    return g.QuantizeLinear(g.Conv(g.DequantizeLinear(x, 0.03, dtype(middle + 3)), filters), 0.02, dtype(middle - 5))


def assert_within_a_level(tflite, model, feeds):
    for actual, expected in zip(run_tflite(tflite, feeds), run_onnx(model, feeds), strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert np.abs(actual.astype(int) - expected).max() <= 1


@pytest.mark.parametrize("calibrated", [False, True])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_the_ports_keep_their_integers_and_get_their_scales(dtype, calibrated):
    g = Graph()
    x = g.Transpose(g.input(levels(dtype, 1, 8, 8, 3), dynamic=[0]), perm=[0, 3, 1, 2])
    model = g.model(g.Flatten(g.MaxPool(layer(g, x, dtype), kernel_shape=[2, 2])))
    file = convert(model, quantize="int8", io_dtype="float32", calibration=[g.feeds] if calibrated else None).tflite
    assert (float_kernels(file), port_dtypes(file)) == (set(), [dtype.__name__] * 2)
    assert [port["quantization"][0] for port in ports(file).values()] == pytest.approx([0.03, 0.02])
    assert_within_a_level(file, model, g.feeds)
    assert check_parity(model, tflite=file, inputs=g.feeds).passed


def test_the_integers_stay_exact_for_other_readers():
    g = Graph()
    x = g.input(levels(np.int8, 1, 3, 8, 8))
    y = layer(g, x, np.int8)
    model = g.model(y, g.Cast(x, to=6), g.Identity(x), g.DequantizeLinear(y, 0.02, np.int8(-5)))
    file = convert(model, quantize="int8", io_dtype="float32").tflite
    assert port_dtypes(file) == ["int8", "int8", "int32", "int8", "float32"]
    assert_same(run_tflite(file, g.feeds)[1:3], run_onnx(model, g.feeds)[1:3])


def test_a_cast_that_changes_the_integers_hides_their_scale():
    g = Graph()
    y = g.Cast(g.Cast(layer(g, g.input(levels(np.uint8, 1, 3, 8, 8)), np.uint8), to=9), to=2)
    model = g.model(y)
    assert_same(run_tflite(convert(model, quantize="int8").tflite, g.feeds), run_onnx(model, g.feeds))


def test_io_dtype_cannot_change_them():
    g = Graph()
    model = g.model(layer(g, g.input(levels(np.uint8, 1, 3, 8, 8)), np.uint8))
    with pytest.raises(OptionError, match="cannot make 'x0', which is uint8, float32"):
        convert(model, quantize="int8", io_dtype={"x0": "float32"})
