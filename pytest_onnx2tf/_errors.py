"""The one root of bad arguments."""

from __future__ import annotations

from collections.abc import Iterable

from pytest_onnx2tf._text import hanging

TRACEBACK_VARIABLE = "PYTEST_ONNX2TF_TRACEBACK"


class UsageError(ValueError):
    """The check was given a bad argument, an unreadable file, or inputs that do not fit the model."""

    def __str__(self) -> str:
        # It quotes names from models and files, and pytest prints it as it is.
        return hanging(super().__str__())


def suggest(word: object, choices: Iterable[str]) -> str:
    """Return a sentence that offers the nearest of ``choices``, or else lists them."""
    # The converter is slow to import, and every pytest run imports this module.
    from onnx2tf_converter import _for_plugin

    return _for_plugin.suggest(word, choices)
