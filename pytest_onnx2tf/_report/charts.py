"""The two figures of the HTML report, as inline SVG."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from pytest_onnx2tf._record.record import Comparison, Diagnosis, Layer
from pytest_onnx2tf._report.markup import Markup, tag
from pytest_onnx2tf._text import figure

_WIDTH, _HEIGHT = 920, 240
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 904, 30, 212
# float32 cannot resolve less than the first. Beyond the last, an error is simply total.
_LOWEST_DECADE, _HIGHEST_DECADE = -8, 1
_MOST_POINTS = 400
_LONGEST_LABEL = 44
_MAP_SIDE = 192


def error_along_graph(layers: Sequence[Layer], diagnosis: Diagnosis | None) -> Markup:
    """Plot each value's relative error in graph order, on a logarithmic scale, with the culprit marked."""
    step = (_RIGHT - _LEFT) / len(layers)
    marked = _first_wrong(layers, diagnosis) if diagnosis else {}
    shown = sorted({*_peaks(layers), *marked})
    points = {index: (round(_LEFT + step * (index + 0.5), 1), _height(_decade(layers[index]))) for index in shown}
    chart = tag(
        "svg",
        _axes(len(layers)),
        (_flag(points[index][0], label) for index, label in marked.items()),
        tag("polyline", points=" ".join(f"{x},{y}" for x, y in points.values()), class_="trace"),
        (_point(layers[index], x, y, 4 if len(points) < 80 else 2.5) for index, (x, y) in points.items()),
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="img",
        aria_label="Relative error along the graph",
    )
    legend = (tag("span", "agrees", class_="key good"), tag("span", "differs", class_="key bad"))
    return tag("figure", tag("figcaption", "Relative error along the graph", legend), chart, class_="along")


def _first_wrong(layers: Sequence[Layer], diagnosis: Diagnosis) -> dict[int, str]:
    """Return where the fault shows, and its label. A culprit that was fused shows in a later node's value."""
    suspects = (diagnosis.node, *diagnosis.span)
    places = [index for index, layer in enumerate(layers) if layer.value == diagnosis.value]
    places += [index for index, layer in enumerate(layers) if layer.node in suspects and not layer.agrees]
    if diagnosis.node is None:
        return dict.fromkeys(places[:1], f"one of {len(diagnosis.span)} nodes")
    name = diagnosis.node if len(diagnosis.node) <= _LONGEST_LABEL else f"…{diagnosis.node[-_LONGEST_LABEL:]}"
    return dict.fromkeys(places[:1], f"{name} ({diagnosis.op_type})")


def _decade(layer: Layer) -> float:
    error = layer.relative_error
    if error is None or not math.isfinite(error):
        return _LOWEST_DECADE if layer.agrees else _HIGHEST_DECADE
    return min(math.log10(max(error, 10.0**_LOWEST_DECADE)), _HIGHEST_DECADE)


def _height(decade: float) -> float:
    return round(_BOTTOM - (decade - _LOWEST_DECADE) / (_HIGHEST_DECADE - _LOWEST_DECADE) * (_BOTTOM - _TOP), 1)


def _peaks(layers: Sequence[Layer]) -> Iterator[int]:
    """Thin a long graph to the worst value of each stretch, so that no spike is lost."""
    stretch = math.ceil(len(layers) / _MOST_POINTS)
    for start in range(0, len(layers), stretch):
        yield max(range(start, min(start + stretch, len(layers))), key=lambda index: _decade(layers[index]))


def _axes(count: int) -> Iterator[Markup]:
    for decade in range(_LOWEST_DECADE, _HIGHEST_DECADE + 1, 2):
        y = _height(decade)
        label = f"{'≤ ' * (decade == _LOWEST_DECADE)}1e{decade}" if decade else "1"
        yield tag("line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y, class_="grid")
        yield tag("text", label, x=_LEFT - 8, y=y + 4, text_anchor="end")
    yield tag("text", "inputs", x=_LEFT, y=_HEIGHT - 6)
    yield tag("text", f"{count} values, in graph order", x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 6, text_anchor="middle")
    yield tag("text", "outputs", x=_RIGHT, y=_HEIGHT - 6, text_anchor="end")


def _flag(x: float, text: str) -> Markup:
    on_left = x > _WIDTH / 2
    label = tag("text", text, x=x + (-7 if on_left else 7), y=16)
    line = tag("line", x1=x, x2=x, y1=4, y2=_BOTTOM)
    return tag("g", line, label, class_="culprit", text_anchor="end" if on_left else "start")


def _point(layer: Layer, x: float, y: float, radius: float) -> Markup:
    title = tag("title", f"{layer.node} ({layer.op_type}): {figure(layer.relative_error) or 'not comparable'}")
    return tag("circle", title, cx=x, cy=y, r=radius, class_="good" if layer.agrees else "bad")


def heat_map(comparison: Comparison) -> Markup:
    """Draw where an output differs: the darker a cell, the larger its difference."""
    rows = comparison.difference_map
    peak = max(map(max, rows))
    cells = (
        tag("rect", x=x, y=y, width=1, height=1, opacity=f"{value / peak:.2f}")
        for y, row in enumerate(rows)
        for x, value in enumerate(row)
        if value > peak / 200
    )
    cell = _MAP_SIDE / max(len(rows), len(rows[0]))
    picture = tag(
        "svg",
        cells,
        viewBox=f"0 0 {len(rows[0])} {len(rows)}",
        width=max(round(cell * len(rows[0])), 24),
        height=max(round(cell * len(rows)), 24),
        preserveAspectRatio="none",
        role="img",
        aria_label=f"Difference in {comparison.name}",
    )
    scale = tag("div", tag("span", "0"), tag("i"), tag("span", figure(peak)), class_="scale")
    return tag("figure", tag("figcaption", tag("code", comparison.name)), picture, scale, class_="map")
