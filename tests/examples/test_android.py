"""The example of a phone as a runtime, against a stand-in for adb."""

import os
import shlex
import sys
from pathlib import Path

import pytest

from converting import Graph, normal
from pytest_onnx2tf import assert_parity, check_parity
from tampering import Editable, net

ROOT = Path(__file__).parents[2]
RUNTIME = shlex.join([sys.executable, str(ROOT / "examples/android/on_phone.py")]) + " {model} {input} {output}"


@pytest.fixture
def phone(tmp_path, monkeypatch):
    folder, adb = tmp_path / "phone", tmp_path / "adb"
    folder.mkdir()
    (folder / "benchmark_model").touch(0o755)
    stand_in = shlex.join([sys.executable, str(ROOT / "tests/support/adb_stand_in.py")])
    adb.write_text(f'#!/bin/sh\nexec {stand_in} "$@"\n')
    adb.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("PHONE", str(folder))
    monkeypatch.setenv("ADB_LOG", str(tmp_path / "log"))
    return folder


def test_a_right_file_passes_is_pushed_once_and_is_removed(phone):
    g = Graph()
    a, b = g.input(normal(2, 3), dynamic=[0]), g.input(normal(3))
    model = g.model(g.Sub(a, b), g.ArgMax(b))
    assert_parity(model, inputs=[g.feeds, {"x0": normal(4, 3), "x1": normal(3, seed=1)}], runtime=RUNTIME)
    pushes = [line for line in (phone.parent / "log").read_text().splitlines() if line.startswith("push")]
    assert [line.endswith("model.tflite") for line in pushes] == [True, False, False, False, False]
    assert [file.name for file in phone.iterdir()] == ["benchmark_model"]


@pytest.mark.usefixtures("phone")
def test_a_wrong_file_fails():
    wrong = Editable.of(net()).scale_weights(1).bytes
    record = check_parity(net(), tflite=wrong, inputs=normal(1, 4, 6, 8), runtime=RUNTIME)
    assert (record.outcome, record.culprit) == ("mismatch", "conv2")


def test_a_phone_that_is_not_set_up_is_no_verdict(phone):
    (phone / "benchmark_model").unlink()
    record = check_parity(net(), runtime=RUNTIME)
    assert record.outcome == "inconclusive"
    assert "it needs adb on PATH, and a phone" in record.message
