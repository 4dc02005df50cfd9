"""Run the steps of the example's workflow as GitHub Actions would: each in a shell, in the repository's root."""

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


@pytest.mark.skipif(not shutil.which("bash"), reason="the workflow's steps are written for bash")
def test_the_workflow_passes_and_stops_a_file_that_no_longer_matches(tmp_path):
    root = shutil.copytree(EXAMPLE, tmp_path / "repository")
    workflow = (root / ".github" / "workflows" / "release.yml").read_text()
    steps = dict(re.findall(r"- name: (\w+)\n(?: +if: .*\n)? +run: (.+)", workflow))
    assert list(steps) == ["Install", "Export", "Convert", "Check", "Summarize", "Publish"]
    summary = tmp_path / "step-summary"
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    environment = {**os.environ, "PATH": path, "GITHUB_STEP_SUMMARY": str(summary)}

    def run(step):
        return subprocess.run(["bash", "-ec", steps[step]], cwd=root, env=environment, capture_output=True, text=True)

    for step in ("Export", "Convert", "Check", "Summarize"):
        done = run(step)
        assert done.returncode == 0, done.stdout + done.stderr
    assert "Conversion parity: passed" in summary.read_text()
    assert "Stale" not in summary.read_text()

    model = onnx.load(root / "models" / "classifier.onnx")
    bias = next(tensor for tensor in model.graph.initializer if tensor.name == "bias")
    bias.CopyFrom(numpy_helper.from_array(-numpy_helper.to_array(bias), "bias"))
    onnx.save(model, root / "models" / "classifier.onnx")
    assert run("Check").returncode == pytest.ExitCode.TESTS_FAILED
    assert "Conversion parity: FAILED" in (root / "reports" / "summary.md").read_text()
