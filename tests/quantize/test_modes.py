"""The five precisions: what each stores, and the graphs that all of them must take."""

import numpy as np
import pytest

from converting import Graph, normal
from nesting import branch, loop
from onnx2tf_converter import ConversionError, convert
from quantizing import (
    CALIBRATED,
    MODES,
    assert_quantizes,
    float_kernels,
    kernels,
    left_in_float,
    lowest_snr,
    port_dtypes,
    shuffled,
    weights,
)

# In dB: what a few layers keep in each precision.
SNR = {"float16": 60, "dynamic_int8": 33, "dynamic_int4": 16, "int8": 27, "int16": 35}

each_mode = pytest.mark.parametrize("mode", MODES)


def dense(g, x, rows, columns, seed=0):
    return g.Add(g.MatMul(x, weights(rows, columns, seed=seed).T), normal(rows, seed=seed) / 4)


def tokens(g):
    return g.input(np.random.default_rng(0).integers(0, 500, (2, 12)))


@pytest.mark.parametrize(
    ("mode", "stored", "port", "share"),
    [
        ("float16", "float16", "float32", 0.52),
        ("dynamic_int8", "int8", "float32", 0.28),
        ("dynamic_int4", "int4", "float32", 0.17),
        ("int8", "int8", "int8", 0.3),
        ("int16", "int8", "int16", 0.3),
    ],
)
def test_a_mode_shrinks_the_weights_and_says_that_it_is_less_precise(mode, stored, port, share):
    g = Graph()
    result = dense(g, g.Relu(dense(g, g.input(normal(8, 256)), 256, 256)), 64, 256)
    conversion = assert_quantizes(g, result, mode=mode, db=SNR[mode])
    assert len(conversion.tflite) < share * len(convert(g.model(result)).tflite)
    assert any(stored in kernel.dtypes for kernel in kernels(conversion.tflite))
    assert port_dtypes(conversion.tflite) == [port, port]
    assert conversion.notes == (f"The file is quantized to {mode}, so it is less precise than the model.",)


@each_mode
def test_the_same_input_gives_the_same_bytes_and_the_model_is_left_alone(mode):
    g = Graph()
    model = g.model(dense(g, g.Relu(dense(g, g.input(normal(8, 32)), 32, 32)), 8, 32))
    before, samples = model.SerializeToString(), shuffled(g.feeds, 4) if mode in CALIBRATED else None
    assert len({convert(model, quantize=mode, calibration=samples).tflite for _ in range(2)}) == 1
    assert model.SerializeToString() == before


@pytest.mark.parametrize("mode", ["float16", "dynamic_int8", "dynamic_int4"])
@pytest.mark.parametrize(
    "layer",
    [
        lambda g, x: g.Conv(x, weights(32, 32, 3, 3), normal(32)),
        lambda g, x: g.Conv(x, weights(64, 16, 3, 3), group=2),
        lambda g, x: g.Conv(x, weights(256, 1, 5, 5), group=32),
        lambda g, x: g.ConvTranspose(x, weights(32, 32, 3, 3), strides=[2, 2]),
        lambda g, x: g.Conv(g.Reshape(x, [1, 32, 4, 3, 3]), weights(32, 32, 2, 2, 2)),
        lambda g, x: g.MatMul(x, weights(32, 6, 64)),
        lambda g, x: g.MatMul(weights(32, 64, 6), x),
    ],
    ids=["conv", "grouped", "depthwise", "transposed", "3-D", "batched", "weights first"],
)
def test_every_kind_of_layer_has_its_weights_shrunk(layer, mode):
    g = Graph()
    result = layer(g, g.input(normal(1, 32, 6, 6)))
    conversion = assert_quantizes(g, result, mode=mode, db=SNR[mode])
    assert len(conversion.tflite) < 0.6 * len(convert(g.model(result)).tflite)


def test_int4_has_a_scale_for_each_block_of_a_row():
    g = Graph()
    # With one scale for the row, the first half would round to zero, and it makes half of the result.
    gains = np.float32([0.01, 1]).repeat(32)
    x = g.input(np.concatenate([normal(8, 32), np.zeros((8, 32), np.float32)], 1))
    assert_quantizes(g, g.Gemm(x, weights(16, 64) * gains, transB=1), mode="dynamic_int4", db=18)


def test_int4_falls_back_on_int8_for_rows_that_are_not_whole_blocks():
    g = Graph()
    conversion = assert_quantizes(g, dense(g, g.input(normal(8, 50)), 32, 50), mode="dynamic_int4", db=35)
    assert kernels(conversion.tflite, "FULLY_CONNECTED")[0].inputs[1].dtype == "int8"


def test_weights_beyond_float16_are_refused_and_the_way_out_works():
    g = Graph()
    result = g.Gemm(g.input(normal(4, 8)), weights(8, 8) * 1e6, transB=1)
    with pytest.raises(ConversionError, match=r"node 'gemm0' \(Gemm\): .* beyond float16's largest.* keep_float"):
        convert(g.model(result), quantize="float16")
    assert_quantizes(g, result, mode="float16", db=100, keep_float="gemm0")


@each_mode
def test_an_embedding_table_is_quantized(mode):
    g, table = Graph(), normal(500, 64)
    conversion = assert_quantizes(g, g.Gather(table, tokens(g)), mode=mode, db=SNR[mode])
    assert len(conversion.tflite) < table.nbytes * (0.52 if mode == "float16" else 0.29)


def test_a_quiet_row_of_a_table_keeps_its_precision_in_dynamic_int8():
    g, table = Graph(), normal(100, 64)
    table[7] /= 1000
    assert_quantizes(g, g.Gather(table, g.input(np.array([7, -93]))), mode="dynamic_int8", db=38)


def test_a_row_that_no_sample_reads_is_not_clipped():
    g, table = Graph(), normal(100, 64)
    table[7] *= 5
    result = g.Gather(table, g.input(np.array([7, 7])))
    assert_quantizes(g, result, calibration=[np.array([1, 2])], io_dtype="float32")


@each_mode
@pytest.mark.parametrize("head", ["Gemm", "MatMul"])
def test_a_table_that_is_also_the_last_layer_is_stored_once(head, mode):
    g, data = Graph(), normal(500, 64)
    table = g.constant(data)
    hidden = g.Tanh(g.Gather(table, tokens(g)))
    result = (
        g.Gemm(g.Flatten(hidden, axis=2), table, transB=1) if head == "Gemm" else g.MatMul(hidden, g.Transpose(table))
    )
    conversion = assert_quantizes(g, result, mode=mode, db=SNR[mode])
    assert len(conversion.tflite) < data.nbytes * (0.55 if mode == "float16" else 0.36)


@each_mode
def test_weights_that_two_layers_share_are_stored_once(mode):
    g, data = Graph(), weights(256, 256)
    shared = g.constant(data)
    result = g.MatMul(g.Tanh(g.MatMul(g.input(normal(4, 256)), shared)), shared)
    conversion = assert_quantizes(g, result, mode=mode, db=SNR[mode])
    assert len(conversion.tflite) < data.nbytes * {"float16": 0.55, "dynamic_int4": 0.2}.get(mode, 0.33)


def attention(g, mask, dynamic=()):
    x = g.input(normal(2, 8, 32), dynamic)
    queries, keys, values = (dense(g, x, 32, 32, seed) for seed in range(3))
    scores = g.Mul(g.MatMul(queries, g.Transpose(keys, perm=[0, 2, 1])), 32**-0.5)
    return dense(g, g.MatMul(g.Softmax(mask(g, scores)), values), 32, 32, seed=3)


CAUSAL = np.tri(8, dtype=bool)
PADDING = np.arange(8) < np.array([5, 7])[:, None, None]
MASKS = {
    "-inf, added": lambda g, scores: g.Add(scores, np.where(CAUSAL, 0, -np.inf).astype(np.float32)),
    "-inf, selected": lambda g, scores: g.Where(g.input(PADDING), scores, -np.inf),
    "least float": lambda g, scores: g.Add(scores, g.Mul(g.Cast(g.Not(g.input(PADDING)), to=1), -3.4028234e38)),
    "-1e9": lambda g, scores: g.Add(scores, g.Mul(g.Sub(1.0, g.input(PADDING.astype(np.float32))), -1e9)),
}


@each_mode
def test_attention(mode):
    g = Graph()
    conversion = assert_quantizes(g, attention(g, lambda g, scores: scores), mode=mode, db=SNR[mode] - 2)
    assert mode not in CALIBRATED or not float_kernels(conversion.tflite)


@pytest.mark.parametrize("mode", CALIBRATED)
@pytest.mark.parametrize("mask", MASKS)
def test_a_mask_does_not_swamp_the_scores_and_the_products_stay_in_integers(mask, mode):
    g = Graph()
    conversion = assert_quantizes(g, attention(g, MASKS[mask]), mode=mode, db=SNR[mode] - 2)
    assert not float_kernels(conversion.tflite) & {"FULLY_CONNECTED", "BATCH_MATMUL"}


@pytest.mark.parametrize("mode", CALIBRATED)
def test_a_layer_norm(mode):
    g = Graph()
    hidden = g.LayerNormalization(dense(g, g.input(normal(2, 8, 32)), 32, 32), 1 + normal(32) / 4, normal(32))
    conversion = assert_quantizes(g, dense(g, hidden, 16, 32), mode=mode, db=SNR[mode])
    assert "FULLY_CONNECTED" not in float_kernels(conversion.tflite)


@each_mode
def test_dynamic_sizes_stay_open(mode):
    g = Graph()
    features = g.Relu(g.Conv(g.input(normal(2, 3, 8, 8), dynamic=(0, 2, 3)), weights(32, 3, 3, 3), pads=[1] * 4))
    pooled = g.MaxPool(features, kernel_shape=[2, 2], strides=[2, 2])
    model = g.model(dense(g, g.Transpose(g.Reshape(pooled, [0, 32, -1]), perm=[0, 2, 1]), 16, 32))
    samples = [normal(2, 3, 16, 16), normal(1, 3, 20, 12)] if mode in CALIBRATED else None
    file = convert(model, quantize=mode, calibration=samples).tflite
    assert lowest_snr(file, model, {"x0": normal(3, 3, 6, 10)}) > SNR[mode]
    assert mode not in CALIBRATED or not float_kernels(file)


def test_a_float_that_is_made_of_a_size_is_not_clipped_to_the_sizes_of_the_samples():
    g = Graph()
    x = g.input(normal(40, 4), dynamic=[0])
    result = g.Mul(g.Tanh(x), g.Sub(100.0, g.Cast(g.Shape(x, end=1), to=1)))
    assert_quantizes(g, result, calibration=[normal(5, 4) * 2], io_dtype="float32")


def test_floats_that_become_indices_are_not_rounded():
    g = Graph()
    places = g.Cast(g.Mul(g.input(np.float32([0.001, 0.333, 0.5, 0.998])), 1000.0), to=7)
    conversion = assert_quantizes(g, g.Gather(g.input(normal(1000)), places))
    assert port_dtypes(conversion.tflite) == ["float32", "int8", "int8"]
    assert "'x0' stays float32: the model only makes whole numbers of it, such as sizes or indices." in conversion.notes


@each_mode
def test_a_loop(mode):
    g, inner = Graph(), weights(128, 128)
    start = dense(g, g.input(normal(4, 32)), 128, 32)
    end = loop(g, g.input(np.array(3)), None, [start], lambda _, go, x: [go, g.Tanh(g.MatMul(x, inner))])
    conversion = assert_quantizes(g, dense(g, end, 8, 128), mode=mode, db=SNR[mode] - 5)
    assert conversion.operators["WHILE"] == 1
    assert len(conversion.tflite) < inner.nbytes * (0.8 if mode == "float16" else 0.55)
    assert mode not in CALIBRATED or "loops and branches compute in float" in left_in_float(conversion).values()


@each_mode
def test_a_branch_that_no_sample_takes(mode):
    g = Graph()
    x, flag = dense(g, g.input(normal(8, 32)), 32, 32), g.input([True])
    result = branch(g, flag, lambda: [dense(g, x, 32, 32, seed=1)], lambda: [g.Neg(x)])
    options = {"calibration": [g.feeds | {flag: np.array([False])}]} if mode in CALIBRATED else {}
    conversion = assert_quantizes(g, result, mode=mode, db=SNR[mode], io_dtype="float32", **options)
    assert conversion.operators["IF"] == 1


@each_mode
def test_a_recurrent_layer_of_any_length(mode):
    g = Graph()
    result = g.LSTM(
        g.input(normal(6, 2, 32), dynamic=[0]), weights(128, 32)[None], weights(128, 32, seed=1)[None], hidden_size=32
    )
    assert_quantizes(g, result, mode=mode, db=SNR[mode])
