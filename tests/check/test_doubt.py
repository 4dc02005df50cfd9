import numpy as np
import pytest

from converting import Graph, normal
from pytest_onnx2tf import assert_parity, check_parity
from tampering import Editable, foreign, net


def model_of(build, data, opset=21):
    g = Graph(opset)
    return g.model(build(g, g.input(data)))


def check_against(build, other, data, opset=21, **options):
    """Check the file of `other` as if it were that of `build`."""
    file = foreign(model_of(other, data, opset))
    return check_parity(model_of(build, data, opset), tflite=file, inputs=data, depth="outputs", **options)


def floor_of_product(factor):
    return lambda g, x: g.Floor(g.Mul(x, factor))


STEPS = np.array([1, 2, 2.5, 3.1], np.float32)
JUST_UNDER_3 = np.nextafter(np.float32(3), np.float32(0))


def test_a_flip_at_a_step_is_a_near_tie():
    record = check_against(floor_of_product(3.0), floor_of_product(JUST_UNDER_3), STEPS)
    assert record.passed
    assert "near-tie" in str(record)


def test_cancellation_is_inconclusive():
    record = check_against(lambda g, x: g.Sub(g.Add(x, 1e5), 1e5), lambda g, x: g.Abs(x), np.abs(normal(20)))
    assert (record.outcome, record.passed) == ("inconclusive", False)
    assert "Rounding alone" in record.message


@pytest.mark.parametrize(("error", "outcome"), [(1e-8, "inconclusive"), (1e-2, "mismatch")])
def test_cancellation_inside_an_operator_excuses_only_what_its_input_explains(error, outcome):
    normalized = lambda g, x: g.LayerNormalization(x, np.ones(4, np.float32))  # noqa: E731
    record = check_against(normalized, lambda g, x: g.Mul(x, error), np.full((2, 4), 0.75, np.float32))
    assert record.outcome == outcome


def test_a_given_tolerance_is_never_overruled():
    assert check_against(floor_of_product(3.0), floor_of_product(JUST_UNDER_3), STEPS, atol=0.5).outcome == "mismatch"


def test_one_value_that_rounding_cannot_explain_is_enough():
    factors = np.array([JUST_UNDER_3, JUST_UNDER_3, 3.3, 3], np.float32)
    assert check_against(floor_of_product(3.0), floor_of_product(factors), STEPS).outcome == "mismatch"


def test_a_tie_in_exact_data_is_not_excused():
    half_up = lambda g, x: g.Floor(g.Add(x, 0.5))  # noqa: E731
    assert check_against(lambda g, x: g.Round(g.Abs(x)), half_up, STEPS).outcome == "mismatch"


def test_an_infinity_on_the_way_excuses_nothing():
    def attention(scale):
        fill = np.array([0, 0, -np.inf], np.float32)
        return lambda g, x: g.Softmax(g.Sum(g.Mul(x, scale), fill))

    assert check_against(attention(1.5), attention(1.6), normal(4, 3)).outcome == "mismatch"


@pytest.mark.parametrize("factor", [1.005, 1.5, -1])
def test_a_wrong_weight_is_never_excused(factor):
    assert check_parity(net(), tflite=Editable.of(net()).scale_weights(2, factor).bytes).outcome == "mismatch"


def test_the_second_reference_may_side_with_the_candidate():
    # ONNX Runtime sums int64 in doubles.
    data = np.array([2**60 + 1, 2**59 + 2, 4])
    record = check_against(lambda g, x: g.ReduceSum(x), lambda g, x: g.ReduceSum(x), data)
    if record.passed:
        pytest.skip("this ONNX Runtime sums int64 exactly")
    assert record.outcome == "inconclusive"
    assert "onnx.reference sides with the candidate" in record.message


def test_the_second_reference_is_not_asked_where_it_is_known_to_be_wrong():
    # Before opset 13, Softmax flattens all the axes from `axis` on. onnx.reference does not, nor does this file.
    data = normal(2, 3, 4)
    file = foreign(model_of(lambda g, x: g.Softmax(x, axis=1), data, 13))
    assert check_parity(model_of(lambda g, x: g.Softmax(x, axis=1), data, 11), tflite=file).outcome == "mismatch"


def test_a_model_that_draws_random_numbers_is_inconclusive():
    record = check_against(lambda g, x: g.Add(x, g.RandomNormalLike(x)), lambda g, x: g.Neg(x), normal(8))
    assert record.outcome == "inconclusive"
    assert "random numbers" in record.message


@pytest.mark.parametrize("opset", [7, 21])
def test_the_mean_of_a_normalized_row_is_rounding_in_any_opset(opset):
    g = Graph(opset)
    x = g.InstanceNormalization(g.input(normal(1, 40, 6) * 4), np.ones(40, np.float32), np.zeros(40, np.float32))
    record = check_parity(g.model(g.GlobalAveragePool(x)), inputs=g.feeds, depth="outputs")
    assert (record.outcome, "Rounding alone" in record.message) == ("inconclusive", True)


def test_the_far_tail_of_onnx_runtimes_own_activation_is_rounding():
    g = Graph()
    model = g.model(g.Pow(g.contrib("BiasGelu", g.input(np.float32([-4.9, -5.1])), np.float32([0.1, 0.1])), 3.0))
    assert "amplifies rounding" in str(assert_parity(model, inputs=g.feeds))
