"""Say why a run failed, and whether the file or the machine is to blame."""

from __future__ import annotations

import re

from pytest_onnx2tf._candidate.runtimes.base import RuntimeUnavailable
from pytest_onnx2tf._record.record import FileFacts
from pytest_onnx2tf._worker.client import TaskFailed

_NO_GPU = ("No adapters found", "Failed to initialize WebGPU", "GPU accelerator could not be loaded")
_CHATTER = re.compile(r"INFO|VERBOSE|WARNING|Warning|[IW]\d{4} |\s|└")
_LOG_LINES = 6


def why_unavailable(runtime: str, failure: TaskFailed) -> str | None:
    """The reason, if the failure is the machine's and not the file's."""
    if isinstance(failure.error, RuntimeUnavailable):
        return str(failure)
    if runtime.startswith("gpu") and any(sign in failure.log for sign in _NO_GPU):
        return "no GPU driver was found. Install a Vulkan driver; without a GPU, Mesa's lavapipe will do"
    return None


def explain_failure(failure: TaskFailed, facts: FileFacts) -> str:
    """Say what went wrong. LiteRT gives its reasons only in its log."""
    foreign = (*facts.custom_ops, *facts.flex_ops)
    if any(name in str(failure) for name in facts.custom_ops) or (facts.flex_ops and "Flex" in str(failure)):
        return f"LiteRT has no kernel for the file's custom or Flex operators: {', '.join(foreign)}."
    refused = re.search(
        r"not supported by GPU delegate:\n(.*?)\n(?:\d+|No) operations will run", failure.log, re.DOTALL
    )
    if refused:
        return "\n  ".join(["the GPU accelerator refuses these operators:", *refused[1].splitlines()])
    lines = (line for line in failure.log.splitlines() if line.strip() and not _CHATTER.match(line))
    news = [line for line in dict.fromkeys(lines) if line.removeprefix("ERROR: ") not in str(failure)]
    return "\n".join([str(failure), *news[-_LOG_LINES:]])
