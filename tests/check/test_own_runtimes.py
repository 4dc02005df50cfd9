"""Runtimes that a user brings: functions, entry points and commands."""

import os
import shlex
import sys
import time

import numpy as np
import onnx
import pytest

from converting import Graph, normal
from pytest_onnx2tf import UsageError, assert_parity, check_parity
from pytest_onnx2tf._candidate.runtimes import resolve
from pytest_onnx2tf._candidate.runtimes.base import RuntimeUnavailable
from tampering import Editable, unary

MODEL, _ = unary("Neg", normal(2, 3))
SAMPLES = [{"x0": normal(2, 3, seed=seed)} for seed in range(3)]
PROGRAM = """
import os, sys, time, numpy as np
model, inputs, outputs = sys.argv[1:]
with open({log!r}, "a") as log:
    print(os.getpid(), os.path.dirname(model), file=log)

def answer(sign=-1):
    np.save(outputs + "/0.npy", sign * np.load(inputs + "/0.npy"))
"""
STAYS = """
while True:
    answer()
    print("chatter without an end of line", end="")
    print("onnx2tf:ready", flush=True)
    if not sys.stdin.readline():
        break
"""


def check(runtime, **options):
    return check_parity(MODEL, inputs=SAMPLES, runtime=runtime, **options)


class Program:
    """A command that logs each of its starts."""

    def __init__(self, folder):
        self._log, self._script = folder / "starts", folder / "my program.py"

    def __call__(self, body):
        self._script.write_text(PROGRAM.format(log=str(self._log)) + body)
        return shlex.join([sys.executable, str(self._script)]) + " {model} {input} {output}"

    @property
    def starts(self):
        return [line.split(maxsplit=1) for line in self._log.read_text().splitlines()]

    def assert_gone(self):
        for process, folder in self.starts:
            assert not os.path.exists(folder)
            assert has_ended(int(process))


def has_ended(process):
    """A killed orphan lingers until the system collects it."""
    for _ in range(100):
        try:
            os.kill(process, 0)
        except ProcessLookupError:
            return True
        time.sleep(0.1)
    return False


@pytest.fixture
def program(tmp_path):
    return Program(tmp_path)


def test_a_function_loads_once_and_its_outputs_are_what_is_judged(tmp_path):
    def load(tflite):
        with (tmp_path / "loads").open("ab") as log:
            log.write(tflite[4:8])
        return lambda arrays: [-arrays[0]]

    record = check(load)
    assert (record.passed, record.runtime) == (True, "the runtime 'load'")
    assert (tmp_path / "loads").read_bytes() == b"TFL3"
    assert check(lambda tflite: lambda arrays: arrays).outcome == "mismatch"


def test_a_function_may_reuse_its_arrays_and_return_lists():
    def in_place(tflite):
        result = np.empty((2, 3), np.float32)

        def run(arrays):
            result[:] = -arrays[0]
            arrays[0][:] = 0
            return result

        return run

    assert check(in_place)
    assert check(lambda tflite: lambda arrays: [(-arrays[0]).tolist()])


@pytest.mark.parametrize(
    ("run", "complaint"),
    [
        (lambda arrays: {"y": arrays[0]}, "returned dict"),
        (lambda arrays: arrays * 2, "returned 2 arrays, and the file has 1"),
        (lambda arrays: [arrays[0].astype(str)], "which is float32 in the file"),
        (lambda arrays: 1 / 0, "ZeroDivisionError"),
        (lambda arrays: os.abort(), "SIGABRT"),
    ],
)
def test_a_function_that_fails_is_a_runtime_error(run, complaint):
    record = check(lambda tflite: run)
    assert record.outcome == "runtime_error"
    assert complaint in record.message


def test_a_function_that_lacks_its_package_is_no_verdict():
    record = check(lambda tflite: __import__("acme_npu_driver"))
    assert record.outcome == "inconclusive"
    assert "acme_npu_driver" in record.message


def test_a_function_is_found_by_its_module_or_its_entry_point(tmp_path, monkeypatch):
    (tmp_path / "acme_board.py").write_text("def load(tflite):\n    return lambda arrays: [-arrays[0]]\n")
    info = tmp_path / "acme-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[pytest_onnx2tf.runtimes]\nacme = acme_board:load\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert_parity(MODEL, runtime="acme_board:load")
    assert assert_parity(MODEL, runtime="acme").runtime == "the runtime 'acme'"
    with pytest.raises(UsageError, match="Cannot import the runtime 'acme_board:laod'"):
        check("acme_board:laod")


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ("mikro", "Did you mean 'micro'"),
        (3, "must be a name"),
        (["run", "{model}", "{input}", "{output}"], "A command is one string"),
        ("run {model} {input}", "lacks {output}"),
        ("no-such-program {model} {input} {output}", "'no-such-program' was not found"),
        ("sh {model} {input} > {output}", "without a shell"),
        ("sh '{model} {input} {output}", "Cannot split"),
        ("no_such_module:load", "needs a module 'no_such_module'"),
        ("python:", "no Python interpreter"),
        ("python_fp16:no/such/venv", "no Python interpreter at 'no/such/venv'"),
        (lambda tflite: None, "returned NoneType"),
    ],
)
def test_a_bad_spec_is_a_usage_error(spec, complaint):
    with pytest.raises(UsageError, match=complaint):
        check(spec)


@pytest.mark.parametrize(("body", "starts"), [("answer()", len(SAMPLES)), (STAYS, 1), (STAYS + "time.sleep(600)", 1)])
def test_a_command_ends_after_each_sample_or_stays_and_leaves_nothing_behind(program, body, starts):
    assert check(program(body))
    assert len(program.starts) == starts
    program.assert_gone()


def test_a_file_with_variables_needs_a_command_that_stays(program):
    file = Editable.of(MODEL)
    file.graph.tensors[file.graph.outputs[0]].isVariable = True
    sample = list(SAMPLES[0].values())
    ends = resolve(program("answer()")).load(file.bytes)
    np.testing.assert_array_equal(ends(sample), [-sample[0]])
    with pytest.raises(RuntimeUnavailable, match="variables, which are lost"):
        ends(sample)


def test_a_command_with_wrong_outputs_is_a_mismatch(program):
    assert check(program("answer(1)")).outcome == "mismatch"


@pytest.mark.parametrize(
    ("body", "outcome", "complaint"),
    [
        ("answer(); sys.exit('the board is on fire')", "runtime_error", "exited with status 1.\nthe board is on fire"),
        ("os.abort()", "runtime_error", "crashed with SIGABRT"),
        ("open(outputs + '/0.npy', 'w')", "runtime_error", "not as a whole .npy array"),
        ("answer(); print('onnx2tf:ready')", "runtime_error", "did not write {output}/0.npy"),
        ("print('plug the board in'); sys.exit(69)", "inconclusive", ": plug the board in."),
    ],
)
def test_a_command_that_fails_says_why(program, body, outcome, complaint):
    record = check(program(body))
    assert record.outcome == outcome
    assert complaint in record.message
    program.assert_gone()


def test_a_dtype_that_npy_files_lack_is_no_verdict(program):
    g = Graph()
    model = g.model(g.Cast(g.input(normal(2)), to=onnx.TensorProto.BFLOAT16))
    record = check_parity(model, runtime=program("answer()"))
    assert record.outcome == "inconclusive"
    assert "is bfloat16" in record.message


def test_a_script_that_lacks_its_emulator_is_no_verdict():
    record = check("sh -c 'exec no-such-emulator \"$@\"' sh {model} {input} {output}")
    assert record.outcome == "inconclusive"
    assert "no-such-emulator" in record.message


def test_a_command_that_hangs_is_stopped(program):
    record = check(program("time.sleep(600)"), timeout=4)
    assert record.outcome == "runtime_error"
    assert "timed out" in record.message
    program.assert_gone()
