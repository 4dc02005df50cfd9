"""Words and figures that every view spells the same way."""

from __future__ import annotations

import re
from collections.abc import Sequence

# GitHub Actions obeys a line that starts with "::". It, Azure Pipelines and TeamCity obey "##[" or "##name[" anywhere.
_LOG_COMMAND = re.compile(r"^ *:(?=:)|##\w*(?=\[)", re.MULTILINE)


def printable(text: str) -> str:
    """Spell out control characters but the line feed: a name in a model must not drive a terminal or break XML."""
    if text.replace("\n", "").isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)


def loggable(text: str) -> str:
    """Like ``printable``, and with a backslash in whatever a CI system would take for a command in its log."""
    return _LOG_COMMAND.sub(r"\g<0>\\", printable(text))


def hanging(message: str) -> str:
    """Like ``loggable``, with each line but the first indented: a name that holds a line feed starts no line."""
    return loggable(re.sub(r"\n(?! )", "\n  ", message))


def one_line(text: str) -> str:
    """Like ``printable``, for a cell of a table."""
    return printable(text).replace("\n", "\\n")


def counted(count: int, noun: str) -> str:
    """Write ``1 check`` or ``2 checks``."""
    return f"{count} {noun}{'s' * (count != 1)}"


def first_few(lines: Sequence[str], most: int) -> list[str]:
    """Cut a long list short, with a line that says so."""
    return [*lines[:most], f"and {len(lines) - most} more"] if len(lines) > most else list(lines)


def number(value: float | None) -> str:
    """A whole number keeps every digit, since two large integers may differ in the last."""
    return f"{value:.0f}" if value is not None and 1 <= abs(value) < 2**53 and value % 1 == 0 else f"{value:.7g}"


def figure(value: float | None) -> str:
    """Format an error with two digits."""
    return "" if value is None else "0" if value == 0 else f"{value:.1e}"


def decibels(value: float | None) -> str:
    """Format a signal-to-noise ratio."""
    return "" if value is None else f"{value:.1f} dB"


def size(count: int) -> str:
    """Format a number of bytes."""
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} B"


def shape_text(shape: Sequence[object] | None) -> str:
    """Write a shape or an index as ``[1,3,8,8]``."""
    return "unknown" if shape is None else f"[{','.join(map(str, shape))}]"
