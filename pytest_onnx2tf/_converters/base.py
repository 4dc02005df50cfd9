"""What every converter takes and returns."""

from __future__ import annotations

import abc
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from pytest_onnx2tf._candidate.artifact import Artifact
from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._options.layout import IoLayout, LayoutArgument
from pytest_onnx2tf._options.options import Shapes
from pytest_onnx2tf._worker.role import Role

BOTH_LAYOUTS = ("onnx", "channels_last")


class ConverterSpecError(UsageError):
    """The converter cannot be found or started. That is the user's set-up, and no verdict on a model."""


CONVERTER = Role("converter", ConverterSpecError)


@dataclass(frozen=True)
class Request:
    """One model to convert, and how."""

    model: Path | bytes
    layout: IoLayout
    input_shapes: Shapes | None
    options: Mapping[str, Any]


class Converter(abc.ABC):
    """Subclasses are frozen dataclasses, so that they can be cached and sent to another process."""

    reads_tensorflow: ClassVar[bool] = False
    """Whether its model may be a SavedModel's folder or a Keras file. Others get such a model as ONNX."""

    @property
    @abc.abstractmethod
    def name(self) -> str:
        """How reports call it."""

    @property
    def layouts(self) -> tuple[str, ...]:
        """The values of `io_layout` to test it with. One that is not known to keep to a layout may use either."""
        return ("either",)

    def convert(
        self,
        model: Path | bytes,
        *,
        io_layout: LayoutArgument | None = None,
        input_shapes: Shapes | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> Artifact:
        """Convert `model`, which is left untouched. `options` are the converter's own keyword arguments."""
        return self._convert(Request(model, IoLayout.parse(io_layout), input_shapes, options or {}))

    @abc.abstractmethod
    def _convert(self, request: Request) -> Artifact: ...

    def versions(self) -> Mapping[str, str]:
        """The versions of packages that the converter uses from outside this environment."""
        return {}
