"""Quantized ONNX: integers come out exact, and weights stay 8-bit."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from converting import Graph, normal
from onnx2tf_converter import ConversionError, convert

each_byte = pytest.mark.parametrize("dtype", [np.int8, np.uint8])
stored_or_not = pytest.mark.parametrize("stored", [True, False], ids=["stored", "given"])
# The shape of the parameters for a tensor of [3, 7, 2], and the attributes.
GRANULARITIES = pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((), {}),
        ((7,), {}),
        ((2,), {"axis": -1}),
        ((3, 2, 2), {"block_size": 4}),
        ((1, 7, 2), {"block_size": 3, "axis": 0}),
    ],
)


def levels(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def scales(*shape):
    return np.asarray(np.abs(normal(*shape)) / 50 + 0.01, np.float32)


def operand(g, array, stored):
    return g.constant(array) if stored else g.input(array)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
@stored_or_not
@GRANULARITIES
def test_quantize_and_dequantize(dtype, stored, shape, attributes):
    g = Graph()
    parameters = operand(g, scales(*shape), stored), operand(g, levels(dtype, *shape), stored)
    quantized = g.QuantizeLinear(g.input(normal(3, 7, 2) * 3, (0, 1, 2)), *parameters, **attributes)
    sources = quantized, g.input(levels(dtype, 3, 7, 2)), levels(dtype, 3, 7, 2, seed=1)
    g.check(quantized, *(g.DequantizeLinear(source, *parameters, **attributes) for source in sources))


def test_ties_go_to_even_and_infinities_saturate():
    g = Graph()
    x = g.input(np.float32([0.5, 1.5, 2.5, -0.5, -1.5, 1e30, np.inf, -np.inf]))
    g.check(g.QuantizeLinear(x, 1.0, np.int8(3)), expected=[np.int8([3, 5, 5, 3, 1, 127, 127, -128])])


@pytest.mark.parametrize("elem_type", [TensorProto.INT4, TensorProto.UINT4])
def test_four_bit_levels(elem_type):
    g = Graph()
    zero = g.Constant(value=helper.make_tensor("zero", elem_type, [], [2]))
    g.check(g.DequantizeLinear(g.QuantizeLinear(g.input(normal(40)), 0.1, zero), 0.1, zero))


def test_float8_is_refused():
    g = Graph()
    y = g.QuantizeLinear(g.input(normal(4)), 0.1, output_dtype=TensorProto.FLOAT8E4M3FN)
    with pytest.raises(ConversionError, match="float8"):
        convert(g.model(g.DequantizeLinear(y, 0.1)))


@pytest.mark.parametrize("x", [normal(3, 50), abs(normal(9)), -abs(normal(9)), np.zeros(3, np.float32)], ids=range(4))
def test_dynamic_quantization(x):
    g = Graph()
    g.check(*g.DynamicQuantizeLinear(g.input(x, (0,)), outputs=3))


@each_byte
@pytest.mark.parametrize("per_channel", [True, False])
@pytest.mark.parametrize("op_type", ["MatMul", "Gemm", "Conv1", "Conv2", "Depthwise"])
def test_weights_stay_8_bit(dtype, per_channel, op_type):
    x_shape, shape, axis, attributes, kernel = {
        "MatMul": ((2, 3, 200), (200, 96), 1, {}, "FULLY_CONNECTED"),
        "Gemm": ((2, 200), (96, 200), 0, {"transB": 1}, "FULLY_CONNECTED"),
        "Conv1": ((1, 64, 5), (96, 64, 3), 0, {}, "CONV_2D"),
        "Conv2": ((1, 24, 4, 5), (96, 24, 3, 3), 0, {}, "CONV_2D"),
        "Depthwise": ((1, 96, 15, 15), (96, 1, 14, 14), 0, {"group": 96}, "DEPTHWISE_CONV_2D"),
    }[op_type]
    g = Graph()
    channels = (96,) * per_channel
    weights = g.DequantizeLinear(levels(dtype, *shape), scales(*channels), levels(dtype, *channels), axis=axis)
    y = getattr(g, "Conv" if "CONV" in kernel else op_type)(g.input(normal(*x_shape)), weights, **attributes)
    conversion = g.check(y)
    assert conversion.operators[kernel] == conversion.operators["DEQUANTIZE"] == 1
    assert len(conversion.tflite) < 1.3 * np.prod(shape)
    assert len(conversion.transposes) <= 2 * ("CONV" in kernel)


def test_shared_levels_keep_their_own_scales():
    g = Graph()
    x, shared = g.input(normal(2, 8)), g.constant(levels(np.int8, 8, 8))
    g.check(*(g.MatMul(x, g.DequantizeLinear(shared, scale)) for scale in (0.5, 0.25, -1.0, 0.0)))


@each_byte
@stored_or_not
@pytest.mark.parametrize(("depth", "dynamic"), [(5, ()), (700, ()), (700, (0, 1, 2)), (9000, ()), (40000, ())])
def test_integer_matmul_is_exact(dtype, stored, depth, dynamic):
    # Levels far from their zero points make sums far past 2**24.
    low = np.iinfo(dtype).min
    a, b = levels(dtype, 2, 3, depth) | 0x60, levels(dtype, depth, 4) | 0x60
    a_zero, b_zero = np.array([low, low + 1, low + 7], dtype), np.array([low, low + 2, 0, 100], dtype)
    g = Graph()
    right = g.constant(b) if stored else g.input(b, dynamic)
    y = g.MatMulInteger(g.input(a, dynamic), right, operand(g, a_zero, stored), operand(g, b_zero, stored))
    g.check(y, expected=[((a - np.int64(a_zero)[:, None]) @ (b - np.int64(b_zero))).astype(np.int32)])


@stored_or_not
@pytest.mark.parametrize("channels", [2, 300])
def test_integer_convolution_is_exact(stored, channels):
    g = Graph()
    x, weights = g.input(levels(np.uint8, 1, channels, 5, 4) | 0xC0), levels(np.uint8, 4, channels // 2, 3, 3) | 0xC0
    g.check(g.ConvInteger(x, operand(g, weights, stored), np.uint8(3), np.uint8(1), pads=[1, 0, 2, 1], group=2))


@stored_or_not
@pytest.mark.parametrize("channels", [(), (4,)])
@pytest.mark.parametrize("op_type", ["QLinearMatMul", "QLinearConv"])
def test_requantizing_products(stored, channels, op_type):
    g = Graph()
    is_conv = op_type == "QLinearConv"
    x = g.input(levels(np.uint8, 2, 6, 9), (0,))
    weights = levels(np.uint8, 4, 6, 3) if is_conv else levels(np.uint8, 9, 4)
    operands = [scales(), np.uint8(120), weights, scales(*channels), np.full(channels, 131, np.uint8), np.float32(0.2)]
    operands += [np.uint8(100), *[np.int32([500, -9000, 0, 70000])] * is_conv]
    attributes = {"strides": [2], "pads": [1, 2]} if is_conv else {}
    g.check(getattr(g, op_type)(x, *(operand(g, array, stored) for array in operands), **attributes))


def test_infinite_scale_is_refused():
    g = Graph()
    with pytest.raises(ConversionError, match=r"QuantizeLinear.* scale is not finite"):
        convert(g.model(g.QuantizeLinear(g.input(normal(3)), np.inf)))
