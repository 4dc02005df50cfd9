"""Merge the keywords of a check from its sources, and resolve the paths among them."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_onnx2tf._errors import UsageError, suggest
from pytest_onnx2tf._options.options import KEYWORDS, PATH_KEYWORDS, Options
from pytest_onnx2tf._options.paths import locate

GATE_KEYWORDS = ("baseline", "fuzz_shapes")
"""The keywords that the gate adds to those of ``check_parity``."""

_RIVALS = {"tflite": ("converter", "convert_options"), "fuzz_shapes": ("inputs", "input_shapes", "shapes")}
"""Keywords that exclude each other. Across layers the stronger layer wins; within one it is an error."""


@dataclass(frozen=True)
class KeywordLayer:
    """The keywords from one source, such as a marker or the ini file."""

    keywords: Mapping[str, Any]
    bases: tuple[Path, ...]
    """The folders in which to look for its relative paths, in order."""


def validate(keywords: Mapping[str, Any]) -> None:
    """Raise ``UsageError`` unless ``keywords`` are fit for the gate."""
    known = (*KEYWORDS, *GATE_KEYWORDS)
    for name in keywords:
        if name not in known:
            raise UsageError(f"There is no option {name!r}. {suggest(name, known)}")
    Options(**{name: value for name, value in keywords.items() if name not in GATE_KEYWORDS})
    baseline, count = keywords.get("baseline"), keywords.get("fuzz_shapes")
    if not (baseline is None or baseline is False or (isinstance(baseline, str) and baseline)):
        raise UsageError(f"baseline must be a name, or False for no baseline, not {baseline!r}.")
    if count is not None and (type(count) is not int or count < 0):
        raise UsageError(f"fuzz_shapes must be an integer of 0 or more, not {count!r}.")
    for rival in _RIVALS["fuzz_shapes"]:
        if count and keywords.get(rival) is not None:
            raise UsageError(f"fuzz_shapes draws the inputs and their sizes, so it cannot be combined with {rival}.")


def merge(layers: Sequence[KeywordLayer], model: Path | None) -> dict[str, Any]:
    """Return the keywords for ``model``. ``layers`` go from the weakest to the strongest."""
    merged: dict[str, Any] = {}
    for layer in layers:
        validate(layer.keywords)
        given = {name for name, value in layer.keywords.items() if value is not None}
        for name, rivals in _RIVALS.items():
            if layer.keywords.get(name):
                merged = {key: value for key, value in merged.items() if key not in rivals}
            elif given.intersection(rivals):
                merged.pop(name, None)
        merged.update({name: _resolved(name, value, layer.bases, model) for name, value in layer.keywords.items()})
    if merged.get("latency_against") is None and "max_latency_ratio" not in layers[-1].keywords:
        merged.pop("max_latency_ratio", None)  # A default, for those checks that name an earlier file.
    return merged


def _resolved(name: str, value: Any, bases: Sequence[Path], model: Path | None) -> Any:
    if name == "baseline" and isinstance(value, str):
        return _filled(value, model)
    if name == "convert_options" and value and "calibration" in value:
        return {**value, "calibration": _located(value["calibration"], bases, model)}
    return _located(value, bases, model) if name in PATH_KEYWORDS else value


def _located(value: Any, bases: Sequence[Path], model: Path | None) -> Any:
    if isinstance(value, str | os.PathLike):
        return locate(_filled(os.fspath(value), model), bases)
    if isinstance(value, dict):
        return {key: _located(item, bases, model) for key, item in value.items()}
    if isinstance(value, list | tuple) and any(isinstance(item, str | os.PathLike | dict) for item in value):
        return [_located(item, bases, model) for item in value]
    return value


def _filled(template: str, model: Path | None) -> str:
    if model is not None:
        return template.replace("{stem}", model.stem).replace("{folder}", str(model.parent))
    if "{stem}" in template or "{folder}" in template:
        raise UsageError(f"{template!r} is named after the model's file, but this model is in memory.")
    return template
