"""In each reduced precision a piece is held to what its own rounding explains."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from onnx import TensorProto

from converting import normal
from onnx2tf_converter import convert
from planting import assert_covered, assert_tells_apart, built, changed, checked, either_origin, file_of, mild
from pytest_onnx2tf import assert_parity, check_parity
from pytest_onnx2tf._check.nodes import bounds
from pytest_onnx2tf._check.nodes.traits import Traits
from tampering import Editable

MODES = ["float16", "dynamic_int8", "dynamic_int4", "int8", "int16"]


def two_classes_swapped(g, wrong):
    weights = normal(64, 1000) / 8
    weights = changed(weights, np.s_[:, [7, 9]], weights[:, [9, 7]]) if wrong else weights
    hidden = g.Tanh(g.MatMul(g.input(normal(16, 64)), normal(64, 64) / 8))
    return g.MatMul(hidden, weights)


@either_origin
@pytest.mark.parametrize("mode", ["dynamic_int8", "dynamic_int4", "int8", "int16"])
def test_two_swapped_classes_of_a_thousand_are_found(mode, bare):
    assert assert_tells_apart(two_classes_swapped, "matmul2", bare, mode).culprit == "matmul2"


def last_row_repeats_its_neighbour(g, wrong):
    table = normal(300, 32)
    return g.Tanh(g.Gather(changed(table, -1, table[-2]) if wrong else table, g.input(np.arange(16)[None])))


@either_origin
@pytest.mark.parametrize("mode", ["float16", "dynamic_int8", "dynamic_int4", "int8"])
def test_one_wrong_row_of_a_quantized_table_is_found(mode, bare):
    record = assert_tells_apart(last_row_repeats_its_neighbour, "gather0", bare, mode)
    assert record.culprit == "gather0"
    assert record.facts.precision != "float32"


def small_channel_negated(g, wrong):
    weights = changed(normal(32, 16, 3, 3) / 12, 4, normal(16, 3, 3) / (-120 if wrong else 120))
    return g.Conv(g.Relu(g.Conv(g.input(normal(1, 16, 8, 8)), weights)), normal(32, 32, 1, 1) / 6)


@pytest.mark.parametrize("mode", MODES)
def test_a_small_channel_is_held_to_its_own_steps(mode):
    assert_tells_apart(small_channel_negated, "conv0", quantize=mode)


def gain_off_by_a_twentieth(g, wrong):
    return g.Tanh(g.MatMul(g.input(normal(16, 64)), normal(64, 64) / (7.6 if wrong else 8)))


def one_weight_off(g, wrong):
    weights = normal(64, 64) / 8
    return g.MatMul(g.input(normal(16, 64)), changed(weights, (3, 5), weights[3, 5] + 0.3) if wrong else weights)


@pytest.mark.parametrize("mode", ["dynamic_int8", "int8", "int16"])
@pytest.mark.parametrize("build", [gain_off_by_a_twentieth, one_weight_off])
def test_an_error_well_within_the_outputs_snr_is_beyond_the_pieces_rounding(build, mode):
    assert_tells_apart(build, "matmul0", quantize=mode)


@pytest.mark.parametrize("mode", ["float16", "dynamic_int8", "int8"])
def test_a_quantized_position_table_is_read_to_its_end(mode):
    def build(g, wrong):
        table, x = normal(100, 64), g.input(normal(1, 8, 64), dynamic=[1])
        rows = g.Range(0, g.Gather(g.Shape(x), 1), 1)
        return g.Add(x, g.Gather(changed(table, np.s_[64:], 0) if wrong else table, rows))

    assert_covered(build, quantize=mode)
    assert checked(build, wrong=True, quantize=mode, depth="outputs").passed
    assert checked(build, wrong=True, quantize=mode).outcome == "mismatch"


def pooled(g, wrong):
    x = g.Conv(g.input(normal(1, 8, 8, 8)), normal(8, 8, 3, 3) / 9)
    return g.Conv(g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), normal(8, 8, 1, 1) / 3)


def test_scales_of_activations_must_fit_together_though_every_weight_is_right():
    file = Editable(file_of(pooled, quantize="int8"))
    (pool,) = file.operators("MAX_POOL_2D")
    grid = file.graph.tensors[pool.outputs[0]].quantization
    grid.scale = grid.scale * np.float32(1.06)
    options = {"tflite": file.bytes, "runtime": "builtin"}
    assert checked(pooled, depth="outputs", **options).passed
    record = checked(pooled, **options)
    assert (record.outcome, record.culprit) == ("mismatch", "maxpool1")
    assert "steps from what its scales call for" in record.diagnosis.cause


def test_a_float_piece_of_a_quantized_file_keeps_the_bound_of_float32():
    def build(g, wrong):
        return g.MatMul(g.Sin(g.Mul(g.input(normal(16, 64)), 1.005 if wrong else 1.001)), normal(64, 64) / 8)

    assert assert_tells_apart(build, "mul0", quantize="dynamic_int8").facts.precision == "dynamic_int8"


def celu(g, wrong):
    return g.Celu(g.input(normal(8, 32)), alpha=0.5)


def clipped_exponential(g, wrong):
    clipped = g.Clip(g.Sub(g.input(normal(8, 32) * 2), g.input(normal(8, 32, seed=1))), -4.0, 4.0)
    return g.Exp(clipped), clipped


def clipped_for_an_arcsine(g, wrong):
    clipped = g.Clip(g.input(normal(8, 8)), -0.875, 0.875)
    return clipped, g.Asin(clipped)


def boxes_by_their_centres(g, wrong):
    boxes, scores = g.input(abs(normal(2, 6, 4))), g.input(normal(2, 6, 6))
    return g.NonMaxSuppression(boxes, scores, [8], [0.0], center_point_box=1)


def recurrent_relu(g, wrong):
    weights, x = normal(2, 4, 4) / 2, g.input(normal(4, 4, 4) * 4)
    return g.RNN(x, weights, weights, hidden_size=4, direction="bidirectional", activations=["Relu"] * 2)


def own_quantization(g, wrong):
    scale, zero = np.float32(1 / 32), np.uint8(128)
    rounded = g.DequantizeLinear(g.QuantizeLinear(g.input(normal(8, 8)), scale, zero), scale, zero)
    return g.Sub(g.input(normal(8, 8, seed=1)), rounded), rounded


@pytest.mark.parametrize("io_dtype", ["int8", "float32"])
@pytest.mark.parametrize("build", [celu, clipped_exponential, clipped_for_an_arcsine, recurrent_relu, own_quantization])
def test_a_range_may_stand_in_for_a_clamp_inside_a_piece(build, io_dtype):
    model, feeds = built(build)
    file = convert(model, quantize="int8", calibration=[feeds], io_dtype=io_dtype).tflite
    for seed in range(3):
        assert assert_parity(model, tflite=file, inputs=feeds, seed=seed).coverage.share == 1


def dynamically_quantized(g, wrong):
    weights = np.int8(np.clip(normal(64, 32) * 40, -127, 127))
    levels, scale, zero = g.DynamicQuantizeLinear(g.input(normal(16, 64)), outputs=3)
    sums = g.MatMulInteger(levels, changed(weights, np.s_[:, 7], 0) if wrong else weights, zero, np.int8(0))
    return g.Mul(g.Cast(sums, to=TensorProto.FLOAT), g.Mul(scale, 0.01))


def test_rounding_may_decide_how_many_boxes_are_kept():
    model, feeds = built(boxes_by_their_centres)
    file = convert(model, quantize="int8", calibration=[feeds], io_dtype="float32").tflite
    assert [check_parity(model, tflite=file, inputs=feeds, seed=seed).message for seed in range(3)] == [""] * 3


def test_a_hybrid_kernel_need_not_round_as_the_model_does():
    assert_covered(dynamically_quantized, quantize="dynamic_int8")
    assert "Checked by itself" in checked(dynamically_quantized, True, quantize="dynamic_int8").message


def test_integers_may_get_their_scale_only_where_they_are_dequantized():
    def build(g, wrong):
        table = np.int8(np.clip(normal(300, 8) * 40, -127, 127))
        rows = g.Gather(changed(table, 217, 0) if wrong else table, g.input(np.arange(4)))
        return g.Tanh(g.DequantizeLinear(rows, np.float32(0.01), np.int8(0)))

    def with_a_dequantize(wrong):
        file = Editable(file_of(build, wrong))
        cast = file.operators("CAST")[-1]
        cast.opcodeIndex, cast.builtinOptions, cast.builtinOptionsType = len(file.model.operatorCodes), None, 0
        code = schema.BuiltinOperator.DEQUANTIZE
        file.model.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code, version=2))
        file.graph.tensors[cast.inputs[0]].quantization = schema.QuantizationParametersT(scale=[1.0], zeroPoint=[0])
        return file.foreign().bytes

    assert checked(build, tflite=with_a_dequantize(False), min_coverage=1).passed
    assert checked(build, tflite=with_a_dequantize(True)).culprit == "gather0"


def wide_layer_after_a_float_kernel(g, wrong):
    weights = normal(1536, 64) / 40
    return g.MatMul(g.Gelu(g.input(normal(1, 1536))), changed(weights, np.s_[:, 5], 0) if wrong else weights)


def test_a_corrected_bias_is_allowed_for_where_the_piece_quantizes_its_own_input():
    assert_covered(wide_layer_after_a_float_kernel, quantize="int16")
    assert checked(wide_layer_after_a_float_kernel, wrong=True, quantize="int16").culprit == "matmul1"


def test_a_range_may_stand_for_the_clamp_that_keeps_a_function_in_its_domain():
    def build(g, wrong):
        return g.Asin(g.Clip(g.input(normal(2, 3, 3, 3, 3, 3)), -0.875, 0.875))

    assert checked(build, quantize="int8").outcome == "pass"


def test_small_values_that_the_model_rounds_to_zero_set_no_bound():
    def build(g, wrong):
        step, zero = np.float32(0.14404297), np.int8(7)
        levels = g.QuantizeLinear(g.input(normal(12, 4) * 3), step, zero)
        return g.MatMul(g.DequantizeLinear(levels, step, zero), normal(4, 8))

    assert_covered(build)


def floor_within_half_a_step(g, wrong):
    total = g.Add(g.input(normal(4, 40) * 3), g.input(normal(4, 40, seed=1) * 3))
    return g.Clip(g.Relu(total), 0.01, 6.0)


def pyramid_of_volumes(g, wrong):
    window = {"kernel_shape": [5] * 3, "pads": [2] * 6}
    x = g.Relu(g.AveragePool(g.input(normal(2, 4, 4, 4, 4)), kernel_shape=[3, 3, 2], auto_pad="SAME_LOWER"))
    once = g.MaxPool(x, **window)
    twice = g.MaxPool(once, **window)
    return g.Concat(x, once, twice, axis=1), twice


def hard_gates(g, wrong):
    x, hidden = g.input(normal(2, 4000, 4)), g.input(mild(1, 4000, 3))
    weights = mild(1, 9, 4, seed=2), mild(1, 9, 3, seed=3), mild(1, 18)
    gates = {"activations": ["HardSigmoid", "Sigmoid"], "activation_alpha": [0.5], "activation_beta": [0.3]}
    return g.GRU(x, *weights, "", hidden, hidden_size=3, **gates)


@pytest.mark.parametrize("build", [floor_within_half_a_step, pyramid_of_volumes, hard_gates])
def test_a_right_int8_file_with_float_ports_has_no_wrong_node(build):
    model, feeds = built(build)
    file = convert(model, quantize="int8", calibration=[feeds], io_dtype="float32", per_channel=False).tflite
    assert [check_parity(model, tflite=file, inputs=feeds, seed=seed).coverage.share for seed in range(3)] == [1] * 3


def rare_filter(stride, **padding):
    def build(g, wrong):
        weights, bias = normal(16, 8, 3, 3) / 8, changed(np.zeros(16, np.float32), 6, -4)
        weights = changed(weights, 6, 0) if wrong else weights
        return g.Relu(g.Conv(g.input(mild(1, 8, 10, 10)), weights, bias, strides=[stride] * 2, **padding))

    return build


def rare_unit(g, wrong):
    weights, bias = normal(16, 72) / 8, changed(np.zeros(16, np.float32), 6, -4)
    return g.Relu(g.Gemm(g.input(mild(4, 72)), changed(weights, 6, 0) if wrong else weights, bias, transB=1))


@pytest.mark.parametrize(
    "build", [rare_filter(1), rare_filter(2, pads=[1] * 4), rare_filter(3, auto_pad="SAME_LOWER"), rare_unit]
)
def test_a_filter_that_only_its_own_pattern_opens_is_checked(build):
    assert_covered(build, quantize="int8")
    assert "the patterns that its filters look for" in str(checked(build, True, quantize="int8"))


def test_a_range_that_alone_fails_the_users_samples_is_no_rounding():
    def build(g, wrong):
        return g.MatMul(g.Relu(g.MatMul(g.input(normal(16, 32)), normal(32, 32) / 6)), normal(32, 8, seed=1))

    model, feeds = built(build)
    file = Editable(file_of(build, quantize="int8"))
    first, second = (
        [file.graph.tensors[index].quantization for index in (layer.outputs[0], layer.inputs[2])]
        for layer in file.operators("FULLY_CONNECTED")
    )
    first[0].scale, second[1].scale = first[0].scale * 0.3, second[1].scale * 0.3
    record = check_parity(model, tflite=file.bytes, inputs=feeds)
    assert (record.outcome, record.coverage.share) == ("mismatch", 1)
    assert "the file gives 'relu1_0' a range of 0 to" in " ".join(record.notes)


def test_dithers_that_cancel_by_chance_convict_no_channel():
    def build(g, wrong):
        x = g.Transpose(g.LogSoftmax(g.input(normal(6, 8, 1)), axis=1), perm=[0, 2, 1])
        return g.Conv(x, normal(64, 1, 2), normal(64), strides=[3])

    model, feeds = built(build)
    assert_parity(model, inputs=feeds, convert_options={"quantize": "dynamic_int8", "per_channel": False})


@either_origin
def test_a_quantized_models_range_may_not_be_moved(bare):
    def build(g, wrong):
        grid = np.float32(0.05), np.int8(100 if wrong else 0)
        product = g.Mul(g.input(mild(4, 8)), g.input(mild(4, 8, seed=1)))
        return g.DequantizeLinear(g.QuantizeLinear(product, *grid), *grid)

    assert_covered(build, bare, "int8")
    assert "a wrong zero point: the model's range is -6.4 to 6.35" in str(checked(build, True, bare, "int8"))


@pytest.mark.parametrize("partly", [True, False])
def test_only_a_partly_quantized_model_may_be_rounded_further(partly):
    def rounded(g, x):
        return g.DequantizeLinear(g.QuantizeLinear(x, np.float32(0.05), np.int8(0)), np.float32(0.05), np.int8(0))

    def build(g, wrong):
        factors = (g.input(mild(40, 8, seed=seed)) for seed in range(2))
        return rounded(g, g.Mul(*(x if partly else rounded(g, x) for x in factors)))

    file = Editable(file_of(build, quantize="int8"))
    for index in file.graph.inputs if partly else file.graph.outputs:
        file.graph.tensors[index].quantization.scale *= 2
    record = checked(build, tflite=file.bytes, find_culprit=False)
    assert (record.outcome, record.coverage.share) == ("pass" if partly else "mismatch", 1)


def test_one_value_behind_a_saturated_activation_has_the_bound_of_a_slice():
    traits = Traits(frozenset({"Gemm", "Tanh"}), True, False, False, False, False)

    def is_beyond(errors, movements):
        found = bounds.errors(np.zeros((1, 6), np.float32), np.float32([errors]), traits, None)
        return bounds.beyond_dither(found, np.square(np.float32([movements])), traits)

    assert not is_beyond([1, 0, 0, 0, 0, 0], [1, 0, 0, 0, 0, 0])
    assert is_beyond([2, 0, 0, 0, 0, 0], [1, 0, 0, 0, 0, 0])
    assert is_beyond([1] * 6, [1] * 6)
