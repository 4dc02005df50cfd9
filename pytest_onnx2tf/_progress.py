"""Let a caller that already shows progress take over the count of a check's samples."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar

SAMPLE_LISTENER: ContextVar[Callable[[int, int | None], None] | None] = ContextVar("sample_listener", default=None)
"""Is told how many samples are done, and how many there are if that is known. With none, the check draws a bar."""
