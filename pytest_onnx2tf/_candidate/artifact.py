"""A converted model as a converter hands it over."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

Layout: TypeAlias = str | Mapping[str, Any]


class ConverterFailed(Exception):
    """A converter other than the bundled one ran and gave no model."""


@dataclass(frozen=True)
class Artifact:
    """A converted model."""

    kind: Literal["tflite", "onnx", "saved_model"]
    data: bytes | Path
    """The file's content. For a SavedModel its folder, or its `saved_model.pb` if that is all there is."""
    notes: tuple[str, ...] = ()
    layout: Layout | None = None
    """The `io_layout` of the result, if the converter is known to keep to one."""
    transpose_reasons: tuple[str, ...] = ()
    """Why each transpose remains, if the converter says."""
