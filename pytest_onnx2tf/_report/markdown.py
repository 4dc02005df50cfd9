"""The Markdown summary, for a CI job's page or a pull request."""

from __future__ import annotations

import re
from collections.abc import Iterator

from pytest_onnx2tf._record.results import Result, Run
from pytest_onnx2tf._report.table import NUMERIC, table
from pytest_onnx2tf._report.unchecked import unchecked_lines
from pytest_onnx2tf._text import first_few, loggable, one_line

# GitHub drops a step's summary that is over 1 MiB.
_ROWS = 300
_DETAILS = 30
_DETAIL_LENGTH = 8000
_NODES = 8
_LINE_LENGTH = 1000


def render(run: Run) -> str:
    """Return the verdict, a table, the unchecked nodes, and the explanation of each failure and warning."""
    results = run.worst_first()
    blocks = [f"## Conversion parity: {'passed' if run.passed else 'FAILED'}", f"{run.headline}."]
    if results:
        blocks.append("\n".join(_table(results[:_ROWS])))
    if len(results) > _ROWS:
        blocks.append(f"The table leaves out {len(results) - _ROWS} more checks.")
    if run.stale_baselines:
        blocks += ["Stale baselines, which no check uses:", _fenced("\n".join(map(one_line, run.stale_baselines)))]
    if unchecked := [f"{one_line(r.name)}: {line}" for r in results for line in unchecked_lines(r, _NODES)]:
        lines = [line[:_LINE_LENGTH] for line in first_few(unchecked, _ROWS)]
        blocks += ["### Nodes that were not shown right", _fenced("\n".join(lines))]
    notable = [result for result in results if result.failed or (result.record and result.record.warnings)]
    for result in notable[:_DETAILS]:
        blocks += [f"### {_escaped(one_line(result.name))}", _fenced(result.explanation[:_DETAIL_LENGTH])]
    if len(notable) > _DETAILS:
        blocks.append(f"The JSON and HTML reports explain {len(notable) - _DETAILS} more.")
    return "\n\n".join(blocks) + "\n"


def _table(results: list[Result]) -> Iterator[str]:
    columns, rows = table(results)
    yield f"| {' | '.join(columns)} |"
    yield f"|{'|'.join('--:' if column in NUMERIC else '---' for column in columns)}|"
    for result, row in zip(results, rows):
        row |= {column: _escaped(row[column]) for column in ("Check", "First wrong node")}
        if result.failed:
            row["Result"] = f"**{row['Result']}**"
        yield f"| {' | '.join(row[column] for column in columns)} |"


def _escaped(text: str) -> str:
    """Return a name as inline code that no Markdown dialect reads as markup, a link, a mention or a cell's end."""
    if re.fullmatch(r"[\w./:\[\]=,+-]+", text):
        return f"`{text}`"
    # Character references are the one escape that means the same inside and outside a table.
    return text and f"<code>{re.sub(r'[^A-Za-z0-9 ]', lambda match: f'&#{ord(match[0])};', text)}</code>"


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall(r"`+", text))])
    return f"{fence}text\n{loggable(text)}\n{fence}"
