"""Transcendental and bitwise operators, products, determinants and random numbers."""

import numpy as np
import pytest
from onnx import TensorProto

from converting import RESOLVERS, Graph, normal, run_tflite
from onnx2tf_converter import convert

FUNCTIONS = {
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "Cosh": np.cosh,
    "Expm1": np.expm1,
    "Log1p": np.log1p,
    "Sinh": np.sinh,
    "Tan": np.tan,
}
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64]


@pytest.mark.parametrize("runtime", RESOLVERS)
@pytest.mark.parametrize("op_type", FUNCTIONS)
def test_relative_accuracy_at_every_scale(op_type, runtime):
    near = np.logspace(-7, 0, 50)
    sizes = np.concatenate([np.logspace(-30, 38, 400), 1 - near, 1 + near, np.linspace(0, 88, 300), [1, np.nan]])
    x = np.float32([*sizes, *-sizes])
    x = x[~(abs(x) > 100)] if op_type == "Tan" else x
    g = Graph(29)
    (got,) = run_tflite(convert(g.model(getattr(g, op_type)(g.input(x, [0])))).tflite, g.feeds, runtime)
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[op_type](np.float64(x)).astype(np.float32)
    # Without XNNPACK, a product that overflows is the largest finite number.
    largest = np.inf if runtime == "xnnpack" else np.finfo(np.float32).max
    # XNNPACK's sine and cosine have an absolute error, which counts near their zeros.
    tolerance = 1e-4 if op_type == "Tan" else 5e-6
    np.testing.assert_allclose(got.clip(-largest, largest), expected.clip(-largest, largest), rtol=tolerance)


def integers(dtype, count):
    limits = np.iinfo(dtype)
    drawn = np.random.default_rng(count).integers(limits.min, limits.max, count, dtype)
    return np.concatenate([drawn, np.array([limits.min, limits.max, 0, 1], dtype)])


@pytest.mark.parametrize("dtype", INTEGERS)
def test_bitwise_operators_use_every_bit(dtype):
    g = Graph()
    a, b = integers(dtype, 9)[:, None], integers(dtype, 7)
    x, y = g.input(a, [0]), g.input(b)
    outputs = g.BitwiseAnd(x, y), g.BitwiseOr(x, y), g.BitwiseXor(x, y), g.BitwiseNot(x)
    g.check(*outputs, expected=[a & b, a | b, a ^ b, ~a])


@pytest.mark.parametrize("dtype", INTEGERS)
def test_shifts_by_every_amount(dtype):
    g = Graph(28)
    a, amounts = integers(dtype, 9)[:, None], np.arange(-2, 70).astype(dtype)
    x, y = g.input(a), g.input(amounts)
    g.check(*(g.BitShift(x, y, direction=side) for side in ("LEFT", "RIGHT")), expected=[a << amounts, a >> amounts])


@pytest.mark.parametrize("dynamic", [(), [1]])
@pytest.mark.parametrize("reverse", [0, 1])
@pytest.mark.parametrize("exclusive", [0, 1])
def test_cum_prod(exclusive, reverse, dynamic):
    g = Graph(26)
    data = normal(2, 9, 3)
    data[0, 4] = 0
    g.check(g.CumProd(g.input(data, dynamic), -2, exclusive=exclusive, reverse=reverse))


@pytest.mark.parametrize("size", [1, 2, 3, 7])
def test_det(size):
    g = Graph()
    matrices = normal(2, 3, size, size)
    matrices[0, 0], matrices[0, 1] = np.eye(size)[::-1], 0
    g.check(g.Det(g.input(matrices, [0])), g.Det(g.input(matrices[1, 0])))


def test_random_numbers_have_their_distribution_and_differ_between_nodes():
    g = Graph()
    x = g.input(normal(100, 100), [0])
    first, second = (g.RandomNormalLike(x, mean=3.0, scale=2.0) for _ in range(2))
    conversion = convert(g.model(first, second, g.RandomUniform(shape=[10_000], low=-1.0, high=3.0)))
    one, other, uniform = run_tflite(conversion.tflite, g.feeds)
    assert "random" in conversion.notes[0]
    assert one.shape == (100, 100)
    assert not np.array_equal(one, other)
    np.testing.assert_allclose([one.mean(), one.std(), uniform.min(), uniform.max()], [3, 2, -1, 3], atol=0.2)


def test_a_seed_repeats_the_numbers():
    g = Graph()
    x = g.input(normal(5))
    tflite = convert(g.model(g.RandomUniformLike(x, seed=0.0), g.RandomNormal(shape=[1], seed=1.5))).tflite
    np.testing.assert_equal(run_tflite(tflite, g.feeds), run_tflite(tflite, g.feeds))


def test_multinomial_follows_the_logits():
    g = Graph()
    logits = g.input(np.float32([[0, -np.inf, np.log(3)]]))
    y = g.Multinomial(logits, sample_size=4000, seed=1.0, dtype=TensorProto.INT64)
    (drawn,) = run_tflite(convert(g.model(y)).tflite, g.feeds)
    assert 1 not in drawn
    np.testing.assert_allclose(np.bincount(drawn[0]) / 4000, [0.25, 0, 0.75], atol=0.03)


@pytest.mark.parametrize("activation", ["Sigmoid", "Mish"])
def test_a_masks_fill_saturates_a_sigmoid(activation):
    g = Graph()
    x, real = g.input(normal(2, 16)), g.input(normal(2, 16, seed=1) > 0)
    g.check(getattr(g, activation)(g.Add(x, g.Where(real, 0.0, -1e30))))


@pytest.mark.parametrize("extreme", ["Max", "Min"])
@pytest.mark.parametrize("op_type", ["Mul", "Div"])
@pytest.mark.parametrize("zero_shape", [(), (1, 1, 1, 1)])
def test_a_product_with_zero_keeps_its_shape(extreme, op_type, zero_shape):
    g = Graph()
    zeros = getattr(g, op_type)(np.zeros(zero_shape, np.float32), g.input(normal(1, 3, 3)))
    g.check(getattr(g, extreme)(zeros, g.input(normal(1, 3, 1))))
