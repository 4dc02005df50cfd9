"""A converted model as a converter hands it over."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pytest_onnx2tf._options.layout import IoLayout


class ConverterFailed(Exception):
    """A converter other than the bundled one ran and gave no model."""


@dataclass(frozen=True)
class Artifact:
    """A converted model."""

    kind: Literal["tflite", "onnx", "saved_model"]
    data: bytes | Path
    """The file's content. For a SavedModel its folder, or its `saved_model.pb` if that is all there is."""
    notes: tuple[str, ...] = ()
    layout: IoLayout = field(default_factory=IoLayout)
    """What the converter is known to keep to."""
    transpose_reasons: tuple[str, ...] = ()
    """Why each transpose remains, if the converter says."""
