import numpy as np
import pytest
from onnx import TensorProto

from converting import Graph, normal
from onnx2tf_converter import convert
from pytest_onnx2tf import UsageError, assert_parity, check_parity
from pytest_onnx2tf._compare.measures import Criterion, compare
from tampering import Editable, foreign

X = np.array([[1, 2, 3, 4], [8, 6, 7, 5]], np.float32)


def check_offset(offset, data=X, **options):
    """Check a file that adds `offset` where the model adds nothing."""

    def adding(constant):
        g = Graph()
        return g.model(g.Add(g.input(data), np.broadcast_to(np.asarray(constant, data.dtype), data.shape)))

    options = {"depth": "outputs", "find_culprit": False} | options
    return check_parity(adding(0), tflite=foreign(adding(offset)), inputs=data, **options)


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_the_default_tolerance_follows_the_scale(scale):
    assert check_offset(1e-5 * scale, X * np.float32(scale)).passed
    assert check_offset(1e-2 * scale, X * np.float32(scale)).outcome == "mismatch"


def test_a_mask_fill_does_not_widen_the_tolerance():
    assert check_offset(0.1, np.where(X > 6, np.float32(-1e9), X)).outcome == "mismatch"


def test_integers_are_exact_beyond_what_a_double_holds():
    assert check_offset(1, np.array([2**60, 2**61])).outcome == "mismatch"


@pytest.mark.parametrize(
    ("offset", "options", "passes"),
    [
        (1e-5, {"atol": 1e-6}, False),
        (1e-5, {"rtol": 1e-7}, False),
        (1e-5, {"atol": 0}, False),
        (0.1, {"atol": 0.11}, True),
        (0.1, {"atol": {"add0_0": 0.11}}, True),
        (0.1, {"rtol": 0.11}, True),
        (0.1, {"rtol": 0.09}, False),
        (0.1, {"min_snr": 34}, True),
        (0.1, {"min_snr": 34.2}, False),
        (1, {"min_cosine": 0.997}, True),
        (1, {"min_cosine": 0.998}, False),
        (1, {"min_cosine": 0.9, "atol": 0.5}, False),
        (50, {"top_k": 1}, True),
        ([0, 0, 1.5, 0], {"top_k": 1}, False),
        ([0, 0, 1.5, 0], {"top_k": 2}, True),
        ([2, 0, 1.5, 0], {"min_agreement": 0.5}, True),
        ([2, 0, 1.5, 0], {"min_agreement": 0.6}, False),
        ([0, 0, 9, 0], {"top_k": 1, "class_axis": 0}, True),
        ([0, 0, 0, 9], {"mask": [1, 1, 1, 0]}, True),
        ([[0], [9]], {"mask": [1, 0]}, True),
        ([[9], [0]], {"mask": [1, 0]}, False),
        ([[0], [9]], {"mask": lambda inputs: inputs["x0"] < 5}, True),
        (1, {"compare": lambda expected, actual: (actual > expected).all()}, True),
        (-1, {"compare": lambda expected, actual: (actual > expected).all()}, False),
        (1, {"compare": np.testing.assert_allclose}, False),
    ],
)
def test_the_users_criterion_is_the_one_enforced(offset, options, passes):
    assert check_offset(offset, **options).outcome == ("pass" if passes else "mismatch")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"mask": [1, 0, 1]}, "does not fit"),
        ({"mask": [0, 0]}, "hides every value"),
        ({"mask": "x"}, "not an input"),
        ({"top_k": 4}, "says nothing"),
        ({"compare": lambda expected, actual: 0.5}, "True or False"),
    ],
)
def test_a_criterion_that_could_not_fail_is_refused(options, complaint):
    with pytest.raises(UsageError, match=complaint):
        check_offset(1, **options)


def test_a_general_tolerance_leaves_indices_exact():
    def top(largest):
        g = Graph()
        return g.model(*g.TopK(g.input(X), [1], largest=largest, outputs=2))

    record = check_parity(top(1), tflite=foreign(top(0)), inputs=X, atol=100)
    assert [output.passed for output in record.outputs] == [True, False]


def test_nan_and_infinity_agree_only_in_the_same_places():
    special, loose = np.array([np.nan, np.inf, -np.inf, 1]), Criterion(atol=1e9, rtol=1)
    assert compare("y", special, special, loose).passed
    assert compare("y", special, special[[0, 2, 1, 3]], loose).wrong == 2
    assert compare("y", special, np.ones(4), loose).wrong == 3


def test_the_difference_map_is_small_and_shows_where():
    actual = np.zeros((2, 3, 100, 64))
    actual[1, 2, 99, 0] = 5
    cells = np.array(compare("y", np.zeros_like(actual), actual, Criterion(atol=0)).difference_map)
    assert (cells.shape, cells[31, 0], cells.sum()) == ((32, 32), 5, 5)


@pytest.mark.parametrize(
    "ending",
    [lambda g, x: g.ReduceSum(g.Softmax(x), [1]), lambda g, x: g.Sigmoid(g.Add(x, 60.0))],
    ids=["summed", "saturated"],
)
@pytest.mark.parametrize("given", [False, True])
def test_behind_a_weak_output_the_last_informative_value_is_compared(ending, given):
    g = Graph()
    model = g.model(ending(g, g.MatMul(g.input(normal(1, 5)), normal(5, 6))))
    inputs = g.feeds if given else None
    assert "proves little" in assert_parity(model, inputs=inputs).warnings[0]
    file = Editable.of(model)
    file.constant(file.operators("FULLY_CONNECTED")[0], 1)[...] *= 1.5
    record = check_parity(model, tflite=file.bytes, inputs=inputs)
    assert (record.outcome, record.culprit) == ("mismatch", "matmul0")
    assert "does NOT agree" in assert_parity(model, tflite=file.bytes, inputs=inputs, atol=1e-3).warnings[0]


@pytest.mark.parametrize("names", [True, False])
def test_a_foreign_file_that_seems_wrong_behind_a_weak_output_does_not_pass(names):
    g = Graph()
    model = g.model(g.ReduceSum(g.Softmax(g.MatMul(g.input(normal(4, 5)), normal(5, 6))), [1]))
    file = Editable.of(model).foreign(names=names)
    assert assert_parity(model, tflite=file.bytes).warnings[0].endswith("agrees.")
    file.constant(file.operators("FULLY_CONNECTED")[0], 1)[...] *= 1.2
    assert check_parity(model, tflite=file.bytes).outcome == "mismatch"
    record = check_parity(model, tflite=file.bytes, depth="outputs")
    assert (record.outcome, record.passed) == ("inconclusive", False)
    assert "seems to hold 'softmax1_0'" in record.message
    assert_parity(model, tflite=file.bytes, atol=1e-3)


def detector(gain):
    """Boxes in pixels, joined with scores of about 0.01."""
    g = Graph()
    x = g.input(normal(1, 4, 6), dynamic=[2])
    scores = g.Sigmoid(g.Add(g.Mul(g.Tanh(x), 0.8 * gain), -5.0))
    return g.model(g.Transpose(g.Concat(g.Mul(g.Sigmoid(x), 640.0), scores, x, axis=1), perm=[0, 2, 1]))


def test_the_parts_of_one_output_may_decide_the_shape_of_another():
    def model(gain):
        g = Graph()
        x = g.input(normal(24))
        boxes = g.Add(g.Mul(g.Sigmoid(x), 640.0), 1.0)
        scores = g.Sigmoid(g.Add(g.Mul(g.Tanh(x), 0.8 * gain), -5.0))
        count = g.ReduceSum(g.Cast(g.Greater(boxes, 0.0), to=TensorProto.INT64))
        others = g.Reshape(g.Concat(g.Mul(x, 1000.0), g.Mul(x, 1 + gain / 1000), axis=0), g.Add(count, 24))
        return g.model(g.Concat(boxes, scores, axis=0), others)

    record = check_parity(model(1.0), tflite=foreign(model(-1.0)), depth="outputs")
    assert [output.passed for output in record.outputs] == [False, False]


@pytest.mark.parametrize("file_of", [foreign, lambda model: Editable.of(model).bytes], ids=["foreign", "bundled"])
def test_large_values_do_not_hide_the_small_ones_that_they_are_joined_with(file_of):
    record = check_parity(detector(1.0), tflite=file_of(detector(-1.0)))
    assert record.outcome == "mismatch"
    assert "the far smaller values of 'sigmoid3_0'" in str(record)
    assert record.culprit == "mul1"
    assert_parity(detector(1.0), tflite=file_of(detector(1.0003)))
    assert_parity(detector(1.0), tflite=file_of(detector(-1.0)), atol=0.1)


def test_a_small_error_is_not_called_a_permutation():
    record = check_offset(1e-5, atol=1e-6)
    assert record.outcome == "mismatch"
    assert "the values are right" not in str(record)


def test_the_far_tail_of_gelu_is_no_mismatch_but_a_wrong_tail_is():
    g = Graph(20)
    model = g.model(g.Gelu(g.input(np.float32([-5.25, -5.5, -7]))))
    assert check_parity(model, inputs=g.feeds).passed
    wrong = convert(g.model(g.Relu("x0"))).tflite
    assert check_parity(model, tflite=wrong, inputs={"x0": np.float32([-4, -5.5, -7])}).outcome == "mismatch"
