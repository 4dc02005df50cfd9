"""The charts and tables of one check on the HTML page."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from pytest_onnx2tf._record.record import (
    Comparison,
    Coverage,
    FileFacts,
    Layer,
    Port,
    Record,
    SampleResult,
    UncheckedNode,
)
from pytest_onnx2tf._report import charts
from pytest_onnx2tf._report.markup import Content, Markup, breakable, html_table, tag
from pytest_onnx2tf._text import counted, decibels, figure, first_few, shape_text

T = TypeVar("T")
Row = dict[str, Content]

_MOST_MAPS = 8
_MOST_ROWS = 500
_NUMERIC = ("Step", "Values off", "Max. error", "Rel. error", "Cosine", "SNR", "Scale", "Zero point")


def evidence(record: Record) -> Iterator[Content]:
    """Yield each view that ``record`` has the figures for."""
    if record.steps:
        yield _steps(record)
    if record.layers:
        yield _layers(record)
    if record.worst_samples and record.samples > 1 and not record.steps:
        yield _samples(record)
    yield _maps(record)
    if record.outputs:
        yield tag("h3", "Outputs"), _table(record.outputs, _output_row, lambda output: not output.passed)
    if record.coverage is not None:
        yield _coverage(record.coverage)
    if record.facts is not None:
        yield tag("h3", "The file"), _file(record.facts)
    yield _digests(record)


def _table(items: Sequence[T], row: Callable[[T], Row], is_wrong: Callable[[T], bool] = lambda _: False) -> Content:
    """Of a long list, show the stretch in which the first wrong item lies."""
    first_wrong = next((index for index, item in enumerate(items) if is_wrong(item)), 0)
    start = max(0, min(first_wrong - _MOST_ROWS // 2, len(items) - _MOST_ROWS))
    table = html_table([row(item) for item in items[start : start + _MOST_ROWS]], _NUMERIC)
    if len(items) <= _MOST_ROWS:
        return table
    return table, tag("p", f"Rows {start + 1:,} to {start + _MOST_ROWS:,} of {len(items):,}. The JSON report has all.")


def _name(name: str, *, wrong: bool = False) -> Markup:
    return tag("code", breakable(name), class_="wrong" if wrong else None)


def _prose(text: str) -> str:
    return text and tag("span", text, class_="prose")


def _errors(measured: Comparison | Layer | SampleResult) -> Row:
    return {
        "Max. error": figure(measured.max_abs_error),
        "Rel. error": figure(measured.relative_error),
        "SNR": decibels(measured.snr_db),
    }


def _samples(record: Record) -> Content:
    def row(sample: SampleResult) -> Row:
        name = _name(sample.label, wrong=bool(sample.problem))
        return {"Sample": name, **_errors(sample), "Problem": _prose(sample.problem)}

    shown = record.worst_samples
    extent = "worst first" if len(shown) == record.samples else f"the worst {len(shown)} of {record.samples:,}"
    failing = f"; {record.failed_samples:,} failing" if record.failed_samples else ""
    return tag("h3", "By sample", tag("small", extent + failing)), _table(shown, row)


def _steps(record: Record) -> Content:
    def row(step: SampleResult) -> Row:
        name = step.name and _name(step.name, wrong=not step.passed)
        return {"Step": str(step.number), "Sample": name, **_errors(step), "Problem": _prose(step.problem)}

    table = _table(record.steps, row, lambda step: not step.passed)
    summary = tag("summary", f"Error of each step ({len(record.steps):,})")
    return charts.error_by_step(record.steps, record.first_failing_step), tag("details", summary, table)


def _layers(record: Record) -> Content:
    def is_wrong(layer: Layer) -> bool:
        return not layer.agrees or layer.node == record.culprit

    def row(layer: Layer) -> Row:
        node = _name(layer.node, wrong=is_wrong(layer))
        stored = {"Shape": shape_text(layer.shape), "Type": layer.dtype}
        return {"Node": node, "Operator": layer.op_type, **stored, **_errors(layer)}

    summary = tag("summary", f"Error of each layer ({len(record.layers):,})")
    table = _table(record.layers, row, is_wrong)
    return charts.error_along_graph(record.layers, record.diagnosis), tag("details", summary, table)


def _maps(record: Record) -> Content:
    lossy = record.facts is not None and record.facts.precision != "float32"
    # The rounding noise of a float32 pass makes no picture worth its bytes.
    worth_showing = [output for output in record.outputs if lossy or not output.passed]
    mapped = [output for output in worth_showing if sum(map(len, output.difference_map or ())) > 1]
    if not mapped:
        return None
    maps = tag("div", map(charts.heat_map, mapped[:_MOST_MAPS]), class_="maps")
    return tag("h3", "Largest difference", tag("small", "over the last two axes")), maps


def _output_row(output: Comparison) -> Row:
    return {
        "Name": _name(output.name, wrong=not output.passed),
        "Shape": shape_text(output.expected_shape),
        "Criterion": _prose(output.criterion),
        # Only a tolerance counts values. Under an SNR or a class, none is off even when the output fails.
        "Values off": f"{output.wrong:,} of {output.total:,}" if output.wrong else "",
        **_errors(output),
        "Cosine": "" if output.cosine is None else f"{output.cosine:.6f}",
        "Problem": _prose("; ".join(output.problems)),
    }


def _coverage(coverage: Coverage) -> Content:
    if coverage.skipped:
        return tag("h3", "Coverage"), tag("p", f"Only the outputs were compared, since {coverage.skipped}.")
    extent = f"{coverage.percent}: {coverage.shown:,} of {counted(coverage.total, 'node')} shown right"
    bar = tag("div", tag("i", style=f"width:{coverage.percent}"), class_="share")
    table = _table(coverage.unchecked, _unchecked_row) if coverage.unchecked else None
    return tag("h3", "Coverage", tag("small", extent)), bar, table


def _unchecked_row(node: UncheckedNode) -> Row:
    return {"Not shown right": _name(node.node), "Operator": node.op_type, "Reason": _prose(node.reason)}


def _file(facts: FileFacts) -> Content:
    ports = [*(("input", port) for port in facts.inputs), *(("output", port) for port in facts.outputs)]
    operators = sorted(facts.operators.items(), key=lambda item: (-item[1], item[0]))
    chips = tag("ul", (tag("li", name, " ", tag("b", str(count))) for name, count in operators), class_="chips")
    reasons = tag("ul", (tag("li", reason) for reason in first_few(facts.transpose_reasons, _MOST_ROWS)))
    why = tag("details", tag("summary", "Why each transpose remains"), reasons) if facts.transpose_reasons else None
    return _table(ports, lambda sided: _port_row(*sided)), chips, why


def _port_row(side: str, port: Port) -> Row:
    return {
        "": side,
        "Name": _name(port.name),
        "Shape": shape_text(port.shape),
        "Type": port.dtype,
        "Layout": port.layout,
        # Nine digits give a float32 back exactly, for an app that copies it.
        "Scale": "" if port.scale is None else f"{port.scale:.9g}",
        "Zero point": "" if port.zero_point is None else str(port.zero_point),
    }


def _digests(record: Record) -> Content:
    digests = {"SHA-256 of the model": record.model_sha256, "SHA-256 of the file": record.candidate_sha256}
    entries = [(tag("dt", title), tag("dd", digest)) for title, digest in digests.items() if digest]
    return tag("dl", entries) if entries else None
