"""Sizes that the model and the file leave open are tried odd, long and time-major."""

import numpy as np
import pytest
from onnx import TensorProto

from converting import normal
from nesting import branch
from planting import assert_covered, assert_tells_apart, changed, checked, either_origin, mild
from pytest_onnx2tf._check.nodes.sizes import resized

TO_THE_END = 2**31 - 1


def pool_that_rounds_down(g, wrong):
    x = g.input(mild(1, 2, 8, 8), dynamic=[2, 3])
    return g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=int(not wrong))


def padding_for_even_sizes(g, wrong):
    padding = {"pads": [0, 0, 1, 1]} if wrong else {"auto_pad": "SAME_UPPER"}
    return g.Conv(g.input(mild(1, 2, 8, 8), dynamic=[2, 3]), normal(2, 2, 3, 3), strides=[2, 2], **padding)


def maximum_over_the_batch(g, wrong):
    x = g.input(mild(1, 16), dynamic=[0])
    return g.Sub(x, g.ReduceMax(x, [0, 1] if wrong else [1]))


def height_for_width(g, wrong):
    x = g.input(mild(1, 2, 8, 8), dynamic=[2, 3])
    return g.Div(g.ReduceSum(x, [3]), g.Cast(g.Gather(g.Shape(x), 2 if wrong else 3), to=TensorProto.FLOAT))


def summed(g, x, axis, wrong):
    return g.ReduceSum(g.Slice(x, [0], [128 if wrong else TO_THE_END], [axis]), [axis])


def long_sequence(g, wrong):
    return summed(g, g.input(mild(1, 6, 4), dynamic=[1]), 1, wrong)


def time_major(g, wrong):
    return summed(g, g.input(mild(6, 1, 4), dynamic=[0]), 0, wrong)


def time_major_with_an_open_batch(g, wrong):
    return summed(g, g.input(mild(6, 2, 4), dynamic=[0, 1]), 0, wrong)


@either_origin
@pytest.mark.parametrize(
    ("build", "culprit"),
    [
        (pool_that_rounds_down, "maxpool0"),
        (padding_for_even_sizes, "conv0"),
        (maximum_over_the_batch, "reducemax0"),
        (height_for_width, "div4"),
        (long_sequence, "slice0"),
        (time_major, "slice0"),
        (time_major_with_an_open_batch, "slice0"),
    ],
)
def test_a_fault_at_another_size_is_found_and_the_size_is_named(build, culprit, bare):
    assert "wrong with 'x0' as [" in assert_tells_apart(build, culprit, bare).message


def positions(wrong):
    return changed(normal(700, 8), -1, 0) if wrong else normal(700, 8)


def gathered_positions(g, wrong):
    x = g.input(normal(1, 5, 8), dynamic=[1])
    return g.Add(x, g.Gather(positions(wrong), g.Range(0, g.Gather(g.Shape(x), 1), 1)))


def sliced_positions(g, wrong):
    x = g.input(normal(1, 5, 8), dynamic=[1])
    return g.Add(x, g.Slice(positions(wrong)[None], [0], g.Shape(x, start=1, end=2), [1]))


@either_origin
@pytest.mark.parametrize("build", [gathered_positions, sliced_positions])
def test_a_position_table_is_read_to_its_last_row(build, bare):
    assert_covered(build, bare)
    assert checked(build, True, bare, depth="outputs").passed
    record = checked(build, True, bare)
    assert record.outcome == "mismatch"
    assert "'x0' as [1,700,8]" in record.message


def test_a_very_long_position_table_is_read_to_its_last_row():
    def build(g, wrong):
        x, rows = g.input(normal(1, 5, 2), dynamic=[1]), changed(normal(8192, 2), -1, 9 * wrong)
        return g.Add(x, g.Gather(rows, g.Range(0, g.Gather(g.Shape(x), 1), 1)))

    assert_covered(build)
    assert "'x0' as [1,8192,2]" in checked(build, True).message


def test_a_very_long_position_table_behind_attention_is_not_shown_right():
    def build(g, wrong):
        x = g.input(normal(1, 5, 2), dynamic=[1])
        attended = g.MatMul(g.Softmax(g.MatMul(x, g.Transpose(x, perm=[0, 2, 1]))), x)
        return g.Add(attended, g.Gather(normal(8192, 2), g.Range(0, g.Gather(g.Shape(x), 1), 1)))

    (unchecked,) = checked(build).coverage.unchecked
    assert (unchecked.op_type, "last rows" in unchecked.reason) == ("Add", True)


@either_origin
def test_the_branch_for_a_single_step_is_run(bare):
    def build(g, wrong):
        x = g.input(mild(1, 6, 4), dynamic=[1])
        is_single = g.Equal(g.Gather(g.Shape(x), 1), 1)
        return branch(g, is_single, lambda: [g.Mul(x, 0.8 if wrong else 0.9)], lambda: [g.Tanh(x)])

    assert_covered(build, bare)
    assert "'x0' as [1,1,4]" in checked(build, True, bare).message


def batch_of_one_inside(g, wrong):
    return g.Tanh(g.Reshape(g.input(mild(1, 6, 4), dynamic=[0]), [1 if wrong else -1, 24]))


def test_a_file_must_run_at_the_sizes_that_it_leaves_open():
    assert_covered(batch_of_one_inside)
    assert checked(batch_of_one_inside, wrong=True, depth="outputs").passed
    record = checked(batch_of_one_inside, wrong=True)
    assert record.outcome == "mismatch"
    assert "leaves those sizes open, but it fails on them" in record.message


def test_sizes_that_the_user_chose_are_the_only_ones_tried():
    options = {"wrong": True, "inputs": None}
    assert checked(long_sequence, **options).outcome == "mismatch"
    assert checked(long_sequence, shapes={"x0": (1, 6, 4)}, **options).passed


def centres_of_a_single_row(g, wrong):
    x = g.input(mild(1, 2, 24, 24), dynamic=[2, 3])
    mode = "half_pixel" if wrong else "pytorch_half_pixel"
    return g.Resize(x, "", "", g.Div(g.Shape(x), [1, 1, 4, 4]), mode="linear", coordinate_transformation_mode=mode)


def padding_to_whole_chunks(g, wrong):
    x = g.input(mild(1, 24, 4), dynamic=[1])
    missing = g.Sub([50], g.Mod(g.Gather(g.Shape(x), [1]), 50))
    pads = g.Concat([0, 0, 0, 0], missing if wrong else g.Mod(missing, 50), [0], axis=0)
    return g.ReduceMean(g.Pad(x, pads), [1])


def table_for_one_length(g, wrong):
    x, table = g.input(mild(1, 24, 4), dynamic=[1]), mild(1, 197, 4)
    sizes = g.Shape(x)
    arms = lambda: [g.Identity(np.roll(table, wrong, 1))], lambda: [g.Resize(table, "", "", sizes, mode="linear")]
    return g.Add(x, branch(g, g.Equal(g.Gather(sizes, 1), 197), *arms))


@pytest.mark.parametrize("build", [centres_of_a_single_row, padding_to_whole_chunks, table_for_one_length])
def test_the_smallest_size_and_those_that_meet_a_constant_are_tried(build):
    assert_covered(build)
    assert checked(build, True, depth="outputs").passed
    assert checked(build, True).outcome == "mismatch"


def _window(g, wrong):
    return g.ReduceSum(g.Slice(g.input(mild(1, 6, 4), dynamic=[1]), [0], [100 if wrong else 200], [1]), [1])


def window_beside_an_overhanging_pool(g, wrong):
    return _window(g, wrong), g.MaxPool(g.input(mild(1, 2, 2, 2)), kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)


def window_beside_an_empty_product(g, wrong):
    rows = g.input(mild(5, 4))
    chosen = g.Compress(rows, g.Greater(g.ReduceMax(rows, [1], keepdims=0), 2.0), axis=0)
    return _window(g, wrong), g.MatMul(chosen, normal(4, 3))


def one_limit_on_two_axes(g, wrong):
    x = g.input(mild(1, 6, 600), dynamic=[1])
    return g.ReduceSum(g.Slice(x, [0, 0], [512, 2**31 - 1 if wrong else 512], [2, 1]), [1])


@pytest.mark.parametrize(
    "build", [window_beside_an_overhanging_pool, window_beside_an_empty_product, one_limit_on_two_axes]
)
def test_no_other_node_or_limit_keeps_a_long_size_from_being_tried(build):
    assert checked(build, True, depth="outputs").passed
    assert checked(build, True).outcome == "mismatch"


def test_axes_of_one_name_are_resized_alike():
    sample = {"x": mild(2, 4, 3), "slope": mild(4, 1), "other": mild(4, 1)}
    axes = {"x": {1: "channels"}, "slope": {0: "channels"}, "other": {0: "rows"}}
    found = resized(sample, axes, lambda axis, size: size + 1 + axis, np.random.default_rng(0))
    assert [array.shape for array in found.values()] == [(2, 6, 3), (6, 1), (5, 1)]
