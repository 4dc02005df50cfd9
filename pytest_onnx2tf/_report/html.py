"""The HTML report: one page, with no script and nothing to fetch."""

from __future__ import annotations

from collections.abc import Iterator
from importlib import resources

from pytest_onnx2tf._record.results import Result, Run
from pytest_onnx2tf._report.evidence import evidence
from pytest_onnx2tf._report.markup import Content, Markup, breakable, html_table, tag
from pytest_onnx2tf._report.table import NUMERIC, cells

_HEAD = (
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
)
# Together these keep the page small enough to attach and to open, however much has failed.
_EVIDENCE_BYTES = 2_500_000
_EXPLANATION_BYTES = 1_500_000
_SHORTEST_EXPLANATION = 500
_MOST_OPEN = 10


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
        tag("main", _overview(results), _stale(run), _sections(results)),
        tag("footer", " · ".join(_versions(results))),
    )
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


def _badge(result: Result) -> Markup:
    if result.failed:
        return tag("span", result.verdict, class_="badge bad")
    verdict = cells(result)["Result"]
    return tag("span", verdict, class_="badge good" if verdict == "pass" else "badge warn")


def _overview(results: list[Result]) -> Content:
    rows: list[dict[str, Content]] = []
    for index, result in enumerate(results):
        row = cells(result)
        link = tag("a", breakable(row["Check"]), href=f"#check-{index}", title=row["Check"])
        node = row["First wrong node"] and tag("code", breakable(row["First wrong node"]))
        # These come first, since a narrow window cuts the last columns off.
        leading: dict[str, Content] = {"Check": link, "Result": _badge(result), "First wrong node": node}
        rows.append(leading | {column: cell for column, cell in row.items() if column not in leading})
    return html_table(rows, NUMERIC) if rows else None


def _stale(run: Run) -> Content:
    paths = tag("ul", (tag("li", tag("code", breakable(path))) for path in run.stale_baselines))
    return tag("aside", "Stale baselines, which no check uses:", paths) if run.stale_baselines else None


def _sections(results: list[Result]) -> Iterator[Markup]:
    """Every check gets its explanation, and the worst get their charts and tables too."""
    room = _EVIDENCE_BYTES
    longest = max(_SHORTEST_EXPLANATION, _EXPLANATION_BYTES // max(len(results), 1))
    for index, result in enumerate(results):
        if result.record is None:
            details = None
        elif room > 0:
            details = tag("div", evidence(result.record))
            room -= len(details.encode())
        else:
            details = tag("p", "This page has no room for more charts. The JSON report holds every figure.")
        # The link's target lies inside, so that following it opens the section.
        content = tag("div", _explanation(result, longest), details, id=f"check-{index}")
        summary = tag("summary", tag("span", breakable(result.name), class_="name"), _badge(result))
        is_open = (result.failed and index < _MOST_OPEN) or len(results) == 1
        yield tag("details", summary, content, class_="check", open="" if is_open else None)


def _explanation(result: Result, most_bytes: int) -> Markup:
    text = result.explanation
    block = tag("pre", text)
    while len(block.encode()) > most_bytes:  # How much escaping adds depends on the text.
        text = text[: min(most_bytes, len(text) * 3 // 4)]
        block = tag("pre", f"{text} …\n(The JSON report holds the rest.)")
    return block


def _versions(results: list[Result]) -> list[str]:
    records = [result.record for result in results if result.record is not None]
    return sorted({f"{name} {version}" for record in records for name, version in record.versions.items()})
