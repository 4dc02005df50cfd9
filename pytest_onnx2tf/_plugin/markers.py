"""What the ``onnx2tf`` markers of a test ask for."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._options.layers import KeywordLayer
from pytest_onnx2tf._options.paths import find_models, locate, portable_name
from pytest_onnx2tf._text import loggable

MARKER = "onnx2tf"
CASE_FIXTURE = "_onnx2tf_case"


@dataclass(frozen=True, eq=False)
class MarkedModel:
    """One model of a marker, or the reason why an argument gave none."""

    name: str
    model: Any = field(repr=False)
    keywords: dict[str, Any] = field(repr=False)
    error: str = ""
    variant: str = ""
    """The label of the one file and runtime that its test checks."""

    @property
    def id(self) -> str:
        """What it adds to the id of its test."""
        return loggable(f"{self.name}-{self.variant}" if self.variant else self.name)


def bases(item: pytest.Item) -> tuple[Path, ...]:
    """Return the folders against which a marker's paths are read."""
    return item.path.parent, item.config.rootpath


def cases(item: pytest.Item) -> list[MarkedModel]:
    """Return a case for each model of each marker."""
    found: list[MarkedModel] = []
    for mark in item.iter_markers(MARKER):
        for argument in mark.args:
            for model in (argument or [""]) if isinstance(argument, list | tuple) else [argument]:
                found += _expand(model, dict(mark.kwargs), bases(item), len(found))
    return found


def defaults(item: pytest.Item) -> list[KeywordLayer]:
    """Return the options of the markers that name no model, from the module's to the test's own."""
    return [KeywordLayer(mark.kwargs, bases(item)) for mark in item.iter_markers(MARKER) if not mark.args][::-1]


def case_of(item: pytest.Item) -> MarkedModel | None:
    """Return the case that ``item`` is to check, or None if its markers only hold options for ``onnx2tf_check``."""
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    if CASE_FIXTURE in parameters:
        if any(mark.name == MARKER and mark.args for mark in item.callspec.marks):  # type: ignore[attr-defined]
            raise UsageError("Both the test and one of its parameters have an onnx2tf marker that names a model.")
        return parameters[CASE_FIXTURE]
    # Parametrization reaches neither a unittest method nor a marker on a pytest.param.
    found = cases(item)
    if len(found) > 1:
        raise UsageError(f"An onnx2tf marker in this place can name one model, and this one names {len(found)}.")
    if not found and "onnx2tf_check" not in getattr(item, "fixturenames", ()):
        raise UsageError("The onnx2tf marker names no model. Write @pytest.mark.onnx2tf('model.onnx').")
    return found[0] if found else None


def located(model: Any, folders: tuple[Path, ...]) -> Any:
    """Return the absolute path of a model that is named by one, and any other model as it is."""
    return locate(os.fspath(model), folders) if isinstance(model, str | os.PathLike) else model


def _expand(model: Any, keywords: dict[str, Any], folders: tuple[Path, ...], index: int) -> Iterator[MarkedModel]:
    if not isinstance(model, str | os.PathLike):
        yield MarkedModel(f"model{index}", model, keywords)
        return
    pattern = os.fspath(model)
    try:
        paths = find_models(pattern, folders)
    except UsageError as error:
        yield MarkedModel(pattern, None, keywords, str(error))
        return
    for path in [Path(pattern)] if paths is None else paths:
        yield MarkedModel(portable_name(path, folders), path, keywords)
