"""Turn whatever a user names as the converter into one kind of object.

`resolve` runs in the user's process and fails early on a bad spec. What it returns is small, hashable and
picklable, and does its work in the check's worker process.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from pytest_onnx2tf._converters.base import Converter, ConverterSpecError
from pytest_onnx2tf._converters.bundled import Bundled, BundledOptimizer
from pytest_onnx2tf._converters.command import Command
from pytest_onnx2tf._converters.function import Function
from pytest_onnx2tf._converters.onnx2tf import Onnx2tf
from pytest_onnx2tf._converters.tensorflow_tools import CONVERTERS as ON_TENSORFLOW
from pytest_onnx2tf._worker.functions import entry_points

__all__ = ["Converter", "ConverterSpec", "ConverterSpecError", "resolve"]

ConverterSpec: TypeAlias = str | Sequence[str | os.PathLike[str]] | Callable[..., Any] | Converter | None

ENTRY_POINT_GROUP = "pytest_onnx2tf.converters"


def _plain(converter: Converter) -> Callable[[str], Converter]:
    def make(argument: str) -> Converter:
        if argument:
            raise ConverterSpecError(f"The converter {converter.name!r} takes nothing after a colon: {argument!r}.")
        return converter

    return make


# A spec is `name` or `name:argument`; each entry is called with the argument, or with "".
BUILT_IN: dict[str, Callable[[str], Converter]] = {
    "bundled": _plain(Bundled()),
    "optimize": _plain(BundledOptimizer()),
    "onnx2tf": Onnx2tf.in_interpreter,
    **{converter.name: _plain(converter) for converter in ON_TENSORFLOW},
}


def resolve(spec: ConverterSpec) -> Converter:
    """Return the converter that `spec` names, or raise `ConverterSpecError`."""
    if spec is None:
        return Bundled()
    if isinstance(spec, Converter):
        return spec
    if isinstance(spec, str):
        return _resolve_text(spec.strip())
    if callable(spec):
        return Function.wrap(spec)
    if isinstance(spec, list | tuple) and all(isinstance(word, str | os.PathLike) for word in spec):
        return Command.from_words([os.fspath(word) for word in spec])
    raise ConverterSpecError(f"A converter is a name, a command or a callable, not {spec!r}.")


def _resolve_text(spec: str) -> Converter:
    if "{input}" in spec or "{output}" in spec:
        return Command.from_text(spec)
    name, colon, argument = spec.partition(":")
    if name in BUILT_IN:
        return BUILT_IN[name](argument)
    if colon:
        return Function.locate(spec)
    installed = entry_points(ENTRY_POINT_GROUP)
    if spec in installed:
        return Function.locate(installed[spec], name=spec)
    raise ConverterSpecError(
        f"Unknown converter {spec!r}. Give one of {', '.join([*BUILT_IN, *sorted(installed)])}; "
        "a function, as 'package.module:function'; or a command with {input} and {output}."
    )
