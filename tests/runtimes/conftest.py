"""These tests run files on real runtimes. One that is missing is skipped, except where CI has installed them all."""

import os
import shutil
from pathlib import Path

import pytest

# Where .ci/run has .ci/install-runtimes put them.
INSTALLED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pytest-onnx2tf")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("ONNX2TF_REQUIRE_RUNTIMES"):
        report.outcome, report.longrepr = "failed", f"ONNX2TF_REQUIRE_RUNTIMES is set. {report.longrepr[-1]}"
    return report


def installed(name, program=None):
    if program and not shutil.which(program):
        pytest.skip(f"{program} is not on PATH")
    if not (INSTALLED / name / ".installed").exists():
        pytest.skip(f"{name} is missing: run .ci/install-runtimes {INSTALLED}")
    return INSTALLED / name


@pytest.fixture
def micro():
    pytest.importorskip("tflite_micro")
    return "micro"


@pytest.fixture
def litert_js(monkeypatch):
    monkeypatch.setenv("NODE_PATH", str(installed("litert-js", "node") / "node_modules"))
    return "litert_js"


@pytest.fixture
def tflite_runtime():
    return f"python:{installed('tflite-runtime')}"


@pytest.fixture
def arm():
    return f"python:{installed('arm', 'qemu-aarch64')}/python"


@pytest.fixture
def arm_fp16(arm):
    return arm.replace("python:", "python_fp16:", 1)
