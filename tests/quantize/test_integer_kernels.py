"""Every operator with an integer kernel uses it, and the others stay in float with a reason."""

import numpy as np
import pytest

from converting import Graph, normal, run_onnx
from onnx2tf_converter import convert
from quantizing import assert_quantizes, float_kernels, kernels, left_in_float, run_on_reals, weights

SHAPE = (2, 4, 6, 8)
PADS = [0, 0, 1, 2, 0, 0, 2, 1]


def other(g, *shape):
    """A second input, with another scale and zero point than the first."""
    return g.input(normal(*shape or SHAPE, seed=1) * 2 + 1)


# By case: the TFLite operator that it is to use, and its graph.
IN_BOTH = {
    "abs": ("ABS", lambda g, x: g.Abs(x)),
    "add": ("ADD", lambda g, x: g.Add(x, other(g))),
    "add, broadcast": ("ADD", lambda g, x: g.Add(x, other(g, 4, 1, 8))),
    "add a constant": ("ADD", lambda g, x: g.Add(normal(4, 1, 1), x)),
    "average pool": ("AVERAGE_POOL_2D", lambda g, x: g.AveragePool(x, kernel_shape=[2, 2], pads=[0, 0, 1, 1])),
    "batch norm": ("MUL", lambda g, x: g.BatchNormalization(x, normal(4), normal(4, seed=1), normal(4), [1.0] * 4)),
    "clip": ("MINIMUM", lambda g, x: g.Min(g.Clip(x, -2.0, 1.5), other(g))),
    "concat": ("CONCATENATION", lambda g, x: g.Concat(x, other(g), normal(*SHAPE, seed=2), axis=1)),
    "conv": ("CONV_2D", lambda g, x: g.Conv(x, weights(5, 4, 3, 3), normal(5), pads=[1, 0, 2, 1], strides=[2, 1])),
    "conv, 1-D": ("CONV_2D", lambda g, x: g.Conv(g.Reshape(x, [2, 4, 48]), weights(5, 4, 3))),
    "conv, depthwise": ("DEPTHWISE_CONV_2D", lambda g, x: g.Conv(x, weights(8, 1, 3, 3), normal(8), group=4)),
    "conv, dilated": ("CONV_2D", lambda g, x: g.Conv(x, weights(5, 4, 2, 2), dilations=[2, 3])),
    "conv, grouped": ("CONV_2D", lambda g, x: g.Conv(x, weights(6, 2, 3, 3), normal(6), group=2)),
    "conv, transposed": ("TRANSPOSE_CONV", lambda g, x: g.ConvTranspose(x, weights(4, 3, 3, 3), strides=[2, 2])),
    "conv, upsampling": ("CONV_2D", lambda g, x: g.ConvTranspose(x, weights(4, 3, 2, 3), normal(3), strides=[2, 3])),
    "divide by a constant": ("MUL", lambda g, x: g.Div(x, 1 + abs(normal(8)))),
    "exp": ("EXP", lambda g, x: g.Exp(x)),
    "expand": ("BROADCAST_TO", lambda g, x: g.Expand(x, [3, *SHAPE])),
    "gather": ("GATHER", lambda g, x: g.Gather(x, g.input(np.array([3, 0, -1])), axis=2)),
    "gemm": ("FULLY_CONNECTED", lambda g, x: g.Gemm(g.Flatten(x, axis=3), weights(5, 8), normal(5), transB=1)),
    "hard sigmoid": ("MUL", lambda g, x: g.HardSigmoid(x)),
    "hard swish": ("MUL", lambda g, x: g.HardSwish(x)),
    "leaky relu": ("LEAKY_RELU", lambda g, x: g.LeakyRelu(x, alpha=0.2)),
    "matmul": ("BATCH_MATMUL", lambda g, x: g.MatMul(x, other(g, 2, 4, 8, 5))),
    "matmul, constant first": ("BATCH_MATMUL", lambda g, x: g.MatMul(normal(4, 5, 6), x)),
    "max": ("MAXIMUM", lambda g, x: g.Max(x, other(g))),
    "max pool": ("MAX_POOL_2D", lambda g, x: g.MaxPool(g.Sub(x, 2.0), kernel_shape=[3, 3], pads=[2, 1, 0, 1])),
    "mean": ("MEAN", lambda g, x: g.ReduceMean(x, [1])),
    "mean, global": ("MEAN", lambda g, x: g.GlobalAveragePool(g.Abs(x))),
    "mul": ("MUL", lambda g, x: g.Mul(x, other(g))),
    "neg": ("MUL", lambda g, x: g.Neg(x)),
    "pad": ("PAD", lambda g, x: g.Pad(other(g), PADS)),
    "pad with a value": ("PADV2", lambda g, x: g.Pad(x, PADS, 7.0)),
    "pad, reflecting": ("MIRROR_PAD", lambda g, x: g.Pad(x, PADS, mode="reflect")),
    "reduce max": ("REDUCE_MAX", lambda g, x: g.ReduceMax(x, [1])),
    "reduce min": ("REDUCE_MIN", lambda g, x: g.ReduceMin(x, [1, 3], keepdims=0)),
    "relu": ("ADD", lambda g, x: g.Add(g.Relu(x), x)),
    "reshape": ("RESHAPE", lambda g, x: g.Reshape(x, [8, -1])),
    "resize, nearest": ("RESIZE_NEAREST_NEIGHBOR", lambda g, x: g.Resize(x, None, [1.0, 1.0, 2.0, 2.0])),
    "sigmoid": ("LOGISTIC", lambda g, x: g.Sigmoid(x)),
    "slice": ("STRIDED_SLICE", lambda g, x: g.Slice(x, [1], [8], [3], [2])),
    "softmax": ("SOFTMAX", lambda g, x: g.Softmax(x)),
    "softmax, inner axis": ("SOFTMAX", lambda g, x: g.Softmax(x, axis=1)),
    "split": ("SPLIT_V", lambda g, x: g.Concat(*g.Split(x, [3, 5], axis=3, outputs=2)[::-1], axis=3)),
    "sub": ("SUB", lambda g, x: g.Sub(x, other(g))),
    "sub from a constant": ("SUB", lambda g, x: g.Sub(normal(8), x)),
    "tanh": ("TANH", lambda g, x: g.Tanh(x)),
    "top k": ("TOPK_V2", lambda g, x: g.TopK(x, [3], outputs=2)[0]),
    "transpose": ("TRANSPOSE", lambda g, x: g.Transpose(x, perm=[2, 0, 3, 1])),
    "where": ("SELECT_V2", lambda g, x: g.Where(g.input(normal(6, 8) > 0), x, other(g))),
}
IN_INT8_ONLY = {
    "depth to space": ("DEPTH_TO_SPACE", lambda g, x: g.DepthToSpace(x, blocksize=2)),
    "elu": ("ELU", lambda g, x: g.Elu(x)),
    "gelu": ("GELU", lambda g, x: g.Gelu(x)),
    "prelu": ("PRELU", lambda g, x: g.PRelu(x, normal(4, 1, 1) / 2)),
    "resize, linear": ("RESIZE_BILINEAR", lambda g, x: g.Resize(x, None, [1.0, 1.0, 2.0, 2.0], mode="linear")),
    "space to depth": ("SPACE_TO_DEPTH", lambda g, x: g.SpaceToDepth(x, blocksize=2)),
    "sum": ("SUM", lambda g, x: g.ReduceSum(x, [1, 2])),
    "tile": ("TILE", lambda g, x: g.Tile(x, [1, 2, 1, 3])),
}
CASES = IN_BOTH | IN_INT8_ONLY


@pytest.mark.parametrize(
    ("case", "mode"), [*((case, "int8") for case in CASES), *((case, "int16") for case in IN_BOTH)]
)
def test_an_operator_uses_its_integer_kernel(case, mode):
    g, (name, build) = Graph(), CASES[case]
    result = build(g, g.input(normal(*SHAPE)))
    # The weights of a layer are int8 in both.
    is_coarse = mode == "int8" or case.startswith(("conv", "gemm"))
    conversion = assert_quantizes(g, result, mode=mode, db=30 if is_coarse else 55)
    is_one_kernel = (case, mode) == ("hard sigmoid", "int8")
    assert ("DEPTHWISE_CONV_2D" if is_one_kernel else name) in conversion.operators
    assert (float_kernels(conversion.tflite), conversion.float_operators) == (set(), ())


@pytest.mark.parametrize("case", IN_INT8_ONLY)
def test_an_operator_with_no_good_int16_kernel_is_still_right(case):
    g = Graph()
    assert_quantizes(g, CASES[case][1](g, g.input(normal(*SHAPE))), mode="int16", db=55)


@pytest.mark.parametrize(
    ("op_type", "name"),
    [
        ("ArgMax", "ARG_MAX"),
        ("ArgMin", "ARG_MIN"),
        ("Greater", "GREATER"),
        ("GreaterOrEqual", "GREATER_EQUAL"),
        ("Less", "LESS"),
        ("LessOrEqual", "LESS_EQUAL"),
    ],
)
def test_searches_and_comparisons_read_integers(op_type, name):
    g = Graph()
    # No two values are within a step of each other.
    x = g.input(np.random.default_rng(0).permutation(24).reshape(4, 6).astype(np.float32))
    operands = [x] if op_type.startswith("Arg") else [x, g.input(np.float32([-9.5, 3.5, 8.5, 12.5, 17.5, 40.5]))]
    model = g.model(getattr(g, op_type)(*operands))
    file = convert(model, quantize="int8", calibration=[g.feeds]).tflite
    assert kernels(file, name)[0].inputs[0].dtype == "int8"
    np.testing.assert_array_equal(run_on_reals(file, g.feeds), run_onnx(model, g.feeds))


@pytest.mark.parametrize(("op_type", "name"), [("Sqrt", "SQRT"), ("Log", "LOG"), ("Sin", "SIN"), ("Reciprocal", "DIV")])
def test_an_operator_with_no_integer_kernel_stays_in_float_between_integer_ones(op_type, name):
    g = Graph()
    positive = g.Add(g.Sigmoid(g.Gemm(g.input(normal(9, 8)), weights(8, 8), transB=1)), 0.5)
    conversion = assert_quantizes(g, g.Gemm(getattr(g, op_type)(positive), weights(6, 8), transB=1))
    assert name in float_kernels(conversion.tflite)
    assert "FULLY_CONNECTED" not in float_kernels(conversion.tflite)
    assert "no int8 kernel" in left_in_float(conversion)[f"{op_type.lower()}3"]


def test_a_convolution_whose_weights_are_an_input_stays_in_float():
    g = Graph()
    conversion = assert_quantizes(g, g.Conv(g.input(normal(*SHAPE)), g.input(weights(3, 4, 3, 3))))
    assert left_in_float(conversion)["conv0"] == "its weights are computed at run time"


def test_a_softmax_over_many_classes_is_right_in_int16():
    g = Graph()
    assert_quantizes(g, g.Softmax(g.input(normal(2, 5000) * 3)), mode="int16", db=40)


@pytest.mark.parametrize(("lowest", "dtype"), [(-8, "int16"), (-600, "float32")])
def test_an_exponential_over_a_range_too_wide_for_its_table_stays_in_float(lowest, dtype):
    g = Graph()
    model = g.model(g.Exp(g.input(np.float32([[lowest, -3.3, -1.2, -0.4, 0]]))))
    file = convert(model, quantize="int16", calibration=[g.feeds]).tflite
    assert kernels(file, "EXP")[0].inputs[0].dtype == dtype
    np.testing.assert_allclose(run_on_reals(file, g.feeds), run_onnx(model, g.feeds), atol=0.01)


@pytest.mark.parametrize("op_type", ["Sigmoid", "Tanh"])
@pytest.mark.parametrize(("largest", "dtype"), [(1.6e5, "int16"), (3e7, "float32")])
def test_a_range_that_would_overflow_a_squashing_kernel_stays_in_float(op_type, largest, dtype):
    g = Graph()
    model = g.model(getattr(g, op_type)(g.input(np.float32([[-1, -0.7, -0.1, 0.3, 0.6, 1]]) * np.float32(largest))))
    file = convert(model, quantize="int16", calibration=[g.feeds]).tflite
    assert kernels(file, {"Sigmoid": "LOGISTIC", "Tanh": "TANH"}[op_type])[0].inputs[0].dtype == dtype
    np.testing.assert_allclose(run_on_reals(file, g.feeds), run_onnx(model, g.feeds), atol=0.01)
