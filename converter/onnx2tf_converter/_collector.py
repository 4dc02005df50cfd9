"""Move Python's full garbage collections from within a conversion to between two.

Within one they free almost nothing, and their cost grows faster than the graph. A finished graph is all cycles, and
holds its weights until the next full collection, which Python times by the number of objects and not by their size.
"""

from __future__ import annotations

import contextlib
import gc
import time
from collections.abc import Iterator

_NEVER = 2**30
# So much work leaves garbage enough to be worth a collection, and dwarfs its cost.
_SECONDS_BETWEEN = 1.0

_uncollected_seconds = 0.0


@contextlib.contextmanager
def collecting_between_runs() -> Iterator[None]:
    global _uncollected_seconds
    young, middle, old = gc.get_threshold()
    if old == _NEVER or not gc.isenabled():  # Another conversion is running, or the caller has taken charge.
        yield
        return
    if _uncollected_seconds > _SECONDS_BETWEEN:
        gc.collect()
        _uncollected_seconds = 0.0
    gc.set_threshold(young, middle, _NEVER)
    start = time.process_time()
    try:
        yield
    finally:
        gc.set_threshold(young, middle, old)
        _uncollected_seconds += time.process_time() - start
