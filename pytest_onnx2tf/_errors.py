"""The one root of bad arguments."""

from __future__ import annotations

from collections.abc import Iterable


class UsageError(ValueError):
    """The check was given a bad argument, an unreadable file, or inputs that do not fit the model."""


def suggest(word: object, choices: Iterable[str]) -> str:
    """Return a sentence that offers the nearest of ``choices``, or else lists them."""
    # The converter is slow to import, and every pytest run imports this module.
    from onnx2tf_converter import _for_plugin

    return _for_plugin.suggest(word, choices)
