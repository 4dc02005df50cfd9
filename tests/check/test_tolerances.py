"""Each default just inside and just outside. The figures are written out, so that changing one fails a test."""

import numpy as np
import onnx
import pytest

from converting import Graph, normal
from pytest_onnx2tf._compare.criteria import criterion_for
from pytest_onnx2tf._compare.measures import Difference, compare
from pytest_onnx2tf._compare.precision import precision_of_value
from pytest_onnx2tf._options.options import Options
from pytest_onnx2tf._source.model import Model
from thresholds import NOISE, SIGNS, amplitude, assert_limit, chain

PLAIN = chain("Neg")


def passes(expected, actual, stored="float32", model=PLAIN, dtype=np.float32, float16_runtime=False):
    model = Model(model)
    (name,) = model.outputs
    precision = precision_of_value(model.graph, name, stored, float16_runtime)
    criterion = criterion_for(model, name, np.dtype(dtype), Options(), precision)
    return compare(name, np.asarray(expected), np.asarray(actual), criterion).passed


@pytest.mark.parametrize(
    ("model", "share", "rtol"),
    [
        (PLAIN, 1e-4, 1e-3),
        (chain(*["Neg"] * 48, "Sigmoid"), 1e-4, 1e-3),
        (chain(*["Neg"] * 49, "Sigmoid"), 5e-4, 1e-3),
        (chain(*["Neg"] * 49, "Tanh"), 5e-4, 1e-3),
        (chain(*["Neg"] * 50), 1e-4, 1e-3),
        (chain("Neg", dtype=np.float16), 1e-2, 1e-2),
    ],
    ids=["float32", "shallow sigmoid", "deep sigmoid", "deep tanh", "deep", "float16 model"],
)
def test_each_value_is_held_to_a_share_of_the_scale_and_of_itself(model, share, rtol):
    assert_limit(share, lambda error: passes([1.0, 0], [1, error], model=model))
    assert_limit(share + rtol, lambda error: passes([1.0, 0], [1 + error, 0], model=model))


@pytest.mark.parametrize(
    ("stored", "dtype", "floor"),
    [
        ("float32", np.float32, 5e-7),
        ("float32", np.float16, 1e-3),
        ("float16", np.float32, 1e-3),
        ("float16_arithmetic", np.float32, 2e-3),
        ("int8", np.float32, 1 / 256),
    ],
)
def test_a_sigmoid_has_a_fixed_absolute_error(stored, dtype, floor):
    assert_limit(floor, lambda error: passes([0.0], [error], stored, chain("Sigmoid", dtype=dtype)))
    assert not passes([0.0], [floor / 2], stored, chain("Neg", dtype=dtype))


@pytest.mark.parametrize(("dtype", "tiny"), [(np.float32, 2.0**-126), (np.float16, 2.0**-14)])
def test_a_number_too_small_for_a_normal_float_may_be_flushed(dtype, tiny):
    assert_limit(tiny, lambda value: passes([value], [0.0], dtype=dtype))


@pytest.mark.parametrize(
    ("stored", "decibels", "agreement"),
    [
        ("float16", 30, 0.98),
        ("float16_arithmetic", 25, 0.95),
        ("int16", 20, 0.95),
        ("dynamic_int8", 15, 0.9),
        ("int8", 15, 0.9),
        ("dynamic_int4", 10, 0.75),
    ],
)
def test_each_reduced_precision_has_its_snr_and_its_share_of_equal_integers(stored, decibels, agreement):
    assert_limit(amplitude(decibels), lambda error: passes(SIGNS, SIGNS + error * NOISE, stored))
    zeros, places = np.zeros(10_000, int), np.arange(10_000) / 10_000
    assert_limit(1 - agreement, lambda share: passes(zeros, zeros + (places < share), stored, dtype=int))


def test_a_runtime_in_float16_has_the_default_of_float16_arithmetic():
    assert_limit(amplitude(25), lambda error: passes(SIGNS, SIGNS + error * NOISE, float16_runtime=True))


def test_float16_weights_allow_one_outlier_in_a_thousand():
    def off(count, error):
        return SIGNS + error * (np.arange(SIGNS.size) < count)

    assert_limit(5e-2, lambda error: passes(SIGNS, off(3, error), "float16"))
    assert passes(SIGNS, off(2, 0.5), "float16")


@pytest.mark.parametrize(("places", "share", "decibels"), [(1, 0.01, 40), (4, 0.04, 28), (64, 0.1, 15)])
def test_a_quantized_model_is_allowed_more_for_each_place_where_it_rounds(places, share, decibels):
    model, first = chain(*["QDQ"] * places), np.arange(SIGNS.size) == 0
    assert_limit(share, lambda error: passes(SIGNS, SIGNS + error * first, model=model))
    peaked = np.where(first, 10, SIGNS)
    rms = np.sqrt(np.mean(peaked**2))
    assert_limit(amplitude(decibels), lambda error: passes(peaked, peaked + rms * error * NOISE, model=model))
    assert not passes(np.zeros(2000, int), first.astype(int), model=model, dtype=int)


@pytest.mark.parametrize(("fill", "rest", "is_fill"), [(1e4, 100, True), (9.9e3, 1, False), (1e4, 103, False)])
def test_a_fill_is_a_large_value_far_from_the_rest(fill, rest, is_fill):
    assert_limit(1e-4 * (rest if is_fill else fill), lambda error: passes([fill, rest, 0], [fill, rest, error]))


def test_a_fill_may_vary_by_a_tenth_and_needs_real_values_beside_it():
    assert not passes([1e9, 0.91e9, 1, 0], [1e9, 0.91e9, 1, 0.1])
    assert passes([1e9, 0.89e9, 1, 0], [1e9, 0.89e9, 1, 0.1])
    assert not passes([1e9, 0.0103, 0], [1e9, 0.0103, 0.1])
    assert passes([1e9, 0.0097, 0], [1e9, 0.0097, 0.1])


def test_an_offset_is_no_signal():
    assert_limit(amplitude(15), lambda error: passes(100 + SIGNS, 100 + SIGNS + error * NOISE, "int8"))


def test_nor_is_the_offset_of_each_row():
    rows = 100 * SIGNS[:40, None] + SIGNS.reshape(40, 50)
    noise = np.tile(np.r_[NOISE[:48], 1, -1], (40, 1))
    assert_limit(amplitude(15), lambda error: passes(rows, rows + error * noise, "int8"))
    assert passes(rows, rows + 3 * NOISE[:40, None], "int8")


def test_float16_rounds_an_offset_too_so_a_twentieth_of_it_counts():
    assert_limit(5 * amplitude(30), lambda error: passes(100 + SIGNS, 100 + SIGNS + error * NOISE, "float16"))


def test_a_few_values_or_a_constant_have_no_offset():
    assert passes(100 + SIGNS[:15], np.full(15, 100.0), "int8")
    assert not passes(100 + SIGNS[:16], np.full(16, 100.0), "int8")
    assert_limit(1e-5, lambda variation: passes(1 + variation * SIGNS, np.ones(2000), "int8"))


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum()


@pytest.mark.parametrize(
    ("stored", "decibels"), [("float32", 50), ("float16", 30), ("float16_arithmetic", 20), ("int8", 6)]
)
def test_the_logits_behind_a_softmax_have_an_snr_of_their_own(stored, decibels):
    logits, noise = np.r_[35, 5 * SIGNS[:400]], np.r_[0, NOISE[:400]]
    limit = amplitude(decibels) * logits.std()
    assert_limit(
        limit, lambda error: passes(softmax(logits), softmax(logits + error * noise), stored, chain("Softmax"))
    )


def test_logits_that_barely_vary_may_be_a_thousandth_off():
    flat = 1e-3 * SIGNS[:400]
    assert passes(softmax(flat), softmax(flat + 0.97e-3 * NOISE[:400]), model=chain("Softmax"))
    assert not passes(softmax(flat), softmax(flat + 1.03e-3 * NOISE[:400]), model=chain("Softmax"))


@pytest.mark.parametrize(
    ("stored", "floor", "beyond"), [("float32", 1e-30, 1.5), ("float16_arithmetic", 1e-3, 2), ("int8", 4 / 256, 5)]
)
def test_small_probabilities_may_be_rounded_to_zero(stored, floor, beyond):
    def passes_with(small):
        return passes([0.9, small], [0.9, 0], stored, chain("Softmax"))

    logits = precision_of_value(Model(PLAIN).graph, "neg0_0", stored).logits
    assert_limit(floor, lambda small: not logits.difference(Difference(np.array([small]), np.zeros(1))).largest)
    assert passes_with(floor)
    assert not passes_with(floor * beyond)


def test_a_softmax_is_known_when_it_is_written_out():
    g = Graph()
    powers = g.Exp(g.input(normal(4)))
    assert not passes([1, 1e-9], [1, 1e-8], model=g.model(g.Div(powers, g.ReduceSum(powers))))
    assert passes([1, 1e-9], [1, 1e-8])


def test_only_the_outputs_behind_a_half_or_a_quantized_value_are_allowed_more():
    g = Graph()
    x = g.input(normal(4))
    half = g.Cast(g.Cast(x, to=onnx.TensorProto.FLOAT16), to=onnx.TensorProto.FLOAT)
    outputs = g.Neg(x), g.Neg(half), g.DequantizeLinear(g.QuantizeLinear(x, 0.1), 0.1)
    graph = Model(g.model(*outputs)).graph
    names = [precision_of_value(graph, name, "float32").name for name in outputs]
    assert names == ["float32", "float16", "a quantized model"]


def test_the_total_of_log_probabilities_is_zero_only_to_an_absolute_error():
    assert passes([0.0], [2e-7], model=chain("ReduceLogSumExp"))
