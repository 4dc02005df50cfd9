import json
import re
import signal
import sys
import zlib
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

import gate_project
import gate_records
import pytest_onnx2tf
from slow_runs import stop_while_hanging


@pytest.mark.parametrize(
    ("options", "code", "text"),
    [
        ("net.onnx", 0, "1 check: 1 pass"),
        ("net.onnx --tflite good.tflite --run-at x:3,3,8,8", 0, "1 check: 1 pass"),
        ("models/a.onnx --seed 3 models/*.onnx", 0, "2 checks: 2 pass"),
        ("net.onnx --tflite wrong.tflite", 1, "first wrong node: 'scaled'"),
        ("net.onnx --tflite wrong.tflite --atol y=1000", 0, "atol=1e+03"),
        ("net.onnx --forbid-ops tanh", 1, "1 check: 1 over budget"),
        ("net.onnx --require-baselines", 1, "onnx2tf-baselines/net.json is missing. Write it with --update."),
        ("net.onnx --converter optimize --runtime gpu", 1, "1 check: 1 inconclusive"),
        ("net.onnx --converter optimize --forbid-ops CONV_2D", 1, "not the name of an ONNX operator"),
        ("net.onnx --converter optimize --forbid-ops Gemm", 0, "1 check: 1 pass"),
        ("net.onnx --converter optimize --builtin-only", 1, "could not be measured"),
        ("net.onnx --max-latency-ratio 0.5", 2, "needs latency_against"),
        ("net.onnx --convert-option quantise=int8", 2, "Did you mean 'quantize'?"),
        ("odd.onnx", 1, "1 check: 1 conversion error"),
        ("net.onnx --tflite absent.tflite", 2, "absent.tflite"),
        ("net.onnx --inputs pixels.npy", 2, "uint8"),
        ("net.onnx --atol z=1", 2, "'z'"),
        ("net.onnx --seed many", 2, "--seed: 'many' is not an integer."),
        ("absent.onnx net.onnx", 2, "2 checks: 1 error, 1 pass"),
        ("*.pb", 2, "matches no file"),
        ("models --baseline one --update", 2, "would share the baseline"),
    ],
)
def test_the_exit_code_is_the_verdict(command, options, code, text):
    onnx.save(gate_project.unsupported(), "odd.onnx")
    np.save("pixels.npy", np.zeros((1, 3, 8, 8), np.uint8))
    done = command(f"check {options}")
    assert done.code == code
    assert text in done.out + done.err


def test_a_quantized_conversion_is_calibrated_from_a_path(command):
    np.save("images.npy", np.random.default_rng(0).standard_normal((4, 3, 8, 8), np.float32))
    converting = "--convert-option quantize=int8 --convert-option calibration=images.npy"
    assert command(f"check net.onnx --inputs images.npy {converting}").code == 0


def test_baselines_are_written_enforced_and_found_stale(command, folder):
    assert command("check models --update").code == 0
    assert command("check models --require-baselines").code == 0
    done = command("check models/a.onnx --shape x:1,3,8,8")
    assert (done.code, "stale" in done.out) == (1, False)
    assert "the shape of input 'x' changed from [-1, 3, 8, 8] to [1, 3, 8, 8]" in done.out
    (folder / "models" / "b.onnx").unlink()
    assert "stale baseline, which no check uses: onnx2tf-baselines/models/b.json" in command("check models").out


def test_every_report_is_written_for_a_failure(command, folder):
    done = command("check net.onnx --tflite wrong.tflite --json r/a --markdown r/b --html r/c --junit r/d")
    assert done.code == 1
    assert json.loads((folder / "r/a").read_text())["checks"][0]["record"]["culprit"] == "scaled"
    assert "| `net.onnx` | **mismatch** |" in (folder / "r/b").read_text()
    assert "scaled (Mul)</text>" in (folder / "r/c").read_text()
    assert "first wrong node" in ElementTree.parse(folder / "r/d").find(".//failure").text


def test_an_interrupted_run_leaves_no_passing_report(command, folder, monkeypatch):
    records = [pytest_onnx2tf.check_parity("models/a.onnx")]

    def check_once(model, options, conversions):
        if not records:
            raise KeyboardInterrupt
        return records.pop()

    monkeypatch.setattr("pytest_onnx2tf._gate.parity.run_check", check_once)
    assert command("check models --json report.json").code == 130
    report = json.loads((folder / "report.json").read_text())
    assert (report["passed"], len(report["checks"])) == (False, 1)


def test_bad_usage_leaves_no_passing_report(command, folder):
    assert command("check net.onnx --json report.json").code == 0
    assert command("check net.onnx --json report.json --atol abc").code == 2
    assert json.loads((folder / "report.json").read_text())["passed"] is False


def test_an_unknown_flag_leaves_no_passing_report_and_spares_a_model(command, folder):
    (folder / "report.json").write_text('{"passed": true}')
    model = (folder / "net.onnx").read_bytes()
    assert command("check --html net.onnx --sead 1 --json report.json").code == 2
    assert json.loads((folder / "report.json").read_text())["passed"] is False
    assert (folder / "net.onnx").read_bytes() == model


def test_no_report_passes_if_one_cannot_be_written(command, folder):
    assert command("check net.onnx --json report.json --html net.onnx/page.html").code == 2
    assert json.loads((folder / "report.json").read_text())["passed"] is False


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such signals")
def test_a_terminated_run_reports_what_it_finished_and_does_not_pass(folder):
    line = "pytest_onnx2tf check models --converter slow:on_gelu --json report.json --junit junit.xml"
    assert stop_while_hanging(folder, line.split(), signal.SIGTERM) == 128 + signal.SIGTERM
    report = json.loads((folder / "report.json").read_text())
    assert (report["passed"], [check["verdict"] for check in report["checks"]]) == (False, ["pass"])
    assert ElementTree.parse(folder / "junit.xml").find("testsuite").get("errors") == "1"


@pytest.mark.parametrize("error", [MemoryError(), zlib.error("invalid block type")], ids=repr)
def test_whatever_stops_one_check_the_others_still_run(command, folder, monkeypatch, error):
    def fail_on_a(model, options, conversions):
        if model.stem == "a":
            raise error
        return gate_records.passing()

    monkeypatch.setattr("pytest_onnx2tf._gate.parity.run_check", fail_on_a)
    done = command("check models")
    assert (done.code, done.out.splitlines()[-1]) == (2, "2 checks: 1 error, 1 pass")
    assert done.err.startswith("[1/2] error: models/a.onnx: The check ")


def test_each_file_is_checked_on_each_runtime(command):
    done = command("check net.onnx --tflite wrong.tflite --tflite good.tflite --runtime xnnpack --runtime builtin")
    assert done.out.splitlines()[-1] == "4 checks: 2 mismatch, 2 pass"
    assert "pass: net.onnx[good.tflite-builtin]" in done.out


@pytest.mark.parametrize("options", ["", "--shape z:1", "--converter optimize"])
def test_a_name_from_a_model_is_no_command_in_the_log(command, options):
    name = "a\n::error::b\r  ::warning::c ##[error]d ##vso[task.complete]e\nf"
    model = gate_project.unsupported()
    model.graph.node[0].op_type = model.graph.node[0].input[0] = model.graph.input[0].name = name
    onnx.save(model, "odd.onnx")
    done = command(f"check odd.onnx {options}")
    assert "error::b" in done.out + done.err
    assert not re.search(r"(?m)^\s*::|##\w*\[|^f\b", done.out + done.err)
