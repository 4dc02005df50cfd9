"""Branches, loop bodies, and what lies behind a random operator or an empty detection."""

import numpy as np
import pytest
from onnx import TensorProto

from converting import normal
from nesting import branch, loop
from planting import (
    assert_covered,
    assert_only_nodes_find,
    assert_tells_apart,
    built,
    changed,
    checked,
    either_origin,
    mild,
)


def scaled(g, x, wrong):
    return g.Mul(x, 0.8 if wrong else 0.9)


def named(build, op_type):
    """The name of the case's node of that type."""
    return next(node.name for node in built(build)[0].graph.node if node.op_type == op_type)


def on_a_flag(g, wrong):
    x = g.input(mild(4, 8))
    return branch(g, g.input(True), lambda: [g.Tanh(x)], lambda: [scaled(g, x, wrong)])


def on_loud_data(g, wrong):
    x = g.input(mild(4, 8))
    is_loud = g.Greater(g.ReduceMax(x, keepdims=0), 40.0)
    return branch(g, is_loud, lambda: [scaled(g, x, wrong)], lambda: [g.Tanh(x)])


def on_a_sampling_rate(g, wrong):
    x = g.input(mild(4, 8))
    return branch(g, g.Equal(g.input(np.array(16000)), 8000), lambda: [scaled(g, x, wrong)], lambda: [g.Tanh(x)])


@either_origin
@pytest.mark.parametrize("build", [on_a_flag, on_loud_data, on_a_sampling_rate])
def test_the_branch_that_the_sample_does_not_take_is_checked(build, bare):
    assert_tells_apart(build, named(build, "If"), bare)


def no_trip(g, wrong):
    x = g.input(mild(4, 8))
    return loop(g, g.input(np.array(0)), None, [x], lambda i, going, state: [going, scaled(g, state, wrong)])


def switched_off(g, wrong):
    x = g.input(mild(4, 8))
    return loop(g, 3, g.input(False), [x], lambda i, going, state: [going, scaled(g, state, wrong)])


def late_trip(g, wrong):
    def body(i, going, state):
        return [going, g.Add(state, g.Cast(g.Min(i, 5) if wrong else i, to=TensorProto.FLOAT))]

    return loop(g, g.input(np.array(2)), None, [g.input(mild(4, 8))], body)


def capped_trips(g, wrong):
    x, trips = g.input(mild(4, 8)), g.input(np.array(2))
    capped = g.Min(trips, 300 if wrong else 2**40)
    return loop(g, capped, None, [x], lambda i, going, state: [going, g.Add(state, g.MatMul(x, mild(8, 8)))])


def clamp_in_the_body(g, wrong):
    def body(i, going, state):
        return [going, g.Min(g.Add(state, 1.0), 20.0 if wrong else 10.0)]

    return loop(g, 3, None, [g.input(mild(4, 8))], body)


@either_origin
@pytest.mark.parametrize("build", [no_trip, switched_off, late_trip, clamp_in_the_body])
def test_a_loops_body_is_checked_beyond_the_samples_trips(build, bare):
    assert_tells_apart(build, named(build, "Loop"), bare)


def test_a_loop_runs_past_the_count_at_which_the_file_stops_it():
    assert checked(capped_trips, True, depth="outputs").passed
    assert checked(capped_trips, True).outcome == "mismatch"


def stopping_on(rare):
    def build(g, wrong):
        def body(i, going, state):
            token = g.ArgMax(g.MatMul(state, normal(8, 100) * rare), axis=0, keepdims=0)
            return [g.Not(g.Equal(token, 3 if wrong else 2)), g.Sin(g.Mul(state, 2.0))]

        return loop(g, 3, True, [g.input(mild(8, seed=1))], body)

    return build


def test_a_comparison_in_a_body_that_the_file_lacks_is_searched_for():
    build = stopping_on(np.float32(1))
    assert_covered(build)
    assert checked(build, True, depth="outputs").passed
    assert checked(build, True).outcome == "mismatch"


def test_one_that_no_value_reaches_is_not_shown_right():
    build = stopping_on(changed(np.ones(100, np.float32), [2, 3], 0))
    assert "the file lacks its comparison with 2" in checked(build, True).coverage.unchecked[0].reason


def test_a_body_that_never_ran_is_not_shown_right():
    def build(g, wrong):
        x = g.input(mild(4, 8))
        trips = g.Cast(g.Greater(g.ReduceMax(x, keepdims=0), 9.0), to=TensorProto.INT64)
        return loop(g, trips, None, [x], lambda i, going, state: [going, g.Sin(state)])

    unchecked = {node.op_type: node.reason for node in checked(build).coverage.unchecked}
    assert unchecked["Sin"] == "no trial ran its loop"


@either_origin
def test_a_flag_is_raised_whatever_its_place_among_the_inputs(bare):
    def build(g, wrong):
        x = g.input(mild(4, 8))
        return g.Where(g.input(False), 2.0 if wrong else 1.0, x)

    assert checked(build, True, bare, depth="outputs").passed
    assert checked(build, True, bare).outcome == "mismatch"


def test_noise_that_the_sample_turns_off_is_checked():
    def build(g, wrong):
        x = g.input(mild(4, 8))
        return g.Add(x, scaled(g, g.Mul(g.RandomNormalLike(x), g.input(np.float32(0))), wrong))

    right = checked(build)
    assert (right.outcome, [each.node for each in right.coverage.unchecked]) == ("pass", ["randomnormallike0"])
    assert_only_nodes_find(build, "mul2")


def test_a_fault_behind_noise_is_a_mismatch_though_the_outputs_prove_nothing():
    def build(g, wrong):
        x = g.input(mild(4, 8))
        return g.Tanh(scaled(g, g.Add(x, g.RandomNormalLike(x)), wrong))

    assert checked(build).outcome == checked(build, wrong=True, depth="outputs").outcome == "inconclusive"
    record = checked(build, wrong=True)
    assert (record.outcome, record.culprit) == ("mismatch", "mul2")


def after_a_threshold(g, wrong):
    scores, boxes = g.input(mild(8)), g.input(mild(8, 4))
    return scaled(g, g.Gather(boxes, g.Squeeze(g.NonZero(g.Greater(scores, 2.0)), [0])), wrong)


def suppressed(g, overlap=0.3):
    boxes, scores = g.input(mild(1, 20, 4)), g.input(mild(1, 1, 20) / 4)
    return g.Gather(boxes, g.Gather(g.NonMaxSuppression(boxes, scores, [20], [overlap], [0.6]), 2, axis=1), axis=1)


def overlap_of_suppression(g, wrong):
    return suppressed(g, 0.7 if wrong else 0.3)


def nearly_the_same_overlap(g, wrong):
    return suppressed(g, 0.69 if wrong else 0.7)


@either_origin
@pytest.mark.parametrize(
    ("build", "culprit"),
    [
        (after_a_threshold, "mul4"),
        (overlap_of_suppression, "nonmaxsuppression0"),
        (nearly_the_same_overlap, "nonmaxsuppression0"),
    ],
)
def test_a_detector_that_finds_nothing_on_the_sample_is_checked(build, culprit, bare):
    assert_covered(build, bare)
    assert checked(build, True, bare, depth="outputs").outcome == "inconclusive"
    record = checked(build, True, bare)
    assert record.outcome == "mismatch"
    assert culprit in record.diagnosis.span
    assert record.culprit == culprit or (bare and record.culprit is None)


def test_noise_of_a_length_that_the_data_decide_leaves_the_nodes_behind_it_checked():
    def build(g, wrong):
        length = g.ReduceSum(g.input(np.array([2, 3, 4])), keepdims=0)
        frames = g.Reshape(g.Cast(g.Range(0, length, 1), to=TensorProto.FLOAT), [1, 1, -1])
        noisy = g.Add(frames, g.Mul(g.RandomNormalLike(frames), g.input(np.float32(0))))
        return g.Tanh(g.Conv(g.Sin(noisy), mild(2, 1, 3), pads=[1, 1]))

    assert [node.op_type for node in checked(build).coverage.unchecked] == ["RandomNormalLike"]


def _capped(g, x, wrong):
    return g.Min(x, 6.0 if wrong else 60.0)


def captured_end_of_a_slice(g, wrong):
    x, end = g.input(mild(4, 8)), g.Unsqueeze(np.array(2**63 - 1), [0])
    return branch(
        g, g.input(True), lambda: [_capped(g, g.Slice(x, [1], end, [1]), wrong)], lambda: [g.Slice(x, [1], end, [1])]
    )


def index_from_the_counter(g, wrong):
    def body(i, going, state):
        half = g.Cast(g.Div(g.Cast(i, to=TensorProto.FLOAT), 2.0), to=TensorProto.INT64)
        return [going, g.Add(state, g.Mul(_capped(g, x, wrong), g.Gather(np.float32([1, -2, 3, -4]), half)))]

    x = g.input(mild(4, 8))
    return loop(g, 6, None, [g.Neg(x)], body)


def condition_in_the_body_alone(g, wrong):
    x = g.input(mild(4, 8))
    return loop(g, 9, None, [g.Neg(x)], lambda i, going, state: [g.Less(i, 2), g.Add(state, _capped(g, x, wrong))])


def long_loop_in_a_long_loop(g, wrong):
    def inner(i, going, state):
        return [going, g.Add(g.Mul(state, 0.5), _capped(g, x, wrong))]

    x = g.input(mild(4, 8))
    return loop(g, 150, None, [g.Neg(x)], lambda i, going, state: [going, loop(g, 150, None, [state], inner)])


@pytest.mark.parametrize(
    "build", [captured_end_of_a_slice, index_from_the_counter, condition_in_the_body_alone, long_loop_in_a_long_loop]
)
def test_following_rounding_into_a_subgraph_excuses_no_fault(build):
    assert checked(build, True, depth="outputs").passed
    assert checked(build, True).outcome == "mismatch"
