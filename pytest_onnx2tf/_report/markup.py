"""Build HTML in which text is escaped unless it is known to be markup."""

from __future__ import annotations

import html
from collections.abc import Iterable

from pytest_onnx2tf._text import printable


class Markup(str):
    """Text that is already HTML."""


Content = str | Iterable["Content"] | None


def tag(name: str, /, *children: Content, **attributes: object) -> Markup:
    """Return an element. ``class_`` is ``class``, ``aria_label`` is ``aria-label``, and None is left out."""
    pairs = ((key.rstrip("_").replace("_", "-"), value) for key, value in attributes.items() if value is not None)
    opening = "".join(f' {key}="{_rendered(str(value))}"' for key, value in pairs)
    return Markup(f"<{name}{opening}>{_rendered(children)}</{name}>")


def _rendered(content: Content) -> str:
    if isinstance(content, Markup):
        return content
    if isinstance(content, str):
        return html.escape(printable(content))
    return "".join(map(_rendered, content or ()))
