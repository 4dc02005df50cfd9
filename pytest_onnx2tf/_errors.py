"""The one root of bad arguments."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """The check was given a bad argument, an unreadable file, or inputs that do not fit the model."""


def suggest(word: object, choices: Iterable[str]) -> str:
    """Return a sentence that offers the nearest of ``choices``, or else lists them."""
    names = list(choices)
    nearest = difflib.get_close_matches(str(word), names, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(names) or '(none)'}."
