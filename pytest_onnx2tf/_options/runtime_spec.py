"""How a runtime is named. A misspelt name is caught here, without loading any runtime."""

from __future__ import annotations

from collections.abc import Callable
from importlib import metadata
from typing import Any, TypeAlias

from pytest_onnx2tf._errors import UsageError, suggest
from pytest_onnx2tf._options import text_forms
from pytest_onnx2tf._options.kinds import ValueKind

RuntimeSpec: TypeAlias = str | Callable[[bytes], Callable[[Any], Any]]

BUILT_IN = ("xnnpack", "builtin", "fp16", "gpu", "gpu_fp16", "tensorflow", "micro", "litert_js")
"""The only runtimes that data may name, since every other form names a program."""
ENTRY_POINT_GROUP = "pytest_onnx2tf.runtimes"
PLACEHOLDERS = ("{model}", "{input}", "{output}")
_OTHER_FORMS = "'python:ENV', a function, 'package.module:function', or a command with {model}, {input} and {output}"


def is_command(spec: str) -> bool:
    return any(placeholder in spec for placeholder in PLACEHOLDERS)


def _validate(name: str, value: Any) -> Any:
    if callable(value):
        return value
    if isinstance(value, list | tuple):
        raise UsageError(
            f"One check has one {name}: give a list to the marker, which makes a test for each. "
            "A command is one string, not a list of words."
        )
    if not isinstance(value, str):
        raise UsageError(f"{name} must be a name, {_OTHER_FORMS}, not {value!r:.80}.")
    spec = value.strip()
    if spec in BUILT_IN or ":" in spec or is_command(spec):
        return spec
    installed = sorted(metadata.entry_points(group=ENTRY_POINT_GROUP).names)
    if spec not in installed:
        advice = suggest(spec, [*BUILT_IN, *installed])
        raise UsageError(f"{name} cannot be {value!r}. {advice} It may also be {_OTHER_FORMS}.")
    return spec


KIND = ValueKind(_validate, text_forms.read_text, "RUNTIME")
