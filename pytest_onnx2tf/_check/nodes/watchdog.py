"""Survive a piece that hangs or aborts its runtime, which no exception reports.

The worker notes in a file what it is about to run, and ends itself if that takes too long. The caller reads the note,
and starts again without it.
"""

from __future__ import annotations

import contextlib
import faulthandler
import json
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

OTHER_SIZES = ""
"""The name of the runs at other sizes. Pieces go by the value that they compute."""


@dataclass
class Watchdog:
    """Without a ``journal`` it does nothing."""

    journal: Path | None = None
    seconds: float = 0
    """For one run."""
    suspects: frozenset[str] = frozenset()
    """They ran together when the worker died, so each now runs alone."""
    fatal: frozenset[str] = frozenset()
    _fed: float | None = field(default=None, init=False)

    @contextlib.contextmanager
    def over(self, names: Collection[str]) -> Iterator[None]:
        """Inside another such block, the outer names stay the ones to blame."""
        if self.journal is None or self._fed is not None:
            self.feed()
            yield
            return
        self.journal.write_text(json.dumps(list(names)))
        self._arm()
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()
            self._fed = None
            self.journal.write_text("[]")

    def feed(self) -> None:
        """Say that a run has ended. Arming starts a thread, which is too dear to do for each."""
        if self._fed is not None and time.monotonic() - self._fed > self.seconds / 10:
            self._arm()

    def _arm(self) -> None:
        # Its thread needs no interpreter lock, which a kernel that hangs may hold.
        faulthandler.dump_traceback_later(self.seconds, exit=True, file=2)
        self._fed = time.monotonic()

    def after_death(self) -> Watchdog | None:
        """The one for the next attempt. None if the worker did not die in a piece."""
        names = json.loads(self.journal.read_text() or "[]") if self.journal and self.journal.exists() else []
        if len(names) == 1:
            return replace(self, fatal=self.fatal.union(names))
        return replace(self, suspects=self.suspects.union(names)) if names else None
