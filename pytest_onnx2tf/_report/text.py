"""Words and figures that every view spells the same way."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_onnx2tf._report.results import Result

COLUMNS = ("Check", "Result", "Rel. error", "Operators", "Transposes", "Size", "Baseline", "First wrong node")
NUMERIC = frozenset(COLUMNS[2:6])


def printable(text: str) -> str:
    """Spell out control characters but the line feed: a name in a model must not drive a terminal or break XML."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)


def one_line(text: str) -> str:
    """Like ``printable``, for a cell of a table."""
    return printable(text).replace("\n", "\\n")


def counted(count: int, noun: str) -> str:
    """Write ``1 check`` or ``2 checks``."""
    return f"{count} {noun}{'s' * (count != 1)}"


def figure(value: float | None) -> str:
    """Format an error with two digits."""
    return "" if value is None else "0" if value == 0 else f"{value:.1e}"


def size(count: int) -> str:
    """Format a number of bytes."""
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} B"


def cells(result: Result) -> dict[str, str]:
    """Return the row of ``result``, by column."""
    row = dict.fromkeys(COLUMNS, "") | {"Check": result.name, "Result": result.verdict, "Baseline": result.baseline}
    if (record := result.record) is not None:
        row |= {"Rel. error": figure(record.relative_error), "First wrong node": record.culprit or ""}
        if result.passed and record.warnings:
            row["Result"] = "pass (warning)"
        if (facts := record.facts) is not None:
            operators = sum(facts.operators.values())
            row |= {"Operators": str(operators), "Transposes": str(facts.transposes), "Size": size(facts.size)}
    return {column: one_line(cell) for column, cell in row.items()}


def table(results: list[Result]) -> tuple[list[str], list[dict[str, str]]]:
    """Return the columns that have something to show, and the rows."""
    rows = [cells(result) for result in results]
    return [column for column in COLUMNS if any(row[column] for row in rows)], rows
