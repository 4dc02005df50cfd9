"""Say why a run failed, and whether the file or the machine is to blame."""

from __future__ import annotations

import re

from pytest_onnx2tf._candidate.runtimes.base import RuntimeUnavailable
from pytest_onnx2tf._record.record import FileFacts
from pytest_onnx2tf._worker.client import TaskFailed

# What is printed where the machine lacks something, and what to install.
_MISSING = {
    r"No adapters found|Failed to initialize WebGPU|GPU accelerator could not be loaded": (
        "no GPU driver was found. Install a Vulkan driver; without a GPU, Mesa's lavapipe will do"
    ),
    r"compiled using NumPy 1\.x cannot be run": "it was built for NumPy 1. Install 'numpy<2' in its environment",
}
_CHATTER = re.compile(r"INFO|VERBOSE|WARNING|Warning|[IW]\d{4} |\s|└|Traceback \(most")
_LOG_LINES = 6
# TFLite Micro raises these whatever the reason, and the fuzzer tells failures apart by their first line.
_VAGUE = ("RuntimeError: TFLM failed to allocate tensors", "RuntimeError: Interpreter invocation failed.")
# What a runtime says of one of its limits, and the way round it.
_ADVICE = {
    r"Didn't find op for builtin opcode '(\w+)'(?! version)": (
        r'This runtime lacks \1. With convert_options={"avoid": ["\1"]}, the converter does without it if it can.'
    ),
    r"Didn't find op for builtin opcode '(\w+)' version": (
        r"This runtime is too old for the file's \1. oldest_runtime= names what needs a later one."
    ),
    r"Hybrid models are not supported": 'Convert with quantize="int8", or without quantize.',
    r"INT64.* not .*supported": 'convert_options={"io_dtype": "int32"} makes inputs and outputs int32.',
    r"Dynamic tensors are not supported": "This runtime needs every size to be fixed: see input_shapes.",
}


def why_unavailable(failure: TaskFailed) -> str | None:
    """The reason, if the failure is the machine's and not the file's."""
    if isinstance(failure.error, RuntimeUnavailable):
        # A program gives its reason by printing it.
        return str(failure) or "".join(_news(failure)[-1:]).rstrip(".") or "it says that it is not available"
    return next((reason for sign, reason in _MISSING.items() if re.search(sign, failure.log)), None)


def explain_failure(failure: TaskFailed, facts: FileFacts) -> str:
    """Say what went wrong. Native code and programs give their reasons only in the log."""
    foreign = (*facts.custom_ops, *facts.flex_ops)
    if any(name in str(failure) for name in facts.custom_ops) or (facts.flex_ops and "Flex" in str(failure)):
        return f"LiteRT has no kernel for the file's custom or Flex operators: {', '.join(foreign)}."
    refused = re.search(
        r"not supported by GPU delegate:\n(.*?)\n(?:\d+|No) operations will run", failure.log, re.DOTALL
    )
    if refused:
        return "\n  ".join(["the GPU accelerator refuses these operators:", *refused[1].splitlines()])
    news = _news(failure)[-_LOG_LINES:]
    said = "\n".join(news if news and str(failure) in _VAGUE else [str(failure), *news])
    advice = [found.expand(advice) for sign, advice in _ADVICE.items() if (found := re.search(sign, said))]
    return "\n".join([said, *advice])


def _news(failure: TaskFailed) -> list[str]:
    """The lines of the log that say something which the failure itself does not."""
    lines = (line for line in failure.log.splitlines() if line.strip() and not _CHATTER.match(line))
    return [line for line in dict.fromkeys(lines) if line.removeprefix("ERROR: ") not in str(failure)]
