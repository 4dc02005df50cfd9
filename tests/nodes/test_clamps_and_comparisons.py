"""Both sides of each clamp, comparison and Where are reached, and the point between them."""

import numpy as np
import pytest

from converting import normal
from planting import assert_covered, assert_tells_apart, checked, either_origin, mild


def lower_bound(g, wrong):
    return g.Clip(g.input(mild(4, 8)), -6.0 if wrong else -5.0, 5.0)


def upper_bound(g, wrong):
    return g.Clip(g.input(mild(4, 8)), -5.0, 6.0 if wrong else 5.0)


def far_bound(g, wrong):
    return g.Min(g.input(mild(4, 8)), 6e4 if wrong else 5e4)


def relu_for_relu6(g, wrong):
    x = g.Conv(g.input(mild(1, 3, 8, 8)), normal(4, 3, 3, 3) / 9)
    return g.Relu(x) if wrong else g.Clip(x, 0.0, 6.0)


def hard_sigmoid_without_its_clamp(g, wrong):
    x = g.input(mild(4, 8))
    return g.Add(g.Mul(x, 0.2), 0.5) if wrong else g.HardSigmoid(x)


def negative_slope(g, wrong):
    return g.LeakyRelu(g.input(abs(mild(4, 8))), alpha=0.2 if wrong else 0.1)


def floor_of_a_norm(g, wrong):
    x = g.input(mild(4, 8))
    return g.Div(x, g.Max(g.ReduceL2(x, [1]), 1e-3 if wrong else 1e-12))


def epsilon(g, wrong):
    return g.LayerNormalization(g.input(3 * normal(4, 16)), normal(16), epsilon=1e-5 if wrong else 1e-12)


@either_origin
@pytest.mark.parametrize(
    ("build", "culprit"),
    [
        (lower_bound, "clip0"),
        (upper_bound, "clip0"),
        (far_bound, "min0"),
        (relu_for_relu6, "clip1"),
        (hard_sigmoid_without_its_clamp, "hardsigmoid0"),
        (negative_slope, "leakyrelu0"),
        (floor_of_a_norm, "max1"),
        (epsilon, "layernormalization0"),
    ],
)
def test_a_limit_that_the_sample_never_meets_is_checked(build, culprit, bare):
    assert_tells_apart(build, culprit, bare)


def equal_to_a_constant(g, wrong):
    return (g.GreaterOrEqual if wrong else g.Greater)(g.input(mild(4, 8)), 0.3)


def equal_to_each_other(g, wrong):
    return (g.LessOrEqual if wrong else g.Less)(g.input(mild(4, 8)), g.input(mild(4, 8, seed=1)))


def id_of_padding(g, wrong):
    ids = g.input(np.array([[5, 6, 7, 8]]))
    return g.Equal(ids, 298 if wrong else 299), g.Gather(normal(300, 4), ids)


def halves_rounded_up(g, wrong):
    x = g.input(5 * mild(4, 8))
    return g.Floor(g.Add(x, 0.5)) if wrong else g.Round(x)


def last_of_equal_scores(g, wrong):
    return g.ArgMax(g.input(mild(4, 8)), axis=1, select_last_index=int(wrong))


@either_origin
@pytest.mark.parametrize(
    ("build", "culprit"),
    [
        (equal_to_a_constant, "greater0"),
        (equal_to_each_other, "less0"),
        (id_of_padding, "equal0"),
        (halves_rounded_up, "round0"),
        (last_of_equal_scores, "argmax0"),
    ],
)
def test_an_exact_tie_must_go_the_models_way(build, culprit, bare):
    assert_tells_apart(build, culprit, bare)


def where_it_is_never_true(g, wrong):
    x = g.input(mild(4, 8))
    return g.Where(g.Greater(x, 9.0), 2.0 if wrong else 3.0, x)


def where_it_is_never_false(g, wrong):
    x = g.input(mild(4, 8))
    return g.Where(g.Less(x, 9.0), x, g.Mul(x, 2.0 if wrong else 3.0))


@either_origin
@pytest.mark.parametrize(("build", "culprit"), [(where_it_is_never_true, "where1"), (where_it_is_never_false, "mul1")])
def test_the_side_of_a_where_that_is_not_taken_is_checked(build, culprit, bare):
    assert_tells_apart(build, culprit, bare)


def border_of_a_wide_pool(g, wrong):
    x = g.input(mild(1, 2, 16, 16))
    if wrong:
        return g.MaxPool(g.Pad(x, [0, 0, 5, 5] * 2), kernel_shape=[11, 11])
    return g.MaxPool(x, kernel_shape=[11, 11], pads=[5] * 4)


def test_values_to_one_side_of_zero_are_tried():
    build = border_of_a_wide_pool
    assert_covered(build, bare=True)
    assert checked(build, True, bare=True, depth="outputs").passed
    assert "values that all lie to one side of zero" in str(checked(build, True, bare=True))
