"""The summary table for a terminal."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from pytest_onnx2tf._record.results import Result, Run
from pytest_onnx2tf._report.table import NUMERIC, table
from pytest_onnx2tf._text import loggable, one_line

Colour = Literal["", "bold", "red", "yellow", "green"]
_ROWS = 25
_WARNINGS = 10


def summary(run: Run, *, complete: bool = False) -> Iterator[tuple[str, Colour]]:
    """Yield the lines of the summary. Unless ``complete``, a long table ends once the failures are listed."""
    return ((loggable(line), colour) for line, colour in _lines(run, complete))


def _lines(run: Run, complete: bool) -> Iterator[tuple[str, Colour]]:
    results = run.worst_first()
    shown = results if complete else results[: max(_ROWS, sum(result.failed for result in results))]
    if shown:
        yield from _table(shown)
    if len(shown) < len(results):
        yield f"... and {len(results) - len(shown)} more; -v lists them all", ""
    warnings = [(result.name, text) for result in results if result.record for text in result.record.warnings]
    for name, text in warnings if complete else warnings[:_WARNINGS]:
        yield one_line(f"warning: {name}: {text}"), "yellow"
    if not complete and len(warnings) > _WARNINGS:
        yield f"... and {len(warnings) - _WARNINGS} more warnings; -v lists them all", "yellow"
    for path in run.stale_baselines:
        yield one_line(f"stale baseline, which no check uses: {path}"), "yellow"
    yield run.headline, "green" if run.passed else "red"


def _table(results: list[Result]) -> Iterator[tuple[str, Colour]]:
    columns, rows = table(results)
    widths = {column: max(len(column), *(len(row[column]) for row in rows)) for column in columns}

    def line(row: dict[str, str]) -> str:
        return "  ".join(f"{row[c]:{'>' if c in NUMERIC else '<'}{widths[c]}}" for c in columns).rstrip()

    yield line({column: column for column in columns}), "bold"
    for result, row in zip(results, rows):
        yield line(row), "red" if result.failed else "" if result.passed else "yellow"
