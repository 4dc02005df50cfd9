"""Masks, negative indices and large integers."""

import numpy as np
import pytest
from onnx import TensorProto

from converting import normal
from planting import assert_covered, assert_tells_apart, changed, checked, either_origin, mild


def positions_from_a_mask(mask):
    """The wrong file counts the padding too, which shows only if that comes first."""

    def build(g, wrong):
        real = g.input(np.array([mask]))
        return g.Mul(g.CumSum(g.Max(real, 1) if wrong else real, 1), real)

    return build


@either_origin
@pytest.mark.parametrize("mask", [[1, 1, 1, 1, 0, 0], [1, 1, 1, 1, 1, 1]], ids=["padded on the right", "not padded"])
def test_a_file_must_take_padding_on_the_left(mask, bare):
    assert_tells_apart(positions_from_a_mask(mask), "cumsum0", bare)


@either_origin
def test_the_last_token_is_not_where_the_count_of_tokens_says(bare):
    def build(g, wrong):
        x, real = g.input(mild(6, 4)), g.input(np.array([1, 1, 1, 1, 0, 0]))
        return g.Gather(x, g.Sub(g.ReduceSum(real), 1) if wrong else g.ArgMax(real, select_last_index=1))

    assert_tells_apart(build, "argmax0", bare)


def indices(g, values, wrong):
    given = g.input(np.array(values))
    return g.Max(given, 0) if wrong else given


def into_an_input(g, wrong):
    return g.Gather(g.input(mild(6, 4)), indices(g, [1, 2], wrong))


def into_a_table(g, wrong):
    return g.Gather(mild(6, 4), indices(g, [1, 2], wrong))


def of_single_elements(g, wrong):
    return g.GatherElements(g.input(mild(2, 4)), indices(g, [[1, 2], [0, 1]], wrong), axis=1)


@either_origin
@pytest.mark.parametrize(
    ("build", "culprit"),
    [(into_an_input, "gather0"), (into_a_table, "gather0"), (of_single_elements, "gatherelements0")],
)
def test_a_negative_index_counts_from_the_end(build, culprit, bare):
    assert "negative indices" in assert_tells_apart(build, culprit, bare).message


@either_origin
def test_a_remainder_has_the_models_sign(bare):
    def build(g, wrong):
        return g.Mod(g.input(np.int32([1, 2, 7, 9])), np.int32(5), fmod=int(wrong))

    assert_tells_apart(build, "mod0", bare)


@either_origin
def test_integers_must_not_go_through_float32(bare):
    def build(g, wrong):
        count = g.input(np.array([1, 2, 7, 9]))
        if wrong:
            return g.Cast(g.Add(g.Cast(count, to=TensorProto.FLOAT), 1.0), to=TensorProto.INT64)
        return g.Add(count, 1)

    assert_tells_apart(build, "add0", bare)


def count_that_wraps(g, wrong):
    count = g.ReduceSum(g.Cast(g.Greater(g.input(normal(4, 256)), 0.5), to=TensorProto.INT64), [1])
    return g.Mod(count, 256) if wrong else count


def lookup_by_equality(g, wrong):
    keys = np.arange(10_000, 70_000, 100)
    found = g.Equal(g.input(np.array([[10_300], [5]])), changed(keys, 411, 51_101) if wrong else keys)
    return g.Cast(found, to=TensorProto.FLOAT)


@pytest.mark.parametrize("build", [count_that_wraps, lookup_by_equality])
def test_flags_that_are_all_raised_and_each_key_of_a_lookup_are_tried(build):
    assert_covered(build)
    assert checked(build, True, depth="outputs").passed
    assert checked(build, True).outcome == "mismatch"
