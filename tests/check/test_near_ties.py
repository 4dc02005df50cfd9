import numpy as np
import onnx
import pytest

from converting import Graph, normal
from onnx2tf_converter import convert
from pytest_onnx2tf import assert_parity, check_parity
from tampering import foreign
from thresholds import assert_limit

WEIGHTS = normal(16, 300) / 4


def scored(ending, weights=WEIGHTS):
    """300 scores, of which each three are equal but for the last bits."""
    g = Graph()
    x = g.input(normal(1, 16))
    return g.model(*ending(g, g.MatMul(x, weights)))


def near_ties(seed, size=1e-6):
    return WEIGHTS[:, ::3].repeat(3, axis=1) * (1 + size * normal(16, 300, seed=seed))


def best_rows(g, scores, largest=1):
    _, indices = g.TopK(scores, [20], largest=largest, outputs=2)
    return g.Gather(normal(300, 4), indices), indices


def kept_boxes(g, scores, overlap=0.5):
    corners = np.random.default_rng(0).uniform(0, 60, (100, 2)).repeat(3, axis=0).astype(np.float32)
    boxes = np.concatenate([corners, corners + 10], axis=1)[None]
    return [g.NonMaxSuppression(boxes, g.Unsqueeze(g.Sigmoid(scores), [0]), [50], [overlap], [0.5])]


def best_of_the_best(g, scores, select=0):
    values, indices = g.TopK(scores, [21], outputs=2)
    second = g.ArgMin(g.Reshape(values, [7, 3]), axis=1, keepdims=0)
    return [g.Gather(indices, g.Add(second, select), axis=1)]


def pixels(g, scores, rounding="Identity"):
    equal = g.Sub(g.Slice(scores, [0], [300], [1], [3]), g.Slice(scores, [1], [300], [1], [3]))
    levels = g.Add(equal, np.arange(100, 200, dtype=np.float32))
    return [g.Cast(getattr(g, rounding)(levels), to=onnx.TensorProto.UINT8)]


def best_in_a_branch(g, scores, largest=1):
    def branch(side):
        inner = onnx.helper.make_node("TopK", [scores, g.constant([20])], [f"{side} values", side], largest=largest)
        result = onnx.helper.make_tensor_value_info(side, onnx.TensorProto.INT64, [1, 20])
        return onnx.helper.make_graph([inner], side, [], [result])

    return [g.If(g.input(np.array(True)), then_branch=branch("then"), else_branch=branch("else"))]


ENDINGS = {
    "in a branch": (best_in_a_branch, {"largest": 0}),
    "TopK": (best_rows, {"largest": 0}),
    "ArgMax": (
        lambda g, scores, op="ArgMax": [getattr(g, op)(g.Reshape(scores, [50, 6]), axis=1)],
        {"op": "ArgMin"},
    ),
    "NMS": (kept_boxes, {"overlap": 0.01}),
    "two in a row": (best_of_the_best, {"select": 1}),
    "uint8": (pixels, {"rounding": "Ceil"}),
}


@pytest.mark.parametrize(("ending", "fault"), ENDINGS.values(), ids=ENDINGS)
def test_a_near_tie_may_go_either_way_but_a_wrong_decision_fails(ending, fault):
    model, options = scored(ending, near_ties(0, 1e-5)), {"depth": "outputs", "find_culprit": False}
    file = foreign(scored(ending, near_ties(1, 1e-5)))
    assert "near-tie" in str(assert_parity(model, tflite=file, **options))
    assert check_parity(model, tflite=file, atol=0, **options).outcome == "mismatch"
    wrong = foreign(scored(lambda g, scores: ending(g, scores, **fault), near_ties(1, 1e-5)))
    assert check_parity(model, tflite=wrong, **options).outcome == "mismatch"


def test_scores_that_are_off_are_no_near_tie():
    file = foreign(scored(best_rows, near_ties(1, 1e-2)))
    assert check_parity(scored(best_rows, near_ties(0)), tflite=file, depth="outputs").outcome == "mismatch"


def test_one_score_that_is_far_off_is_no_near_tie_whatever_the_snr():
    def passes_with(error):
        def model(first):
            g = Graph()
            scores = g.Add(
                g.MatMul(g.input(normal(1, 64)), normal(64, 64) * 1e-5), np.float32([first, *[1, -1] * 31, 1.01])
            )
            return g.model(g.ArgMax(scores, axis=1))

        file = convert(model(0.9 + 1.01 * error), quantize="dynamic_int8").tflite
        return check_parity(model(0.9), tflite=file, depth="outputs", samples=1, find_culprit=False).passed

    assert_limit(0.2, passes_with)


@pytest.mark.parametrize(
    "options", [{"convert_options": {"quantize": "float16"}}, {"runtime": "fp16"}], ids=["weights", "runtime"]
)
def test_near_ties_are_as_wide_as_the_precision_on_every_sample(options):
    record = check_parity(scored(best_rows, near_ties(0, 1e-3)), samples=40, **options)
    if "it needs" in record.message:
        pytest.skip(record.message)
    assert record.passed
    assert "near-tie" in str(record)


def test_a_phase_may_jump_where_its_imaginary_part_is_all_but_zero():
    def phase(weights, turn=np.pi):
        g = Graph()
        x = g.input(normal(40, 16))
        real, imaginary = g.MatMul(x, WEIGHTS[:, :8]), g.MatMul(x, weights)
        angle = g.Atan(g.Div(imaginary, real))
        turned = g.Where(g.Greater(imaginary, 0.0), g.Add(angle, turn), g.Sub(angle, turn))
        return g.model(g.Where(g.Less(real, 0.0), turned, angle))

    exact = WEIGHTS[:, 8:16] * np.float32([0, 1, 1, 1, 1, 1, 1, 1])
    assert_parity(phase(exact), tflite=foreign(phase(exact + 1e-8)))
    assert check_parity(phase(exact), tflite=foreign(phase(exact, -np.pi))).outcome == "mismatch"


def test_a_length_that_a_near_tie_decides_may_differ():
    def model(nudge, gain=1.0):
        g = Graph()
        x, speed = g.input(np.ones(8, np.float32)), g.Gather(g.input(np.ones(3, np.float32)), 1)
        length = g.ReduceSum(g.Ceil(g.Mul(g.Add(x, nudge), speed)), keepdims=0)
        return g.model(g.Mul(g.Range(0.0, length, 1.0), gain)), g.feeds

    source, feeds = model(-1e-6)
    assert "near-tie" in str(assert_parity(source, tflite=foreign(model(1e-6)[0]), inputs=feeds, depth="outputs"))
    wrong = check_parity(source, tflite=foreign(model(1e-6, 2.0)[0]), inputs=feeds, depth="outputs")
    assert (wrong.outcome, wrong.outputs[0].max_abs_error) == ("mismatch", 15)
