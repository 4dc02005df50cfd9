"""Elementwise, shape, reduction and norm operators, at the edges that the conformance cases leave out."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from converting import Graph, assert_converts, assert_same, normal, run_onnx, run_tflite
from onnx2tf_converter import ConversionError, convert

INT64 = np.iinfo(np.int64)


def test_prelu_slope_follows_the_opset():
    x, slope = normal(1, 4, 3, 4), normal(4)
    for opset, aligned in ((6, slope[:, None, None]), (7, slope)):
        g = Graph(opset)
        g.check(g.PRelu(g.input(x), slope), expected=[np.where(x < 0, x * aligned, x)])


def test_prelu_slope_for_each_channel_is_explained():
    g = Graph()
    with pytest.raises(ConversionError, match=r"should be \[C,1,1\], here \[4,1,1\]"):
        convert(g.model(g.PRelu(g.input(normal(1, 4, 3, 5)), normal(4))))


def test_int64_division_is_exact_over_the_whole_range():
    rng = np.random.default_rng(0)
    a, b = (rng.integers(INT64.min, INT64.max, 4000) >> rng.integers(0, 63, 4000) for _ in "ab")
    a[:4], b[:4] = [INT64.max, INT64.min, INT64.max, -7], [1, 1, -1, 2]
    b[b == 0] = 3
    g = Graph()
    g.check(g.Div(g.input(a), g.input(b)))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "int64"])
@pytest.mark.parametrize("op_type", ["Add", "Sub", "Mul", "Div", "Mod", "Max", "Less"])
def test_integer_arithmetic_wraps_like_numpy(op_type, dtype):
    a, b = np.array([127, -128, 5, -7, 100]).astype(dtype), np.array([2, 3, -3, 2, 100]).astype(dtype)
    wide = np.trunc(a / b).astype(dtype)
    functions = {
        "Add": np.add,
        "Sub": np.subtract,
        "Mul": np.multiply,
        "Mod": np.mod,
        "Max": np.maximum,
        "Less": np.less,
    }
    g = Graph()
    g.check(
        getattr(g, op_type)(g.input(a), g.input(b)), expected=[functions[op_type](a, b) if op_type != "Div" else wide]
    )


def test_int64_operators_without_a_kernel():
    g = Graph()
    x = g.input(np.int64([[2**60 + 1, 2**60, -3], [0, -(2**55), 4]]))
    powers = g.Pow(g.input(np.int64([3, -2, 1, -1, 7])), g.input(np.int64([30, 5, 100, 101, 0])))
    g.check(g.Abs(x), g.Sign(x), g.ArgMax(x, axis=1), g.ArgMin(x, select_last_index=1), powers)


@pytest.mark.parametrize("op_type", ["Add", "Div", "Greater", "Pow"])
@pytest.mark.parametrize("other", [(), (2, 1, 2, 1, 2, 1, 2, 1), (1, 1, 2, 2, 2, 1, 1, 1)])
@pytest.mark.parametrize("dynamic", [(), (0, 3)])
def test_broadcasting_past_a_kernels_rank(op_type, other, dynamic):
    g = Graph()
    x = g.input(abs(normal(2, 3, 2, 2, 2, 1, 2, 3)) + 1, dynamic)
    g.check(getattr(g, op_type)(x, g.input(normal(*other))))


HIGH_RANK = {
    "transpose": lambda g, x: g.Transpose(x, perm=[6, 0, 5, 1, 4, 2, 3]),
    "slice": lambda g, x: g.Slice(x, [1, -1], [3, -9], [1, 6], [1, -2]),
    "pad": lambda g, x: g.Pad(x, [1, 0, 0, 2, 0, 0, 0, 0, 1, 0, 0, 0, 0, -1], 1.5),
    "concat": lambda g, x: g.Concat(x, x, axis=3),
    "softmax": lambda g, x: g.Softmax(x, axis=2),
    "reduce": lambda g, x: g.ReduceMean(x, [0, 2, 5], keepdims=0),
    "matmul": lambda g, x: g.MatMul(x, g.Transpose(x, perm=[0, 1, 2, 3, 4, 6, 5])),
    "gather": lambda g, x: g.Gather(x, [[2, 0], [-1, 1]], axis=1),
    "tile": lambda g, x: g.Tile(x, [1, 2, 1, 1, 2, 1, 1]),
}


@pytest.mark.parametrize("name", HIGH_RANK)
@pytest.mark.parametrize("dynamic", [(), (0, 1, 6)])
def test_rank_7(name, dynamic):
    g = Graph()
    g.check(HIGH_RANK[name](g, g.input(normal(2, 3, 2, 2, 3, 2, 4), dynamic)))


@pytest.mark.parametrize("name", HIGH_RANK)
def test_rank_7_inside_a_file_of_rank_4(name):
    g = Graph()
    y = HIGH_RANK[name](g, g.Reshape(g.input(normal(576)), [2, 3, 2, 2, 3, 2, 4]))
    g.check(g.Reshape(y, [-1]), max_rank=4)


@pytest.mark.parametrize("step", [1, 2, -1, -3])
@pytest.mark.parametrize("form", ["constant", "dynamic size", "run-time bounds"])
def test_slice_bounds(step, form):
    bounds = [INT64.min, -9, -5, -2, 0, 3, 5, 9, 2**31 + 1]
    g = Graph()
    x = g.input(normal(2, 5), [1] if form == "dynamic size" else [])
    operand = (lambda bound: g.input(np.int64([bound]))) if form == "run-time bounds" else (lambda bound: [bound])
    parts = [g.Slice(x, operand(start), operand(end), [1], [step]) for start in bounds for end in bounds]
    g.check(g.Concat(*parts, axis=1))


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
@pytest.mark.parametrize("form", ["constant", "dynamic size", "run-time pads"])
def test_pad_modes(mode, form):
    g = Graph()
    x, pads = normal(2, 4, 5), np.int64([0, 2, -1, 1, 0, 3])
    y = g.Pad(
        g.input(x, [1, 2] if form == "dynamic size" else []), g.input(pads) if "pads" in form else pads, mode=mode
    )
    g.check(y, expected=[np.pad(x[:, :, 1:], [(0, 1), (2, 0), (0, 3)], mode)])


def test_reflection_longer_than_the_axis():
    g = Graph()
    g.check(g.Pad(g.input(normal(3)), [7, 5], mode="reflect"), expected=[np.pad(normal(3), (7, 5), "reflect")])


def test_shape_arithmetic_stays_dynamic():
    g = Graph()
    x = g.input(normal(2, 6, 4), dynamic=[0, 1])
    batch, length = (g.Slice(g.Shape(x), [axis], [axis + 1]) for axis in (0, 1))
    half = g.Div(length, [2])
    halves = g.Reshape(x, g.Concat(batch, [2], half, [-1], axis=0))
    ramp = g.Cast(g.Range(0, g.Squeeze(half, [0]), 1), to=TensorProto.FLOAT)
    y = g.Add(g.Transpose(halves, perm=[3, 1, 0, 2]), g.Mul(ramp, g.Slice(normal(50), [0], half)))
    model = g.model(y, g.Expand(g.Size(x), batch), *g.Split(x, axis=1, num_outputs=3, outputs=3))
    tflite = assert_converts(model, g.feeds).tflite
    for shape in ((1, 8, 4), (5, 10, 4)):
        assert_same(run_tflite(tflite, {x: normal(*shape)}), run_onnx(model, {x: normal(*shape)}))


@pytest.mark.parametrize("shape", [[0, -1], [4, 6], [-1, 0]])
def test_reshape_by_a_run_time_shape(shape):
    g = Graph()
    g.check(g.Relu(g.Reshape(g.input(normal(2, 3, 4)), g.input(np.int64(shape)))))


def test_a_dynamic_size_may_turn_out_to_broadcast():
    g = Graph()
    total = g.Add(g.input(normal(1, 3), [0]), g.input(normal(4, 3), [0]))
    g.check(g.Reshape(total, g.Concat([3], g.Shape(total, end=1), axis=0)))


def test_squeeze_without_axes_is_refused_for_dynamic_sizes():
    g = Graph()
    with pytest.raises(ConversionError, match="rank of its result depends on run-time sizes"):
        convert(g.model(g.Squeeze(g.input(normal(2, 1), [0]))))


@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("opset", [11, 13])
def test_softmax_axis_follows_the_opset(op_type, opset):
    g = Graph(opset)
    x = g.input(normal(2, 3, 3, 3))
    g.check(getattr(g, op_type)(x), getattr(g, op_type)(x, axis=2))


@pytest.mark.parametrize(("op_type", "error"), [("Erf", 3e-6), ("Softplus", 5e-4)])
def test_curves_are_accurate_relative_to_each_value(op_type, error):
    x = np.concatenate([np.linspace(-30, 30, 2001), np.geomspace(1e-20, 1, 50), [100]]).astype(np.float32)
    g = Graph()
    model = g.model(getattr(g, op_type)(g.input(x)))
    np.testing.assert_allclose(run_tflite(convert(model).tflite, g.feeds)[0], run_onnx(model, g.feeds)[0], rtol=error)


@pytest.mark.parametrize(("a", "b"), [((4,), (4,)), ((4,), (2, 4, 3)), ((2, 1, 3, 4), (5, 4, 2)), ((2, 3, 4), (4,))])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("stored", [False, True])
def test_matmul_shapes(a, b, dtype, stored):
    g = Graph()
    right = (normal(*b) * 9).astype(dtype)
    g.check(g.MatMul(g.input((normal(*a, seed=1) * 9).astype(dtype)), right if stored else g.input(right)))


def test_norms_with_dynamic_sizes():
    g = Graph()
    x = g.input(normal(2, 6, 3, 5), dynamic=[0, 2])
    scale, bias = normal(6), normal(6, seed=1)
    g.check(
        g.BatchNormalization(x, scale, bias, normal(6, seed=2), abs(normal(6, seed=3))),
        g.InstanceNormalization(x, scale, bias),
        g.GroupNormalization(x, scale, bias, num_groups=2),
        g.LayerNormalization(x, normal(5)),
        g.LpNormalization(x, axis=1),
    )


@pytest.mark.parametrize("shape", [(3, 6), (3, 6, 4), (3, 6, 2, 4, 5), (2, 6, 2, 3, 2, 4)])
@pytest.mark.parametrize("dynamic", [(), (0, 1)])
def test_group_norm_of_any_rank(shape, dynamic):
    g = Graph()
    x, scale, bias = normal(*shape), normal(6), normal(6, seed=1)
    groups = x.reshape(shape[0], 2, -1)
    normalized = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + np.float32(1e-5))
    expected = (normalized.reshape(shape[0], 6, -1) * scale[:, None] + bias[:, None]).reshape(shape)
    g.check(g.GroupNormalization(g.input(x, dynamic), scale, bias, num_groups=2), expected=[expected])


AVOIDED = {
    "ABS": lambda g, x: g.Abs(x),
    "BROADCAST_TO": lambda g, x: g.Expand(x, [2, 4, 3]),
    "ELU": lambda g, x: g.Elu(x, alpha=0.5),
    "GELU": lambda g, x: g.Add(g.Gelu(x), g.Gelu(x, approximate="tanh")),
    "HARD_SWISH": lambda g, x: g.HardSwish(x),
    "LEAKY_RELU": lambda g, x: g.LeakyRelu(x, alpha=2.0),
    "LOGISTIC": lambda g, x: g.Sigmoid(x),
    "NEG": lambda g, x: g.Neg(x),
    "POW": lambda g, x: g.Add(g.Pow(x, -5.0), g.Pow(g.Abs(x), 1.5)),
    "PRELU": lambda g, x: g.PRelu(x, normal(3)),
    "RELU6": lambda g, x: g.Clip(x, 0.0, 6.0),
    "RELU_N1_TO_1": lambda g, x: g.Clip(x, -1.0, 1.0),
    "SIGN": lambda g, x: g.Sign(g.Round(x)),
    "SOFTMAX": lambda g, x: g.Softmax(x),
    "TILE": lambda g, x: g.Tile(x, [2, 3]),
}


@pytest.mark.parametrize("name", AVOIDED)
def test_avoided_operator_is_replaced(name):
    g = Graph()
    y = AVOIDED[name](g, g.input(normal(4, 3) * 3, [0]))
    assert name in g.check(y).operators
    assert name not in g.check(y, avoid=[name]).operators


def test_limit_that_cannot_be_met_names_the_node():
    g = Graph()
    y = g.Unsqueeze(g.Sin(g.input(normal(2, 3, 4, 5))), [0])
    with pytest.raises(ConversionError, match=r"node 'sin0' \(Sin\): it cannot be written without SIN"):
        convert(g.model(y), avoid=["SIN"])
    with pytest.raises(ConversionError, match=r"node 'unsqueeze1' .* has rank 5, and the limit is 4"):
        convert(g.model(y), max_rank=4)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_a_kernel_that_works_in_place_leaves_a_reshaped_tensor_for_its_other_readers(dtype):
    g = Graph()
    x = g.input((normal(2, 6) * 9).astype(dtype))
    shared = g.Add(g.Neg(x), np.array(7, dtype))
    scaled = g.Mul(g.Reshape(shared, [3, 4]), np.array(3, dtype))
    g.check(g.Neg(scaled), g.Neg(shared))


@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize(("kernel", "stride", "pads"), [(3, 1, (1, 1)), (3, 2, (1, 0)), (2, 2, (0, 0)), (5, 3, (2, 1))])
@pytest.mark.parametrize("dynamic", [(), (0, 2)])
def test_volumes_are_convolved_as_images(op_type, kernel, stride, pads, dynamic):
    g = Graph()
    extra = {"dilations": [2, 1, 1]} if op_type == "Conv" else {"output_padding": [stride - 1, 1, 0]}
    window = {"strides": [stride, 2, 1], "pads": [pads[0], 1, 0, pads[1], 1, 0], **extra}
    y = getattr(g, op_type)(g.input(normal(2, 3, 7, 4, 5), dynamic), normal(3, 3, kernel, 3, 2), normal(3), **window)
    operators = g.check(g.Relu(y), io_layout="channels_last").operators
    assert not {"CONV_3D", "CONV_3D_TRANSPOSE", "TRANSPOSE"} & operators.keys()


def test_product_of_a_transposed_tensor_with_itself():
    g = Graph()
    x = g.input(normal(2, 3, 3, 3))
    g.check(g.MatMul(x, x), io_layout="channels_last")


def test_a_narrow_type_survives_reshaping():
    g = Graph()
    g.initializers.append(helper.make_tensor("zero", TensorProto.UINT4, [1, 1], [3]))
    zero = g.Reshape("zero", np.int64([]))
    y = g.DequantizeLinear(g.QuantizeLinear(g.input(np.float32([1, 100])), 1.0, zero), 1.0, zero)
    g.check(y, expected=[np.float32([1, 12])])


def test_shape_arithmetic_beyond_int32_is_exact():
    g = Graph()
    size = g.Shape(g.input(normal(70_000), dynamic=[0]))
    square = g.Mul(size, size)
    g.check(g.Mul(size, [10**9]), square, g.Div(square, [7]), g.Mod(square, [1009]), g.Max(square, [9]))


def test_sizes_that_nest_through_hundreds_of_layers():
    g = Graph()
    x = g.input(normal(900), dynamic=[0])
    for _ in range(300):
        x = g.Slice(x, [1], [-1])
    g.check(g.Shape(x))


@pytest.mark.parametrize("shape", [(), (2, 3)])
def test_celu_keeps_the_shape(shape):
    g = Graph()
    g.check(g.Celu(g.input(-abs(normal(*shape))), alpha=0.7))


@pytest.mark.parametrize("length", [0, 1, 6, 7])
def test_size_after_a_stride_stays_symbolic(length):
    g = Graph()
    size = g.Add(g.Div(g.Sub(g.Shape(g.input(normal(length), dynamic=[0])), [1]), [2]), [1])
    # Only while the list stays symbolic is its fixed entry known.
    fixed = g.Shape(g.ConstantOfShape(g.Concat([3], size, axis=0)), end=1)
    g.check(size, g.Unsqueeze(normal(2, 2, 2), fixed))


@pytest.mark.parametrize("sign", [1, -1])
def test_run_time_float_range_has_the_references_length(sign):
    g = Graph()
    steps = [g.input(np.float32(sign) / np.float32(count)) for count in range(1, 64)]
    g.check(*(g.Range(0.0, float(sign), step) for step in steps))


@pytest.mark.parametrize(
    "last",
    [
        lambda g, x: g.Clip(x, -1.0, np.inf),
        lambda g, x: g.Clip(x, -np.inf, 2.0),
        lambda g, x: g.Clip(x, -np.inf, np.inf),
        lambda g, x: g.Max(x, -np.inf),
        lambda g, x: g.Min(np.inf, x),
    ],
)
def test_a_chain_of_clamps_with_an_infinite_bound(last):
    g = Graph()
    x = g.input(normal(4, 16) * 4)
    g.check(last(g, g.Relu(x)), last(g, g.Clip(x, -2.0, 3.0)))


@pytest.mark.parametrize(("height", "kernel", "stride"), [(5, 7, 2), (9, 11, 2), (8, 13, 3), (11, 16, 5)])
@pytest.mark.parametrize("dynamic", [[], [2]])
def test_an_average_pool_whose_window_is_taller_than_the_image(height, kernel, stride, dynamic):
    g = Graph()
    x = g.input(normal(1, 2, height, 7), dynamic)
    g.check(g.AveragePool(x, kernel_shape=[kernel, 3], strides=[stride, 1], auto_pad="SAME_UPPER"))
