"""What int8 does by default to keep a model's accuracy."""

import numpy as np
import pytest

from converting import Graph, normal, run_onnx
from onnx2tf_converter import convert
from quantizing import (
    CALIBRATED,
    assert_quantizes,
    float_kernels,
    kernels,
    left_in_float,
    lowest_snr,
    ports,
    run_on_reals,
    snr,
    weights,
)


@pytest.mark.parametrize(
    ("reader", "low", "high"),
    [
        (lambda g, x: g.Sigmoid(x), -7, 7),
        (lambda g, x: g.Tanh(x), -4, 4),
        (lambda g, x: g.Add(g.Clip(x, -2.0, 3.0), g.Clip(x, -1.0, 4.0)), -2.1, 4.1),
        (lambda g, x: g.Sigmoid(g.Add(g.Reshape(x, [4, -1]), 2.0)), -9, 5),
        (lambda g, x: g.Mul(x, g.Sigmoid(x)), -7, np.inf),
        (lambda g, x: g.HardSwish(x), -3.3, np.inf),
        (lambda g, x: g.Gelu(x), -7, np.inf),
    ],
    ids=["sigmoid", "tanh", "two clamps", "through other nodes", "swish", "hard swish", "gelu"],
)
def test_a_range_is_cut_to_what_its_reader_tells_apart(reader, low, high):
    g = Graph()
    wide = g.Gemm(g.input(normal(32, 16)), weights(16, 16) * 8, transB=1)
    file = assert_quantizes(g, reader(g, wide), db=25).tflite
    least, greatest = kernels(file, "FULLY_CONNECTED")[0].output.range
    assert low <= least < greatest <= high


def test_a_range_is_not_cut_where_another_reader_needs_all_of_it():
    g = Graph()
    wide = g.Gemm(g.input(normal(32, 16)), weights(16, 16) * 8, transB=1)
    assert_quantizes(g, g.Add(g.Sigmoid(wide), wide))


def test_a_range_is_not_cut_before_an_average():
    g = Graph()
    wide = g.Conv(g.input(normal(1, 4, 8, 8)), weights(4, 4, 1, 1) * 8)
    assert_quantizes(g, g.Tanh(g.AveragePool(wide, kernel_shape=[2, 2])), db=20)


@pytest.mark.parametrize(("loud", "is_clipped"), [([0], True), (range(8), False)], ids=["once", "in every sample"])
def test_an_outlier_is_clipped_only_if_the_held_out_samples_gain_by_it(loud, is_clipped):
    g = Graph()
    a, b = g.input(normal(256, 16)), g.input(normal(256, 16, seed=1))
    model = g.model(g.Gemm(g.Mul(a, b), weights(16, 16), transB=1))
    samples = [{a: normal(256, 16, seed=seed), b: normal(256, 16, seed=seed + 50)} for seed in range(8)]
    for number in loud:
        samples[number][a][0, 0] = samples[number][b][0, 0] = 10
    file = convert(model, quantize="int8", calibration=samples).tflite
    assert (kernels(file, "MUL")[0].output.range[1] < 50) == is_clipped


@pytest.mark.parametrize("loud", range(4))
def test_the_range_of_an_input_covers_every_sample(loud):
    g = Graph()
    model = g.model(g.Tanh(g.input(normal(4, 16))))
    samples = [normal(4, 16, seed=seed) for seed in range(4)]
    samples[loud][0, 0] = 20
    scale, zero_point = ports(convert(model, quantize="int8", calibration=samples).tflite)["x0"]["quantization"]
    assert (127 - zero_point) * scale == pytest.approx(20, abs=0.2)


@pytest.mark.parametrize("group", [None, 1, 2], ids=["dense", "conv", "grouped"])
def test_the_bias_makes_up_for_the_mean_error_of_the_weights(group):
    g = Graph()
    # All but the first weight of a filter round to 0. On inputs around 1, that takes 0.19 from each result.
    filters = np.full((4, 64), 0.003, np.float32)
    filters[:, 0] = 1
    data = 1 + normal(50, 64 * (group or 1)) / 4
    if group is None:
        result = g.Gemm(g.input(data), filters, transB=1)
    else:
        data[:, 64:] *= -1
        result = g.Conv(g.input(data[..., None, None]), filters[..., None, None], group=group)
    assert_quantizes(g, result, db=38)


@pytest.mark.parametrize("mode", CALIBRATED)
@pytest.mark.parametrize("left", [0, 1e-9, 1e-30])
@pytest.mark.parametrize("group", [1, 4])
def test_a_pruned_filter_keeps_its_bias(group, left, mode):
    g, filters = Graph(), weights(4, 4 // group, 3, 3)
    filters[2] *= left
    result = g.Conv(g.input(normal(1, 4, 6, 6)), filters, [0.1, -0.2, 1.5, 0.3], group=group)
    (actual,) = run_on_reals(assert_quantizes(g, result, mode=mode).tflite, g.feeds)
    np.testing.assert_allclose(actual[0, 2], 1.5, atol=0.03)


@pytest.mark.parametrize("mode", CALIBRATED)
def test_a_relu_that_no_sample_opens(mode):
    g = Graph()
    x = g.input(normal(8, 16))
    shut = g.Relu(g.Gemm(x, weights(16, 16), np.full(16, -50, np.float32), transB=1))
    assert_quantizes(g, g.Add(g.Gemm(shut, weights(16, 16, seed=1), transB=1), x), mode=mode)


@pytest.mark.parametrize("gain", [1e-6, 1e6])
def test_the_magnitude_of_the_values_does_not_matter(gain):
    g = Graph()
    hidden = g.Relu(g.Gemm(g.input(normal(8, 16) * np.float32(gain)), weights(16, 16), transB=1))
    assert not float_kernels(assert_quantizes(g, g.Gemm(hidden, weights(8, 16), transB=1)).tflite)


def test_quiet_channels_between_two_layers_are_not_starved():
    g, gains = Graph(), np.float32([1, 1 / 16]).repeat([2, 14])
    hidden = g.Conv(g.input(normal(1, 8, 8, 8)), weights(16, 8, 1, 1) * gains[:, None, None, None])
    assert_quantizes(g, g.Conv(hidden, weights(8, 16, 1, 1) / gains[:, None, None]), db=31)


def test_with_float_outputs_boxes_and_scores_are_decoded_and_joined_in_float():
    g = Graph()
    features = g.Relu(g.Conv(g.input(normal(1, 3, 8, 8)), weights(8, 3, 3, 3)))
    boxes = g.Mul(g.Add(g.Conv(features, weights(4, 8, 1, 1)), 20 * abs(normal(6, 6))), 16.0)
    scores = g.Sigmoid(g.Conv(features, weights(3, 8, 1, 1)))
    model = g.model(g.Reshape(g.Concat(boxes, scores, axis=1), [1, 7, 36]))
    conversion = convert(model, quantize="int8", calibration=[g.feeds], io_dtype="float32")
    (actual,), (expected,) = run_on_reals(conversion.tflite, g.feeds), run_onnx(model, g.feeds)
    assert snr(actual[:, 4:], expected[:, 4:]) > 35
    assert lowest_snr(conversion.tflite, model, g.feeds) > 50
    assert "CONV_2D" not in float_kernels(conversion.tflite)
    reasons = left_in_float(conversion)
    assert reasons["concat7"] == "it joins parts of unlike scales into an output"
    assert reasons["sigmoid6"] == "it decodes the parts that Concat 'concat7' joins"


def test_a_final_concat_of_like_scales_stays_in_integers():
    g = Graph()
    x = g.input(normal(8, 16))
    result = g.Concat(g.Gemm(x, weights(4, 16), transB=1), g.Tanh(g.Gemm(x, weights(3, 16), transB=1)), axis=1)
    assert not float_kernels(assert_quantizes(g, result, io_dtype="float32").tflite)
