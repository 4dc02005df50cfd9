"""What ONNX Runtime's quantizers write, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnxruntime as ort
import pytest

from converting import Graph, normal
from onnx2tf_converter import ConversionError, convert

signed_or_not = pytest.mark.parametrize("dtype", [np.uint8, np.int8])


def levels(dtype, *shape, seed=0):
    info = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(info.min, info.max, shape, dtype, endpoint=True)


def zero(dtype, offset):
    """A zero point near the middle of the type's range."""
    return dtype(offset + (128 if dtype == np.uint8 else 0))


@signed_or_not
@pytest.mark.parametrize("op_type", ["QLinearAdd", "QLinearMul"])
@pytest.mark.parametrize("other", [(2, 5, 40), (5, 1), ()])
@pytest.mark.parametrize("with_zeros", [True, False])
def test_binary(op_type, other, with_zeros, dtype):
    g = Graph(13)
    zeros = [zero(dtype, offset) for offset in (3, -8, 5)[: 2 + with_zeros]]
    a, b = g.input(levels(dtype, 2, 5, 40), [0]), g.input(levels(dtype, *other, seed=1))
    g.check(g.contrib(op_type, a, 0.0213, zeros[0], b, 0.0371, zeros[1], 0.0613, *zeros[2:]))


@signed_or_not
@pytest.mark.parametrize("op_type", ["QLinearAdd", "QLinearMul"])
def test_results_halfway_between_two_levels_round_as_in_onnx_runtime(op_type, dtype):
    g = Graph(13)
    a, b = (g.input(levels(dtype, 512, seed=seed)) for seed in range(2))
    g.check(g.contrib(op_type, a, 0.1, zero(dtype, 0), b, 0.1, zero(dtype, 2), 0.2, zero(dtype, 1)))


@signed_or_not
@pytest.mark.parametrize(
    ("op_type", "y_scale", "attributes"),
    [
        ("QLinearSigmoid", 1 / 201, {}),
        ("QLinearLeakyRelu", 0.0173, {"alpha": 0.2}),
        ("QLinearGlobalAveragePool", 0.0071, {}),
        ("QLinearGlobalAveragePool", 0.0213, {"channels_last": 1}),
        ("QLinearAveragePool", 0.0173, {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [2, 1]}),
        ("QLinearAveragePool", 0.0173, {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1, "channels_last": 1}),
        ("QLinearAveragePool", 0.0173, {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": 1}),
        (
            "QLinearAveragePool",
            0.0173,
            {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1, "count_include_pad": 1},
        ),
    ],
)
def test_unary(op_type, y_scale, attributes, dtype):
    g = Graph(13)
    x = g.input(levels(dtype, 2, 4, 5, 6), [0, 2])
    g.check(
        g.contrib(
            op_type, x, 0.0213, zero(dtype, 3), y_scale, zero(dtype, -90 if "Sig" in op_type else 4), **attributes
        )
    )


@signed_or_not
@pytest.mark.parametrize(("opset", "axis", "step"), [(13, -1, 1 / 256), (13, 1, 0.013), (11, 1, 1 / 255)])
def test_softmax(opset, axis, step, dtype):
    g = Graph(13)
    x = g.input(levels(dtype, 2, 4, 5))
    g.check(g.contrib("QLinearSoftmax", x, 0.0213, zero(dtype, 3), step, zero(dtype, -128), opset=opset, axis=axis))


@signed_or_not
def test_concat_and_where(dtype):
    g = Graph(13)
    a, b = (
        (g.input(levels(dtype, 3, 7, seed=at)), scale, zero(dtype, at)) for at, scale in enumerate([0.0213, 0.0371])
    )
    joined = g.contrib("QLinearConcat", 0.0371, zero(dtype, 1), *a, *b, axis=-1)
    g.check(joined, g.contrib("QLinearWhere", g.input(normal(3, 1) > 0), *a, *b, 0.0313, zero(dtype, -4)))


def test_channels_last_convolution_and_pool():
    g = Graph(13)
    weights = levels(np.int8, 4, 3, 3, 3) // 2, abs(normal(4)) / 100, np.zeros(4, np.int8)
    x = g.input(levels(np.uint8, 1, 7, 6, 3)), 0.0213, np.uint8(120)
    y = g.contrib(
        "QLinearConv", *x, *weights, 0.0613, np.uint8(130), np.int32([5, -900, 70, 0]), channels_last=1, pads=[1] * 4
    )
    g.check(g.contrib("NhwcMaxPool", y, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1))


@pytest.mark.parametrize("quantized", [True, False])
@pytest.mark.parametrize(
    ("per_column", "attributes"), [(False, {}), (True, {"transB": 1, "alpha": 0.7}), (True, {"transA": 1})]
)
def test_gemm(per_column, attributes, quantized):
    g = Graph(13)
    a = levels(np.uint8, *(9, 3) if "transA" in attributes else (3, 9))
    b = levels(np.int8, *(5, 9) if "transB" in attributes else (9, 5)) // 2
    scales = abs(normal(5)) / 100 if per_column else np.float32(0.01)
    operands = (
        g.input(a),
        0.0213,
        np.uint8(120),
        b,
        scales,
        np.zeros(scales.shape, np.int8),
        np.int32([9, -700, 0, 50, 3000]),
    )
    g.check(g.contrib("QGemm", *operands, *[0.0613, np.uint8(130)] * quantized, **attributes))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16])
@pytest.mark.parametrize("axis", [None, 0, -1])
def test_quantize_and_dequantize(axis, dtype):
    g = Graph(13)
    shape = () if axis is None else (3,)
    parameters = abs(normal(*shape)) / np.iinfo(dtype).max, levels(dtype, *shape) // 4
    quantized = g.contrib("QuantizeLinear", g.input(normal(3, 4, 3)), *parameters, axis=axis)
    g.check(quantized, g.contrib("DequantizeLinear", quantized, *parameters, axis=axis))


def test_a_fused_bias_may_keep_its_leading_axes():
    g = Graph(13)
    x, b = g.input(normal(2, 3, 9)), levels(np.uint8, 9, 5)
    g.check(g.contrib("DynamicQuantizeMatMul", x, b, 0.01, np.uint8(7), normal(1, 1, 5)))


@signed_or_not
def test_a_linear_resize_of_levels_truncates_and_becomes_an_integer_kernel(dtype):
    g = Graph(13)
    own = 0.03, zero(dtype, 5)
    resized = g.Resize(g.QuantizeLinear(g.input(normal(1, 3, 4, 5)), *own), None, [1.0, 1.0, 2.0, 4.0], mode="linear")
    result = g.DequantizeLinear(resized, *own)
    assert [note for note in g.check(result).notes if "truncates" in note]
    integer = convert(g.model(result), quantize="int8", io_layout="channels_last")
    assert integer.operators == {"RESIZE_BILINEAR": 1}


@pytest.mark.parametrize("per_column", [False, True])
def test_products_with_a_float_result(per_column):
    g = Graph(13)
    b = levels(np.uint8, 9, 5)
    scales = abs(normal(5)) / 100 if per_column else np.float32(0.01)
    zeros = levels(np.uint8, *scales.shape)
    dynamic = g.contrib("DynamicQuantizeMatMul", g.input(normal(2, 3, 9), [0, 1]), b, scales, zeros, normal(5))
    given = g.contrib("MatMulIntegerToFloat", g.input(levels(np.uint8, 2, 3, 9)), b, 0.02, scales, np.uint8(7), zeros)
    g.check(dynamic, given)


@pytest.mark.parametrize(("direction", "per_gate"), [("forward", False), ("reverse", True), ("bidirectional", True)])
def test_dynamically_quantized_lstm(direction, per_gate):
    g = Graph(13)
    count = 2 if direction == "bidirectional" else 1
    shape = (count, 12) if per_gate else (count,)
    weights = levels(np.int8, count, 4, 12) // 2, levels(np.int8, count, 3, 12) // 2, normal(count, 24)
    state = g.input(normal(count, 1, 3)), g.input(normal(count, 1, 3, seed=1)), normal(count, 9)
    parameters = [x for seed in range(2) for x in (abs(normal(*shape, seed=seed)) / 100, np.zeros(shape, np.int8))]
    operands = g.input(normal(6, 1, 4), [0]), *weights, None, *state, *parameters
    g.check(*g.contrib("DynamicQuantizeLSTM", *operands, hidden_size=3, direction=direction, outputs=3), tolerance=1e-4)


def n_bits(g, bits, block, depth, columns, zeros, *rest):
    blocks = -(-depth // block)
    zero_points = {
        "none": None,
        "packed": levels(np.uint8, columns, -(-blocks * bits // 8)),
        "float": abs(normal(columns, blocks)) * 4,
    }[zeros]
    weights = levels(np.uint8, columns, blocks, block * bits // 8), normal(columns, blocks) / 10, zero_points
    x = g.input(normal(2, 3, depth), [0, 1])
    return g.contrib("MatMulNBits", x, *weights, *rest, K=depth, N=columns, bits=bits, block_size=block)


@pytest.mark.parametrize(("block", "depth"), [(16, 48), (32, 70), (128, 40)])
@pytest.mark.parametrize(
    ("bits", "zeros"),
    [(2, "none"), (2, "packed"), (4, "none"), (4, "packed"), (4, "float"), (8, "none"), (8, "packed")],
)
def test_matmul_n_bits(bits, zeros, block, depth):
    g = Graph(13)
    g.check(n_bits(g, bits, block, depth, 5, zeros, None, normal(5)))


def test_matmul_n_bits_with_blocks_out_of_order():
    g = Graph(13)
    groups = np.random.default_rng(0).permutation(np.arange(48, dtype=np.int32) // 16)
    g.check(n_bits(g, 4, 16, 48, 6, "none", groups))
    with pytest.raises(ConversionError, match="ignores the zero points"):
        convert(g.model(n_bits(g, 4, 16, 48, 6, "packed", groups)))


def bnb4(g, quant_type, depth, columns, block=16):
    weights = levels(np.uint8, (depth * columns + 1) // 2), abs(normal(-(-depth * columns // block)))
    x = g.input(normal(2, 3, depth), [0])
    return g.contrib("MatMulBnb4", x, *weights, K=depth, N=columns, block_size=block, quant_type=quant_type)


@pytest.mark.parametrize("quant_type", [0, 1])
@pytest.mark.parametrize(("depth", "columns"), [(32, 4), (21, 5)])
def test_matmul_bnb4(quant_type, depth, columns):
    g = Graph(13)
    g.check(bnb4(g, quant_type, depth, columns))


def embedding(g, dtype, bits, zeros, rows=6, width=64):
    def table(columns):
        if dtype == np.uint8:
            return levels(np.uint8, rows, -(-columns * bits // 8))
        return (levels(np.uint8 if dtype == ml_dtypes.uint4 else np.int8, rows, columns) // 16).astype(dtype)

    operands = (
        table(width),
        g.input([[5, 0], [-1, 2]], [0]),
        normal(rows, width // 16),
        table(width // 16) if zeros else None,
    )
    return g.contrib("GatherBlockQuantized", *operands, bits=bits, block_size=16)


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize(("dtype", "bits"), [(np.uint8, 4), (np.uint8, 8), (ml_dtypes.uint4, 4), (ml_dtypes.int4, 4)])
def test_gather_block_quantized(dtype, bits, zeros):
    g = Graph(21)
    g.check(embedding(g, dtype, bits, zeros))


def test_a_gather_along_the_quantized_axis():
    g = Graph(21)
    table, zeros = ((levels(np.int8, rows, 6) // 16).astype(ml_dtypes.int4) for rows in (40, 3))
    operands = table, g.input([[39, 0], [-9, 16]], [0]), normal(3, 6), zeros
    g.check(g.contrib("GatherBlockQuantized", *operands, block_size=16, quantize_axis=0))


@pytest.mark.skipif(ort.__version__.startswith("1.2"), reason="ONNX Runtime reads on across the rows")
def test_each_row_of_packed_zero_points_starts_a_byte():
    g = Graph(21)
    g.check(embedding(g, np.uint8, 4, True, width=48))


def blocked_int4(g):
    weights = (levels(np.int8, 256, 256) // 16).astype(ml_dtypes.int4)
    return g.MatMul(g.input(normal(2, 256)), g.DequantizeLinear(weights, normal(8, 256), axis=0, block_size=32))


@pytest.mark.parametrize(
    "build",
    [
        lambda g: n_bits(g, 4, 32, 256, 256, "packed"),
        lambda g: n_bits(g, 8, 32, 256, 256, "none"),
        lambda g: bnb4(g, 1, 256, 256, 64),
        lambda g: embedding(g, ml_dtypes.int4, 4, True, 512, 256),
        blocked_int4,
    ],
    ids=["4_bits", "8_bits", "bnb4", "embedding", "standard"],
)
def test_packed_weights_stay_packed(build):
    g = Graph(21)
    result = build(g)
    assert len(g.check(result).tflite) < g.model(result).ByteSize() + 12_000
