"""The HTML report: one page, with no script and nothing to fetch."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from importlib import resources

from pytest_onnx2tf._record.record import FileFacts, Record
from pytest_onnx2tf._record.results import Result, Run
from pytest_onnx2tf._report import charts
from pytest_onnx2tf._report.markup import Content, Markup, tag
from pytest_onnx2tf._report.table import NUMERIC, table
from pytest_onnx2tf._text import figure, shape_text

_HEAD = (
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
)
_MOST_MAPS = 8


def render(run: Run) -> str:
    """Return the page: the verdict, a table of the checks, then the evidence of each."""
    results = run.worst_first()
    verdict = "passed" if run.passed else "failed"
    style = Markup(resources.files(__package__).joinpath("page.css").read_text(encoding="utf-8"))
    head = tag("head", Markup(_HEAD), tag("title", f"Conversion parity: {verdict}"), tag("style", style))
    title = tag("h1", "Conversion parity", tag("span", verdict, class_=f"badge {'good' if run.passed else 'bad'}"))
    body = tag(
        "body",
        tag("header", title, tag("p", f"{run.headline}.")),
        tag("main", _overview(results), _stale(run), (_section(index, r) for index, r in enumerate(results))),
        tag("footer", " · ".join(_versions(results))),
    )
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


def _table(columns: Sequence[str], rows: Iterable[Sequence[Content]], numeric: Collection[str] = ()) -> Markup:
    def row(element: str, cells: Sequence[Content]) -> Markup:
        kinds = ("number" if column in numeric else None for column in columns)
        return tag("tr", (tag(element, cell, class_=kind) for cell, kind in zip(cells, kinds)))

    grid = tag("table", tag("thead", row("th", columns)), tag("tbody", (row("td", cells) for cells in rows)))
    return tag("div", grid, class_="table")


def _badge(result: Result) -> Markup:
    warned = result.record is not None and result.record.warnings
    tone = "bad" if result.failed else "good" if result.passed and not warned else "warn"
    return tag("span", "pass (warning)" if result.passed and warned else result.verdict, class_=f"badge {tone}")


def _overview(results: list[Result]) -> Content:
    columns, rows = table(results)
    cells = []
    for index, (result, row) in enumerate(zip(results, rows)):
        node = tag("code", row["First wrong node"])
        rich = {"Check": tag("a", row["Check"], href=f"#check-{index}"), "Result": _badge(result)}
        cells.append([(row | rich | {"First wrong node": node})[column] for column in columns])
    return _table(columns, cells, NUMERIC) if results else None


def _stale(run: Run) -> Content:
    paths = tag("ul", (tag("li", tag("code", path)) for path in run.stale_baselines))
    return tag("aside", "Stale baselines, which no check uses:", paths) if run.stale_baselines else None


def _section(index: int, result: Result) -> Markup:
    # The link's target lies inside, so that following it opens the section.
    content = tag("div", tag("pre", result.explanation), _evidence(result.record), id=f"check-{index}")
    summary = tag("summary", tag("span", result.name, class_="name"), _badge(result))
    return tag("details", summary, content, class_="check", open="" if result.failed else None)


def _evidence(record: Record | None) -> Iterator[Content]:
    if record is None:
        return
    if record.layers:
        yield charts.error_along_graph(record.layers, record.diagnosis)
    lossy = record.facts is not None and record.facts.precision != "float32"
    # The rounding noise of a float32 pass makes no picture worth its bytes.
    if mapped := [c for c in record.outputs if c.difference_map and c.difference_map[0] and (lossy or not c.passed)]:
        yield tag("h3", "Largest difference, over the last two axes")
        yield tag("div", map(charts.heat_map, mapped[:_MOST_MAPS]), class_="maps")
    if record.outputs:
        yield tag("h3", "Outputs"), _outputs(record)
    if record.facts is not None:
        yield tag("h3", "The file"), _file(record.facts)
    if record.layers:
        yield tag("details", tag("summary", f"Error of each layer ({len(record.layers)})"), _layers(record))


def _decibels(value: float | None) -> str:
    return "" if value is None else f"{value:.1f} dB"


def _outputs(record: Record) -> Markup:
    columns = ("Name", "Shape", "Criterion", "Values off", "Max. error", "Rel. error", "Cosine", "SNR")
    rows = (
        (
            tag("code", c.name, class_=None if c.passed else "wrong"),
            shape_text(c.expected_shape),
            c.criterion,
            f"{c.wrong:,} of {c.total:,}" if c.total else "",
            figure(c.max_abs_error),
            figure(c.relative_error),
            "" if c.cosine is None else f"{c.cosine:.6f}",
            _decibels(c.snr_db),
        )
        for c in record.outputs
    )
    return _table(columns, rows, columns[3:])


def _file(facts: FileFacts) -> Content:
    rows = (
        (side, tag("code", port.name), shape_text(port.shape), port.dtype, port.layout)
        for side, ports in (("input", facts.inputs), ("output", facts.outputs))
        for port in ports
    )
    operators = sorted(facts.operators.items(), key=lambda item: (-item[1], item[0]))
    chips = tag("ul", (tag("li", name, " ", tag("b", str(count))) for name, count in operators), class_="chips")
    reasons = tag("ul", (tag("li", reason) for reason in facts.transpose_reasons))
    why = tag("details", tag("summary", "Why each transpose remains"), reasons) if facts.transpose_reasons else None
    return _table(("", "Name", "Shape", "Type", "Layout"), rows), chips, why


def _layers(record: Record) -> Markup:
    columns = ("Node", "Operator", "Shape", "Type", "Max. error", "Rel. error", "SNR")
    rows = (
        (
            tag("code", layer.node, class_=None if layer.agrees else "wrong"),
            layer.op_type,
            shape_text(layer.shape),
            layer.dtype,
            figure(layer.max_abs_error),
            figure(layer.relative_error),
            _decibels(layer.snr_db),
        )
        for layer in record.layers
    )
    return _table(columns, rows, columns[4:])


def _versions(results: list[Result]) -> list[str]:
    records = [result.record for result in results if result.record is not None]
    return sorted({f"{name} {version}" for record in records for name, version in record.versions.items()})
