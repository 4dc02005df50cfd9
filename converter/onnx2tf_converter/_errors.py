"""The errors that a conversion can end with."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import Self


class ConversionError(Exception):
    """The model was refused. The message names the node, the operator, the reason and the next step."""

    _default_hint = "Export the model without this construct, or cut the graph before the node."

    def __init__(
        self,
        reason: str,
        *,
        hint: str | None = None,
        node: str | None = None,
        op_type: str | None = None,
        opset: int | None = None,
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.hint = self._default_hint if hint is None else hint
        self.node = node
        self.op_type = op_type
        self.opset = opset

    def _at(self, node: str | None, op_type: str | None, opset: int | None = None) -> Self:
        """Name the node, unless a node nested in it already took the blame."""
        if self.node is None:
            self.node, self.op_type, self.opset = node, op_type, opset
        return self

    def __str__(self) -> str:
        opset = f", opset {self.opset}" if self.opset else ""
        place = "" if self.node is None else f"node {self.node!r} ({self.op_type}{opset}): "
        return f"{place}{self.reason.rstrip('.')}. {self.hint}".rstrip()


class InvalidModelError(ConversionError):
    """The graph breaks the ONNX specification, so no runtime could give it a meaning."""

    _default_hint = "This is not valid ONNX: export the model again, and confirm that ONNX Runtime runs it."


class ModelFileError(ConversionError):
    """The model could not be read."""

    _default_hint = ""


class OptionError(ConversionError, ValueError):
    """An argument is wrong, or does not fit the model."""

    _default_hint = ""


class MissingTensorFlowError(OptionError, ImportError):
    """The call needs the `tensorflow` extra."""

    _default_hint = "Install it with: pip install 'pytest-onnx2tf[tensorflow]'"


def suggest(word: object, known: Iterable[str]) -> str:
    """The hint for a name that is not among the known ones."""
    names = list(known)
    close = difflib.get_close_matches(str(word), names, n=1)
    if close:
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(map(repr, names[:20])) or 'nothing'}{', ...' * (len(names) > 20)}."
