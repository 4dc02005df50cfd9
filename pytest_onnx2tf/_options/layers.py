"""Merge the keywords of a check from its sources, and resolve the paths among them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._options.declaration import Tag, declarations, tagged, validated
from pytest_onnx2tf._options.options import GateOptions, Options
from pytest_onnx2tf._options.paths import locate

_DECLARED = declarations(GateOptions)

GATE_KEYWORDS = tuple(name for name in _DECLARED if name not in declarations(Options))
"""The keywords that the gate adds to those of ``check_parity``."""


@dataclass(frozen=True)
class KeywordLayer:
    """The keywords from one source, such as a marker or the ini file."""

    keywords: Mapping[str, Any]
    bases: tuple[Path, ...]
    """The folders in which to look for its relative paths, in order."""


def validate(keywords: Mapping[str, Any]) -> None:
    """Raise ``UsageError`` unless ``keywords`` are fit for the gate."""
    lists = {name: keywords[name] for name in tagged(GateOptions, Tag.ONE_CHECK_EACH) if _is_list(keywords.get(name))}
    validated(GateOptions, {**keywords, **{name: values[0] for name, values in lists.items()}})
    for name, values in lists.items():
        for value in values[1:]:
            validated(GateOptions, {name: value})


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple) and bool(value)


def merge(layers: Sequence[KeywordLayer], model: Path | None) -> dict[str, Any]:
    """Return the keywords for ``model``. ``layers`` go from the weakest to the strongest."""
    merged: dict[str, Any] = {}
    for layer in layers:
        validate(layer.keywords)
        for name in _displaced(layer.keywords):
            merged.pop(name, None)
        merged.update({name: _resolved(name, value, layer.bases, model) for name, value in layer.keywords.items()})
    if merged.get("latency_against") is None and "max_latency_ratio" not in layers[-1].keywords:
        merged.pop("max_latency_ratio", None)  # A default, for those checks that name an earlier file.
    return merged


def _displaced(keywords: Mapping[str, Any]) -> Iterator[str]:
    """The options that these keywords contradict, and so remove from the weaker layers."""
    for name, declared in _DECLARED.items():
        if declared.excludes and keywords.get(name):
            yield from declared.excludes
        elif any(keywords.get(rival) is not None for rival in declared.excludes):
            yield name


def _resolved(name: str, value: Any, bases: Sequence[Path], model: Path | None) -> Any:
    if name == "baseline" and isinstance(value, str):
        return _filled(value, model)
    if name == "convert_options" and value and "calibration" in value:
        return {**value, "calibration": _located(value["calibration"], bases, model)}
    kind = _DECLARED[name].kind
    if name == "labels" and not isinstance(value, str | os.PathLike):
        return value  # The texts in a list of labels are the names of classes.
    return _located(value, bases, model) if kind.is_path and not kind.is_word(value) else value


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
