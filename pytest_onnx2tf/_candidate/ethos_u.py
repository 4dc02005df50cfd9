"""Compile a file for an Ethos-U NPU with Arm's Vela, and see what it leaves on the CPU."""

from __future__ import annotations

import importlib.util
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest_onnx2tf._candidate.tflite_file as tflite_file
from pytest_onnx2tf._candidate.runtimes.base import RuntimeFailed, RuntimeUnavailable
from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._worker.programs import describe_exit

_NPU_OPERATOR = "ethos-u"
_REASON = re.compile(r"ofm: '(.*)'\nReason: (.*)")
_ERROR = re.compile(r"^\w*Error: (.*)", re.MULTILINE | re.DOTALL)


class CpuOperator(NamedTuple):
    operator: tflite_file.NamedOperator
    reason: str
    """Vela's own words, or empty."""


def cpu_operators(data: bytes, accelerator: str) -> list[CpuOperator]:
    """Vela succeeds even with nothing on the NPU, so the answer is read from the file that it writes."""
    compiled, log = _compile(data, accelerator)
    reasons = dict(_REASON.findall(log))
    operators = (operator for graph in tflite_file.named_operators(compiled) for operator in graph)
    return [CpuOperator(op, reasons.get(op.output, "")) for op in operators if op.name != _NPU_OPERATOR]


def _compile(data: bytes, accelerator: str) -> tuple[bytes, str]:
    if importlib.util.find_spec("ethosu") is None:
        raise RuntimeUnavailable("it needs Vela: pip install 'pytest-onnx2tf[vela]'")
    with tempfile.TemporaryDirectory(prefix="pytest-onnx2tf-") as folder:
        Path(folder, "model.tflite").write_bytes(data)
        arguments = ["model.tflite", f"--accelerator-config={accelerator}", "--output-dir=."]
        done = subprocess.run(
            [sys.executable, "-m", "ethosu.vela", *arguments],
            cwd=folder,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
        if done.returncode == 0:
            return Path(folder, "model_vela.tflite").read_bytes(), done.stdout + done.stderr
    if choices := re.search(r"--accelerator-config: invalid choice: .*\(choose from (.*)\)", done.stderr):
        raise UsageError(f"npu cannot be {accelerator!r}. Vela knows {choices[1]}.")
    error = _ERROR.search(done.stderr) or _ERROR.search(done.stdout)
    detail = " ".join(error[1].split())[:500] if error else f"it {describe_exit(done.returncode)}"
    raise RuntimeFailed(f"Vela cannot compile the file: {detail}")
