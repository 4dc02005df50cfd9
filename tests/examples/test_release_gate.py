"""Run the steps of the example's workflow as GitHub Actions would: each in a shell, in the repository's root."""

import json
import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import onnx
import pytest
from onnx import numpy_helper

EXAMPLE = Path(__file__).parents[2] / "examples" / "release-gate"
WORKFLOW = (EXAMPLE / ".github" / "workflows" / "release.yml").read_text()
STEPS = dict(re.findall(r"- name: (\w+)\n(?: +if: .*\n)? +run: (.+)", WORKFLOW))


def retrain(path, name, change):
    model = onnx.load(path)
    tensor = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    tensor.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(tensor)), name))
    onnx.save(model, path)


def test_the_workflow_installs_from_git():
    assert list(STEPS) == ["Install", "Export", "Convert", "Check", "Summarize", "Publish"]
    assert '"pytest-onnx2tf @ git+' in STEPS["Install"]


@pytest.mark.skipif(not shutil.which("bash"), reason="the workflow's steps are written for bash")
def test_the_workflow_passes_and_stops_files_that_no_longer_match(tmp_path):
    pytest.importorskip("PIL")
    root = shutil.copytree(EXAMPLE, tmp_path / "repository")
    summary = tmp_path / "step-summary"
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    environment = {**os.environ, "PATH": path, "GITHUB_STEP_SUMMARY": str(summary)}

    def run(command):
        return subprocess.run(["bash", "-ec", command], cwd=root, env=environment, capture_output=True, text=True)

    for step in ("Export", "Convert", "Check", "Summarize"):
        done = run(STEPS[step])
        assert done.returncode == 0, done.stdout + done.stderr
    assert "Conversion parity: passed" in summary.read_text()
    assert "Stale" not in summary.read_text()

    retrain(root / "models" / "classifier.onnx", "weights", lambda weights: weights[:, [1, 0, 2]])
    retrain(root / "models" / "detector.onnx", "class_kernel", lambda kernel: kernel[[1, 0, 2]])
    retrain(root / "models" / "stream.onnx", "state_weights", lambda weights: weights * 1.05)
    assert run(f"{STEPS['Check']} --onnx2tf-json=run.json").returncode == pytest.ExitCode.TESTS_FAILED
    assert "Conversion parity: FAILED" in (root / "reports" / "summary.md").read_text()
    checks = json.loads((root / "run.json").read_text())["checks"]
    assert [check["verdict"] for check in checks] == ["mismatch"] * 6
    assert all(check["record"]["worst_samples"][0]["name"].startswith("data/") for check in checks)
