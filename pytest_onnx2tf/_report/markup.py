"""Build HTML in which text is escaped unless it is known to be markup."""

from __future__ import annotations

import html
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from pytest_onnx2tf._text import printable

# After a separator or a run of them, and before a bracket.
_BETWEEN_WORDS = re.compile(r"(?<=[/:;])(?![/:;])|(?=\[)")


class Markup(str):
    """Text that is already HTML."""


Content = str | Iterable["Content"] | None


def tag(name: str, /, *children: Content, **attributes: object) -> Markup:
    """Return an element. ``class_`` is ``class``, ``aria_label`` is ``aria-label``, and None is left out."""
    pairs = ((key.rstrip("_").replace("_", "-"), value) for key, value in attributes.items() if value is not None)
    opening = "".join(f' {key}="{_rendered(str(value))}"' for key, value in pairs)
    return Markup(f"<{name}{opening}>{_rendered(children)}</{name}>")


def breakable(name: str) -> Markup:
    """Let a long path or node name wrap between its words, and never within one."""
    return Markup("<wbr>".join(map(_rendered, _BETWEEN_WORDS.split(name))))


def html_table(rows: Sequence[Mapping[str, Content]], numeric: Collection[str] = ()) -> Markup:
    """Return a table of ``rows``, each by column. A column that is empty throughout is left out."""
    columns = [column for column in rows[0] if any(row[column] for row in rows)] if rows else []

    def line(element: str, cells: Mapping[str, Content]) -> Markup:
        return tag("tr", (tag(element, cells[c], class_="number" if c in numeric else None) for c in columns))

    head = tag("thead", line("th", {column: column for column in columns}))
    return tag("div", tag("table", head, tag("tbody", (line("td", row) for row in rows))), class_="table")


def _rendered(content: Content) -> str:
    if isinstance(content, Markup):
        return content
    if isinstance(content, str):
        return html.escape(printable(content))
    return "".join(map(_rendered, content or ()))
