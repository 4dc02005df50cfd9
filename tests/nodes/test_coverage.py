"""What a check says was shown right, why the rest was not, and how a user holds it to that."""

import numpy as np
import onnx
import pytest

from converting import normal
from nesting import branch, loop
from planting import assert_covered, built, checked, either_origin, file_of, mild
from pytest_onnx2tf import Record
from tampering import Editable


def reasons(record):
    return {each.node: each.reason for each in record.coverage.unchecked}


def plain(g, wrong):
    return g.Tanh(g.Mul(g.Clip(g.input(mild(4, 8)), -5.0, 6.0 if wrong else 5.0), 0.1))


def noisy(g, wrong):
    """Three of its four nodes can be shown right."""
    x = g.input(mild(4, 8))
    return g.Tanh(g.Add(x, g.Mul(g.RandomNormalLike(x), g.input(np.float32(0)))))


@either_origin
def test_only_nodes_that_compute_at_run_time_count(bare):
    def build(g, wrong):
        x = g.input(mild(4, 8), dynamic=[0])
        g.Exp(x)  # Nothing reads it.
        return g.Tanh(g.Add(x, g.Neg(normal(8)))), g.Gather(g.Shape(x), 0)

    assert assert_covered(build, bare).coverage.total == 2


def test_the_nodes_of_branches_and_bodies_count():
    def build(g, wrong):
        x = loop(g, 3, None, [g.input(mild(4, 8))], lambda i, going, state: [going, g.Sin(g.Cos(state))])
        return branch(g, g.Greater(g.ReduceSum(x, keepdims=0), 0.0), lambda: [g.Tanh(x)], lambda: [g.Abs(x)])

    # Each result of a subgraph goes through an Identity.
    in_loop, in_branches, outside = 4, 4, 4
    assert assert_covered(build).coverage.total == in_loop + in_branches + outside


def test_an_unchecked_node_is_listed_with_its_reason():
    record = checked(noisy)
    (unchecked,) = record.coverage.unchecked
    assert (record.passed, record.coverage.share) == (True, 0.75)
    assert (unchecked.node, unchecked.op_type) == ("randomnormallike0", "RandomNormalLike")
    assert "random" in unchecked.reason
    assert "3 of 4 nodes shown right (75%)" in str(record)
    assert f"{unchecked.reason}: 'randomnormallike0'" in str(record)
    assert Record.from_dict(record.to_dict()).coverage == record.coverage


def test_weights_behind_a_clamp_that_never_opens_are_not_shown_right():
    def build(g, wrong):
        x = g.input(mild(1, 2, 4, 4))
        return g.Relu(g.Conv(x, normal(2, 2, 1, 1), np.float32([-1e20, -1e20]))), g.Tanh(x)

    record = checked(build)
    assert record.passed
    assert "clamped" in reasons(record)["conv0"]
    assert "tanh2" not in reasons(record)


def test_a_branch_that_no_value_takes_is_not_shown_right():
    def build(g, wrong):
        x = g.input(mild(4, 8))
        return branch(g, g.Less(g.ReduceMax(g.Abs(x), keepdims=0), -1.0), lambda: [g.Sin(x)], lambda: [g.Cos(x)])

    record = checked(build, bare=True)
    unchecked = {each.op_type: each.reason for each in record.coverage.unchecked}
    assert record.passed
    assert "branch" in unchecked["Sin"]
    assert "Cos" not in unchecked


def test_a_wrong_node_counts_against_coverage_and_the_others_do_not():
    record = checked(plain, wrong=True)
    assert (record.coverage.shown, list(reasons(record))) == (2, ["clip0"])
    assert reasons(record)["clip0"].startswith("wrong on")


def test_a_larger_piece_stands_in_where_the_file_shares_no_value():
    def build(g, wrong):
        return g.Tanh(g.Mul(g.Add(g.MatMul(g.input(mild(4, 8)), normal(8, 8)), normal(8)), normal(8, seed=1)))

    assert len(Editable(file_of(build)).graph.operators) == 2
    assert assert_covered(build, bare=True).coverage.total == 4


@pytest.mark.parametrize("io_layout", ["onnx", "channels_last"])
def test_a_file_without_any_name_is_covered_in_either_layout(io_layout):
    def network(g, wrong):
        x = g.Relu(g.Conv(g.input(mild(1, 3, 6, 7)), normal(4, 3, 3, 3) / 9))
        return g.Conv(g.Clip(g.Conv(x, normal(4, 4, 1, 1) / 4), -3.0, 4.0 if wrong else 3.0), normal(2, 4, 1, 1))

    right, wrong = (
        checked(network, tflite=Editable.of(built(network, wrong)[0], io_layout=io_layout).foreign(names=False).bytes)
        for wrong in (False, True)
    )
    assert (right.outcome, right.coverage.share) == ("pass", 1)
    assert (wrong.outcome, wrong.diagnosis.method) == ("mismatch", "matching")
    assert "clip3" in wrong.diagnosis.span
    assert "conv0" not in reasons(wrong)


@pytest.mark.parametrize(
    ("options", "why"),
    [({"depth": "outputs"}, "depth"), ({"reference": lambda inputs: [np.tanh(inputs["x0"] / 10)]}, "reference")],
)
def test_a_check_of_the_outputs_alone_claims_no_coverage(options, why):
    record = checked(plain, **options)
    assert (record.passed, record.coverage.share) == (True, 0)
    assert why in record.coverage.skipped
    assert "only the outputs were compared" in str(record)
    assert not checked(plain, min_coverage=0.01, **options).passed


def test_coverage_is_not_claimed_for_a_runtime_that_runs_no_pieces():
    record = checked(plain, runtime=lambda tflite: lambda arrays: [np.tanh(arrays[0] / 10)])
    assert record.passed
    assert any("coverage is that of the file on this machine's CPU" in note for note in record.notes)


def test_min_coverage_is_a_budget():
    assert checked(noisy, min_coverage=0.75).passed
    record = checked(noisy, min_coverage=0.76)
    assert (record.outcome, record.passed) == ("pass", False)
    assert [violation.rule for violation in record.violations] == ["min_coverage"]


@pytest.fixture
def project(pytester, monkeypatch):
    """Holds `net.onnx`, its `right.tflite`, and a `wrong.tflite` whose outputs agree on `sample.npz`."""
    checked(plain)  # The inner runs then share this process's worker.
    onnx.save(built(plain)[0], pytester.path / "net.onnx")
    np.savez(pytester.path / "sample.npz", **built(plain)[1])
    (pytester.path / "right.tflite").write_bytes(file_of(plain))
    (pytester.path / "wrong.tflite").write_bytes(file_of(plain, wrong=True))
    pytester.makeini("[pytest]")
    # A test file that is rewritten within a second, at the same length, would be taken from the cache.
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "pytest_onnx2tf.plugin")
    monkeypatch.setenv("COLUMNS", "200")
    return pytester


def run(project, arguments, *flags):
    marker = f"@pytest.mark.onnx2tf('net.onnx', inputs='sample.npz', {arguments})"
    project.makepyfile(test_it=f"import pytest\n{marker}\ndef test_it(): pass")
    return project.runpytest(*flags)


def test_the_marker_checks_nodes_unless_told_otherwise(project):
    result = run(project, "tflite='wrong.tflite'")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*first wrong node: 'clip0'*", "*coverage: 2 of 3 nodes*"])
    run(project, "tflite='wrong.tflite', depth='outputs'").assert_outcomes(passed=1)
    run(project, "tflite='wrong.tflite'", "--onnx2tf-depth=outputs").assert_outcomes(passed=1)


def test_a_baseline_pins_the_coverage_that_a_users_criterion_would_let_fall(project):
    run(project, "tflite='right.tflite', atol=0.1", "--onnx2tf-update").assert_outcomes(passed=1)
    run(project, "tflite='right.tflite', atol=0.1").assert_outcomes(passed=1)
    result = run(project, "tflite='wrong.tflite', atol=0.1")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*the coverage fell from 100*% to 66*%*"])
