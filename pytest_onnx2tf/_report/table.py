"""The table of checks that every view shows."""

from __future__ import annotations

from pytest_onnx2tf._record.results import Result
from pytest_onnx2tf._text import figure, one_line, size

COLUMNS = ("Check", "Result", "Rel. error", "Operators", "Transposes", "Size", "Baseline", "First wrong node")
NUMERIC = frozenset(COLUMNS[2:6])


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
