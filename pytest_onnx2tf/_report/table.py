"""The table of checks that every view shows."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_onnx2tf._record.figures import deciding_cosine, deciding_snr, meaningful_agreement
from pytest_onnx2tf._record.record import Record
from pytest_onnx2tf._record.results import Result
from pytest_onnx2tf._text import decibels, figure, one_line, size

FIGURES = ("Rel. error", "SNR", "Cosine", "Agreement", "Accuracy", "Metric", "Coverage")
NUMERIC = (*FIGURES, "Operators", "Transposes", "Size")
COLUMNS = ("Check", "Result", *NUMERIC, "Baseline", "First wrong node")


def cells(result: Result) -> dict[str, str]:
    """Return the row of ``result``, by column."""
    row = dict.fromkeys(COLUMNS, "") | {"Check": result.name, "Result": result.verdict, "Baseline": result.baseline}
    if (record := result.record) is not None:
        row |= dict(_figures(record)) | {"First wrong node": record.culprit or ""}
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


def _figures(record: Record) -> Iterator[tuple[str, str]]:
    yield "Rel. error", figure(record.relative_error)
    yield "SNR", decibels(deciding_snr(record))
    if (cosine := deciding_cosine(record)) is not None:
        yield "Cosine", f"{cosine:.6f}"
    if (agreement := meaningful_agreement(record)) is not None:
        yield "Agreement", f"{agreement:.1%}"
    if record.accuracy is not None:
        yield "Accuracy", f"{record.accuracy:.1%} (ref. {record.reference_accuracy:.1%})"
    if record.metric is not None:
        yield "Metric", f"{record.metric:.4g}"
    if record.coverage is not None:
        yield "Coverage", "outputs only" if record.coverage.skipped else record.coverage.percent
