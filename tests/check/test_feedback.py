"""Samples as steps, on which each side feeds on its own outputs."""

import numpy as np
import pytest

from converting import Graph, normal
from onnx2tf_converter import convert
from pytest_onnx2tf import UsageError, check_parity

FEEDBACK = {"add1_0": "x1"}
ONES = np.ones((1, 4), np.float32)


def integrator(gain):
    g = Graph()
    return g.model(g.Add(g.Mul(g.input(ONES), gain), g.input(ONES)))


def test_an_error_that_grows_through_the_state_fails_at_its_step():
    options = {"tflite": convert(integrator(1.01)).tflite, "atol": 0.055}
    assert check_parity(integrator(1.0), inputs=[{"x0": ONES, "x1": 0 * ONES}] * 10, **options).passed
    record = check_parity(integrator(1.0), inputs=[{"x0": ONES}] * 10, feedback=FEEDBACK, **options)
    assert (record.outcome, record.first_failing_step, record.failed_samples) == ("mismatch", 5, 5)
    assert [step.max_abs_error for step in record.steps] == pytest.approx(np.arange(1, 11) / 100, rel=1e-3)
    assert "first failing step: 5 (inputs[5])" in str(record)


def test_only_the_first_step_gives_the_state():
    seen = []
    stack = {"x0": np.ones((4, 1, 4)), "x1": 10 * ONES}
    record = check_parity(integrator(1.0), inputs=stack, feedback=FEEDBACK, compare=lambda e, a: seen.append(a.max()))
    assert (record.passed, seen[:4]) == (True, [11, 12, 13, 14])


def test_generated_samples_are_steps_too():
    record = check_parity(integrator(1.0), feedback=FEEDBACK, samples=20)
    assert (record.passed, [step.number for step in record.steps]) == (True, list(range(20)))


def test_a_state_may_grow_as_a_cache_does():
    g = Graph()
    token, past = g.input(normal(1, 4)), g.input(normal(2, 4), dynamic=[0])
    model = g.model(g.Concat(past, g.Tanh(token), axis=0))
    steps = [{"x0": normal(1, 4, seed=step)} for step in range(6)]
    with pytest.raises(UsageError, match="lacks the state 'x1'"):
        check_parity(model, inputs=steps, feedback={"concat1_0": "x1"})
    steps[0]["x1"] = np.zeros((0, 4), np.float32)
    record = check_parity(model, inputs=steps, feedback={"concat1_0": "x1"})
    assert (record.passed, [shapes["x1"][0] for shapes in record.input_shapes]) == (True, [0, 1, 2, 3, 4, 5])


@pytest.mark.parametrize(
    ("feedback", "complaint"),
    [({"x1": "add1_0"}, "'x1', which is not an output"), ({"add1_0": "x2"}, "'x2', which is not an input")],
)
def test_a_misspelt_name_is_refused(feedback, complaint):
    with pytest.raises(UsageError, match=complaint):
        check_parity(integrator(1.0), feedback=feedback)


def test_one_step_feeds_nothing_back_and_proves_nothing():
    record = check_parity(integrator(1.0), inputs={"x0": ONES}, feedback=FEEDBACK)
    assert (record.outcome, "only one step" in record.message) == ("inconclusive", True)


def test_a_figure_over_all_steps_names_the_first_step_that_harms_it():
    def close(inputs, expected, actual):
        return np.abs(expected["add1_0"] - actual["add1_0"]).max() < 0.035

    options = {"tflite": convert(integrator(1.01)).tflite, "inputs": [{"x0": ONES}] * 10, "feedback": FEEDBACK}
    assert check_parity(integrator(1.0), metric=close, min_metric=0.9, **options).first_failing_step == 3
    assert check_parity(integrator(1.0), metric=close, min_metric=0.3, **options).first_failing_step is None


def test_classes_are_those_of_the_result_and_not_of_the_state():
    g = Graph()
    x, state = g.input(normal(1, 3)), g.input(normal(1, 1))
    model = g.model(g.Tanh(state), g.Add(x, state))
    options = {"inputs": [{"x0": row[None]} for row in np.eye(3)], "feedback": {"tanh0_0": "x1"}}
    assert check_parity(model, min_agreement=0.9, **options).agreement == 1
    assert check_parity(model, labels=[0, 1, 2], **options).accuracy == 1


def test_input_shapes_give_an_open_state_its_size():
    g = Graph()
    model = g.model(g.Add(g.Neg(g.input(ONES, dynamic=[0])), g.input(ONES, dynamic=[0])))
    shapes = {"x0": (1, 4), "x1": (1, 4)}
    assert check_parity(model, inputs=[{"x0": ONES}] * 3, feedback=FEEDBACK, input_shapes=shapes).passed


def test_bare_frames_are_steps_where_the_other_inputs_are_state(tmp_path):
    for step in range(3):
        np.save(tmp_path / f"{step}.npy", ONES)
    for frames in ([ONES] * 3, tmp_path):
        assert len(check_parity(integrator(1.0), inputs=frames, feedback=FEEDBACK).steps) == 3
