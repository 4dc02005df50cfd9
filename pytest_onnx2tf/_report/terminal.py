"""The summary table for a terminal."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Literal

from pytest_onnx2tf._record.results import Result, Run
from pytest_onnx2tf._report.table import NUMERIC, table
from pytest_onnx2tf._report.unchecked import unchecked_lines
from pytest_onnx2tf._text import loggable, one_line

Colour = Literal["", "bold", "red", "yellow", "green"]
_ROWS = 25
_REMARKS = 10
_NODES = 3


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
    # A failure's own explanation has already named its nodes.
    most_nodes = sys.maxsize if complete else _NODES
    unchecked = [
        f"unchecked: {r.name}: {line}" for r in results if not r.failed for line in unchecked_lines(r, most_nodes)
    ]
    warnings = [f"warning: {r.name}: {text}" for r in results if r.record for text in r.record.warnings]
    yield from ((line, "") for line in _abridged(unchecked, "reasons for unchecked nodes", complete))
    yield from ((line, "yellow") for line in _abridged(warnings, "warnings", complete))
    for path in run.stale_baselines:
        yield one_line(f"stale baseline, which no check uses: {path}"), "yellow"
    yield run.headline, "green" if run.passed else "red"


def _abridged(lines: list[str], noun: str, complete: bool) -> Iterator[str]:
    yield from map(one_line, lines if complete else lines[:_REMARKS])
    if not complete and len(lines) > _REMARKS:
        yield f"... and {len(lines) - _REMARKS} more {noun}; -v lists them all"


def _table(results: list[Result]) -> Iterator[tuple[str, Colour]]:
    columns, rows = table(results)
    widths = {column: max(len(column), *(len(row[column]) for row in rows)) for column in columns}

    def line(row: dict[str, str]) -> str:
        return "  ".join(f"{row[c]:{'>' if c in NUMERIC else '<'}{widths[c]}}" for c in columns).rstrip()

    yield line({column: column for column in columns}), "bold"
    for result, row in zip(results, rows):
        yield line(row), _colour(result)


def _colour(result: Result) -> Colour:
    if result.failed:
        return "red"
    return "" if result.passed else "yellow"
