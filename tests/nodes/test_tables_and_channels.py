"""Every row of a table is read, and every channel is opened."""

import numpy as np
import pytest
from onnx import TensorProto

from converting import normal
from nesting import branch
from planting import assert_covered, assert_tells_apart, changed, checked, either_origin, mild

IDS = np.array([[1, 2, 3, 4]])


def table(wrong, row, rows=300):
    return changed(normal(rows, 8), row, 0) if wrong else normal(rows, 8)


def first_row(g, wrong):
    return g.Tanh(g.Gather(table(wrong, 0), g.input(IDS)))


def last_row(g, wrong):
    return g.Tanh(g.Gather(table(wrong, -1, rows=2001), g.input(IDS)))


def one_token_at_a_time(g, wrong):
    return g.Gather(table(wrong, 217), g.input(np.array(1)))


def one_entry_of_a_column(g, wrong):
    columns = changed(normal(8, 300), (3, 217), 0) if wrong else normal(8, 300)
    return g.Gather(columns, g.input(IDS.astype(np.int32)), axis=1)


def one_of_two_tables(g, wrong):
    ids = g.input(IDS)
    return g.Add(g.Gather(normal(300, 8, seed=1), ids), g.Gather(table(wrong, 217), ids))


def ids_with_an_offset(g, wrong):
    return g.Gather(table(wrong, -1), g.Add(g.input(IDS), 2))


def ids_given_as_floats(g, wrong):
    return g.Gather(table(wrong, 217), g.Cast(g.input(np.float32(IDS)), to=TensorProto.INT64))


def nearest_code(g, wrong):
    return g.Gather(table(wrong, 217), g.ArgMax(g.input(normal(3, 300)), axis=1, keepdims=0))


def scaled_table(g, wrong):
    return g.Gather(g.Mul(table(wrong, 217), 3.0), g.input(IDS))


def transposed_table(g, wrong):
    return g.Gather(g.Transpose(table(wrong, 217).T), g.input(IDS))


def grid_of_rows(g, wrong):
    return g.GatherND(table(wrong, 217).reshape(20, 15, 8), g.input(np.array([[1, 2], [0, 3]])))


@either_origin
@pytest.mark.parametrize(
    ("build", "culprit"),
    [
        (first_row, "gather0"),
        (last_row, "gather0"),
        (one_token_at_a_time, "gather0"),
        (one_entry_of_a_column, "gather0"),
        (one_of_two_tables, "gather1"),
        (ids_with_an_offset, "gather1"),
        (ids_given_as_floats, "gather1"),
        (nearest_code, "gather1"),
        (scaled_table, "gather1"),
        (transposed_table, "gather1"),
        (grid_of_rows, "gathernd0"),
    ],
)
def test_one_wrong_row_of_a_table_is_found(build, culprit, bare):
    assert assert_tells_apart(build, culprit, bare).culprit == culprit


@either_origin
def test_a_channel_that_its_relu_keeps_shut_is_opened(bare):
    def build(g, wrong):
        weights = normal(6, 3, 3, 3) / 5
        weights = changed(weights, 4, -weights[4]) if wrong else weights
        return g.Relu(g.Conv(g.input(mild(1, 3, 8, 8)), weights, changed(normal(6), 4, -20)))

    record = assert_tells_apart(build, "conv0", bare)
    assert record.culprit == "conv0"
    assert "only index 4 along axis 1" in record.diagnosis.cause


@either_origin
def test_classes_that_never_win_are_compared(bare):
    def build(g, wrong):
        weights = normal(8, 6)[:, [0, 1, 2, 3, 5, 4]] if wrong else normal(8, 6)
        scores = g.Add(g.MatMul(g.input(mild(4, 8)), weights), changed(normal(6), 0, 30))
        return g.ReduceMax(scores, [1])

    assert assert_tells_apart(build, "matmul0", bare).culprit == "matmul0"


def test_a_small_channel_is_held_to_its_own_scale():
    def build(g, wrong):
        gains = np.float32([1000, 1000, 0.011 if wrong else 0.01, 1000])
        return g.ReduceSum(g.MatMul(g.input(mild(16, 8)), normal(8, 4) * gains), [1])

    assert_tells_apart(build, "matmul0")


def in_a_branch(g, wrong):
    ids, rows = g.input(IDS), g.constant(table(wrong, 217))
    return branch(g, g.input(True), lambda: [g.Gather(rows, ids)], lambda: [g.Neg(g.Gather(rows, ids))])


def sliced_at_an_input(g, wrong):
    start = g.input(np.array([2]))
    return g.Slice(table(wrong, 217), start, g.Add(start, 4), [0])


@pytest.mark.parametrize("build", [in_a_branch, sliced_at_an_input])
def test_a_table_that_cannot_be_read_in_turn_is_not_shown_right(build):
    record = checked(build)
    assert record.passed
    assert "not every row of its table could be read" in {node.reason for node in record.coverage.unchecked}


def beside_a_pruned_channel(g, wrong):
    """Pruning leaves weights that are all but 0."""
    weights = changed(normal(8, 8), np.s_[:, 0], 1e-38)
    return g.Mul(g.MatMul(g.input(mild(4, 8)), changed(weights, np.s_[:, 5], 0) if wrong else weights), 3.0)


def beside_an_overflow(g, wrong):
    huge = g.Exp(g.Add(g.input(mild(8, 8)), changed(np.zeros(8, np.float32), 0, 200)))
    return g.Min(huge, changed(np.full(8, 50, np.float32), 5, 40 if wrong else 50))


@pytest.mark.parametrize(("build", "quantize"), [(beside_a_pruned_channel, "dynamic_int8"), (beside_an_overflow, None)])
def test_a_value_on_which_runtimes_differ_excuses_only_what_follows_from_it(build, quantize):
    assert_covered(build, quantize=quantize)
    assert "Checked by itself" in checked(build, True, quantize=quantize).message
