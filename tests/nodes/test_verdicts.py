"""What a wrong piece does to the verdict, who is blamed, and what is no fault."""

from types import SimpleNamespace

import numpy as np
import pytest
from onnx import TensorProto

from converting import Graph, normal, run_onnx
from nesting import branch, loop, subgraph
from planting import assert_covered, built, checked, either_origin, mild
from pytest_onnx2tf import assert_parity
from pytest_onnx2tf._check.nodes.model_side import ModelSide
from pytest_onnx2tf._check.nodes.stability import Stability
from pytest_onnx2tf._check.nodes.watchdog import Watchdog
from pytest_onnx2tf._source.model import Model
from pytest_onnx2tf._source.references import ONNXRUNTIME


def hidden_clamp(g, wrong):
    return g.Tanh(g.Mul(g.Clip(g.input(mild(4, 8)), -5.0, 6.0 if wrong else 5.0), 0.1))


@pytest.mark.parametrize(
    "criterion",
    [
        {"atol": 0.1},
        {"min_snr": 30},
        {"top_k": 1},
        {"min_agreement": 0.9},
        {"compare": np.allclose},
        {"metric": lambda inputs, expected, actual: 1.0, "min_metric": 0.5},
    ],
    ids=lambda criterion: next(iter(criterion)),
)
def test_a_users_criterion_decides_alone_and_the_wrong_node_is_a_warning(criterion):
    record = checked(hidden_clamp, wrong=True, **criterion)
    assert (record.passed, record.coverage.shown) == (True, 2)
    assert any("'clip0' is wrong" in warning for warning in record.warnings), record.warnings


def test_min_coverage_catches_what_a_users_criterion_lets_through():
    assert checked(hidden_clamp, atol=0.1, min_coverage=1).passed
    assert not checked(hidden_clamp, wrong=True, atol=0.1, min_coverage=1).passed


def two_outputs(g, wrong):
    x = g.input(mild(4, 8))
    return g.Clip(x, -5.0, 6.0 if wrong else 5.0), g.Tanh(x)


def test_a_criterion_for_one_output_covers_only_the_nodes_behind_it():
    assert checked(two_outputs, wrong=True, atol={"clip0_0": 0.1}).passed
    assert checked(two_outputs, wrong=True, atol={"tanh1_0": 0.1}).culprit == "clip0"


def test_a_mask_for_one_output_covers_only_the_nodes_behind_it():
    assert checked(two_outputs, wrong=True, mask={"clip0_0": np.arange(4)}).passed
    assert checked(two_outputs, wrong=True, mask={"tanh1_0": np.arange(4)}).culprit == "clip0"


def test_a_large_integer_is_shown_with_every_digit():
    def build(g, wrong):
        return g.Add(g.input(np.array([175_893_401])), 2 if wrong else 1)

    text = str(checked(build, wrong=True))
    assert "expected 175893402 at [0], got 175893403" in text
    assert "expected 175893402, got 175893403" in text


def test_nodes_are_checked_though_no_culprit_is_wanted():
    record = checked(hidden_clamp, wrong=True, find_culprit=False)
    assert (record.outcome, record.diagnosis) == ("mismatch", None)


def test_the_message_gives_values_on_which_the_node_is_wrong():
    record = checked(hidden_clamp, wrong=True)
    assert all(output.passed for output in record.outputs)
    assert "the node 'clip0' is wrong" in record.message
    assert "expected 5 at" in record.message
    assert "got 6" in record.message


def harmless_then_gross(g, wrong):
    x = g.Tanh(g.MatMul(g.input(mild(4, 8)), normal(8, 8) / 3 * (1.003 if wrong else 1)))
    return g.MatMul(x, normal(8, 8, seed=1) * (-1 if wrong else 1))


@either_origin
@pytest.mark.parametrize(
    ("criterion", "culprit"),
    [
        ({}, "matmul0"),
        ({"atol": 1e-5}, "matmul0"),
        ({"atol": 0.1}, "matmul2"),
        ({"atol": 0.1, "depth": "outputs"}, "matmul2"),
        ({"min_snr": 20}, "matmul2"),
        ({"top_k": 1}, "matmul2"),
    ],
)
def test_the_culprit_is_the_first_node_that_breaks_the_criterion_in_force(criterion, culprit, bare):
    assert checked(harmless_then_gross, True, bare, **criterion).culprit == culprit


def test_many_harmless_errors_do_not_crowd_out_the_culprit():
    def build(g, wrong):
        x = g.input(mild(4, 8))
        for layer in range(8):
            weights = np.eye(8, dtype=np.float32) + normal(8, 8, seed=layer) / 9
            x = g.Tanh(g.MatMul(x, weights * (1.003 if wrong else 1)))
        return g.MatMul(x, normal(8, 8) * (-1 if wrong else 1))

    assert checked(build, wrong=True, atol=0.2).culprit == "matmul16"


def test_no_node_is_blamed_for_what_the_runtime_does_and_a_note_says_so():
    record = checked(hidden_clamp, runtime=lambda tflite: lambda arrays: [arrays[0] + 1])
    assert (record.outcome, record.culprit) == ("mismatch", None)
    assert any("No node was found" in note for note in record.notes)


def relu_after_sigmoid(g, simplified):
    x = g.Sigmoid(g.input(normal(4, 8)))
    return g.Sin(x if simplified else g.Relu(x))


def clip_after_tanh(g, simplified):
    x = g.Mul(g.Tanh(g.input(normal(4, 8))), 3.0)
    return g.Sin(x if simplified else g.Clip(x, -4.0, 4.0))


def abs_of_a_square(g, simplified):
    x = g.input(normal(4, 8))
    x = g.Add(g.Mul(x, x), 1.0)
    return g.Sqrt(x if simplified else g.Abs(x))


def clip_after_a_layer_with_bounded_inputs(g, simplified):
    x = g.MatMul(g.Sigmoid(g.input(normal(4, 8))), mild(8, 8))
    return g.Sin(x if simplified else g.Clip(x, -8.0, 8.0))


def clip_after_a_normalization(g, simplified):
    x = g.LayerNormalization(g.input(normal(4, 16)), np.ones(16, np.float32))
    return g.Sin(x if simplified else g.Clip(x, -4.0, 4.0))


def floor_below_a_gate(g, simplified):
    x = g.HardSwish(g.input(normal(4, 8)))
    return g.Sin(x if simplified else g.Max(x, -1.0))


@either_origin
@pytest.mark.parametrize(
    "build",
    [
        relu_after_sigmoid,
        clip_after_tanh,
        abs_of_a_square,
        clip_after_a_layer_with_bounded_inputs,
        clip_after_a_normalization,
        floor_below_a_gate,
    ],
)
def test_a_file_may_drop_a_clamp_that_no_input_reaches(build, bare):
    record = checked(build, True, bare)
    assert (record.passed, record.warnings) == (True, ())


def test_a_file_may_not_drop_a_clamp_within_a_layers_reach():
    def build(g, wrong):
        x = g.MatMul(g.Sigmoid(g.input(-abs(normal(4, 8)) - 2)), abs(mild(8, 8)))
        return g.Sin(x if wrong else g.Clip(x, -2.0, 2.0))

    assert checked(build, True, depth="outputs").passed
    assert checked(build, True).culprit == "clip2"


def overflow_and_nan(g, wrong):
    x = g.input(abs(mild(4, 8)) + 0.1)
    return g.Relu(g.Log(x)), g.Sqrt(x), g.Tanh(g.Exp(x)), g.Reciprocal(x)


def cancellation(g, wrong):
    x = g.input(normal(4, 64))
    mean = g.ReduceMean(x, [1])
    return g.Sub(g.ReduceMean(g.Mul(x, x), [1]), g.Mul(mean, mean))


def masked_attention(g, wrong):
    x, real = g.input(normal(6, 8)), g.input(np.array([True] * 4 + [False] * 2))
    return g.MatMul(g.Softmax(g.Where(real, g.MatMul(x, g.Transpose(x)), -np.inf)), x)


def equal_scores(g, wrong):
    return tuple(g.TopK(g.Sigmoid(g.input(normal(4, 16))), [3], outputs=2))


def periodic(g, wrong):
    return g.Cos(g.Mul(g.Sin(g.input(normal(4, 16))), 50.0))


def counts_of_values(g, wrong):
    return g.Unique(g.input(np.array([0, -1, 3, -3, -1, 1, -3, 2, 0])), outputs=4)[3]


def integers_through_float64(g, wrong):
    return g.Cast(g.Cast(g.input(np.arange(8, dtype=np.int32)), to=TensorProto.DOUBLE), to=TensorProto.INT32)


def _overflow(g, x):
    return g.Sigmoid(g.Exp(g.Mul(x, 0.6)))


def overflow_in_a_branch(g, wrong):
    x = g.input(mild(40, 80))
    return branch(g, g.input(True), lambda: [_overflow(g, x)], lambda: [g.Tanh(x)])


def overflow_in_a_loop(g, wrong):
    x = g.input(mild(40, 80))
    return loop(g, 2, None, [g.Neg(x)], lambda i, going, state: [going, g.Sub(_overflow(g, x), g.Tanh(state))])


def overflow_in_a_scan(g, wrong):
    body = subgraph(g, lambda state, row: [g.Add(state, row), _overflow(g, row)], np.float32, np.float32)
    ways = {"scan_input_axes": [1], "scan_input_directions": [1], "scan_output_axes": [1]}
    return tuple(g.Scan(g.input(mild(80)), g.input(mild(80, 40)), body=body, num_scan_inputs=1, outputs=2, **ways))


def cancellation_in_a_loop(g, wrong):
    def body(i, going, state):
        return [going, g.Tanh(g.InstanceNormalization(state, mild(7) + 2, normal(7), epsilon=0.1))]

    return loop(g, g.input(np.array(6)), None, [g.input(normal(2, 7, 3, 5))], body)


def a_value_and_its_transpose(g, wrong):
    x = g.input(normal(1, 3, 3, 3))
    moved = g.Transpose(x, perm=[3, 0, 1, 2])
    return moved, g.Transpose(g.Min(x, x, moved), perm=[1, 2, 3, 0])


@pytest.mark.parametrize(("op_type", "settings"), [("Transpose", {"perm": [0, 1]}), ("Concat", {"axis": 0})])
def test_a_file_may_read_one_output_in_place_of_its_copy(op_type, settings):
    def build(g, wrong):
        x = g.input(normal(1, 9))
        total = g.ReduceSum(x, [1, 0])
        copy = getattr(g, op_type)(total, **settings)
        return copy, total, g.Concat(copy, x, total, axis=1)

    assert_covered(build)


def test_a_file_may_read_a_transposed_copy_in_a_values_place():
    model, feeds = built(a_value_and_its_transpose)
    assert assert_parity(model, inputs=feeds, io_layout="channels_last").coverage.share == 1


def test_what_follows_from_the_sine_of_a_huge_number_is_undefined():
    g = Graph()
    output = g.Tanh(g.Add(g.Sin(g.input(np.float32([1, 4e9]))), 8.0))
    source = g.model(output)
    model = ModelSide(Model(source).graph, ONNXRUNTIME)
    stability = Stability(SimpleNamespace(model=model, watchdog=Watchdog()), model.flow.region(output, ()))
    assert np.isinf(stability.spread(g.feeds, run_onnx(source, g.feeds)[0])).tolist() == [False, True]


def normalization_in_a_branch(g, wrong):
    x = g.input(normal(1, 5, 5, 5))
    return branch(
        g,
        g.input(False),
        lambda: [g.Pow(10.0, x)],
        lambda: [g.BatchNormalization(g.MeanVarianceNormalization(x), mild(5), mild(5), mild(5), mild(5) + 2)],
    )


def far_tail_of_a_gate(g, wrong):
    return g.contrib("QuickGelu", g.input(np.float32([-39.86])), alpha=1.0)


def zero_point_in_a_bias(g, wrong):
    step, zero = np.float32(0.0625), np.int8(-20)
    x = g.DequantizeLinear(g.QuantizeLinear(g.input(normal(4, 3)), step, zero), step, zero)
    return g.Gemm(x, normal(5, 3), g.input(normal(5)), transB=1)


def shut_gates(g, wrong):
    x, hidden, cell = (g.input(normal(1, 2000, size, seed=seed)) for seed, size in enumerate((2, 9, 9)))
    weights = normal(1, 36, 2, seed=6), normal(1, 36, 9, seed=6), normal(1, 72)
    return g.LSTM(x, *weights, "", hidden, cell, hidden_size=9, activations=["Sigmoid", "Softsign", "Tanh"])


def rows_of_nothing_but_padding(g, wrong):
    queries, keys, values = (g.input(normal(2, length, 5, seed=length)) for length in (8, 2, 2))
    lengths, bias = g.input(np.zeros(2, np.int32)), g.input(np.zeros((1, 1, 8, 2), np.float32))
    return g.contrib("MultiHeadAttention", queries, keys, values, "", lengths, bias, num_heads=1)


@pytest.mark.parametrize(
    "build",
    [
        overflow_in_a_branch,
        overflow_in_a_loop,
        overflow_in_a_scan,
        cancellation_in_a_loop,
        shut_gates,
        zero_point_in_a_bias,
        far_tail_of_a_gate,
        normalization_in_a_branch,
        rows_of_nothing_but_padding,
    ],
)
def test_rounding_and_overflow_inside_a_node_raise_no_false_alarm(build):
    assert_covered(build)


def test_an_overflow_that_only_the_file_has_is_found_inside_a_branch():
    def build(g, wrong):
        x = g.input(mild(4, 8))
        sigmoid = (lambda: [g.Div(g.Exp(x), g.Add(g.Exp(x), 1.0))]) if wrong else (lambda: [g.Sigmoid(x)])
        return branch(g, g.input(True), sigmoid, lambda: [g.Tanh(x)])

    assert checked(build, True, depth="outputs").passed
    assert checked(build, True).outcome == "mismatch"


def slope_of_any_size(g, wrong):
    return g.PRelu(g.input(normal(2, 1)), g.input(normal(1), dynamic=[0]))


def pool_beside_a_branch(g, wrong):
    x = g.input(normal(1, 4, 6, 3), dynamic=[2])
    return g.LpPool(x, kernel_shape=[2, 3], pads=[0, 1, 0, 1]), branch(
        g, g.input(True), lambda: [x], lambda: [g.Neg(x)]
    )


def rows_that_run_out(g, wrong):
    x, columns = g.input(normal(7, 7), dynamic=[0, 1]), g.input(normal(7, 2), dynamic=[0])
    rows = g.Slice(x, [6], [-3], [0], [-1])
    return g.Add(g.MatMul(g.MatMul(rows, columns), g.Transpose(columns)), rows)


def skip_of_another_batch(g, wrong):
    x, skip = g.Tile(g.input(normal(1, 2, 2), dynamic=[0]), [3, 1, 1]), g.input(normal(3, 2, 2), dynamic=[0])
    return g.contrib("SkipSimplifiedLayerNormalization", x, skip, mild(2) + 2)


def empty_operand_of_another_height(g, wrong):
    rows = g.Slice(g.input(normal(3, 2), dynamic=[0]), [-4], [1], [0])
    return g.Concat(g.input(normal(1, 3)), rows, axis=1)


def overhanging_pool_with_indices(g, wrong):
    x = g.input(normal(2, 5, 8, 2), dynamic=[0, 2])
    return tuple(g.MaxPool(x, kernel_shape=[2, 3], strides=[3, 1], pads=[0, 1, 0, 1], outputs=2))


def batch_that_runs_out(g, wrong):
    return g.MatMul(normal(300, 2), g.Slice(g.input(normal(1, 2, 2), dynamic=[0]), [0], [-2], [0], [-3]))


@pytest.mark.parametrize(
    "build",
    [
        slope_of_any_size,
        pool_beside_a_branch,
        rows_that_run_out,
        batch_that_runs_out,
        skip_of_another_batch,
        empty_operand_of_another_height,
        overhanging_pool_with_indices,
    ],
)
def test_sizes_that_are_undefined_or_a_known_limit_are_left_out(build):
    assert_covered(build)


def test_float64_is_computed_in_float32_as_the_limits_say():
    assert "float32" in " ".join(assert_covered(integers_through_float64).warnings)


@either_origin
@pytest.mark.parametrize(
    "build", [overflow_and_nan, cancellation, masked_attention, equal_scores, periodic, counts_of_values]
)
def test_hard_values_raise_no_false_alarm(build, bare):
    assert assert_covered(build, bare).warnings == ()
