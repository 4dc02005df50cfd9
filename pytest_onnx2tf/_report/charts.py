"""The figures of the HTML report, as inline SVG."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pytest_onnx2tf._record.record import Comparison, Diagnosis, Layer, SampleResult
from pytest_onnx2tf._report.markup import Markup, breakable, tag
from pytest_onnx2tf._text import counted, figure

_WIDTH, _HEIGHT = 920, 240
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 904, 30, 212
_MOST_DOTS = 400
_MOST_LARGE_DOTS = 80
_MOST_GRID_LINES = 5
_LONGEST_LABEL = 44
_MAP_SIDE = 192
_SHADES = 20


@dataclass(frozen=True)
class _Dot:
    title: str
    error: float | None
    is_right: bool


@dataclass(frozen=True)
class _LogScale:
    """From one power of ten to another."""

    lowest: int
    highest: int

    def decade(self, dot: _Dot) -> float:
        if dot.error is None or not math.isfinite(dot.error):
            return self.lowest if dot.is_right else self.highest
        return min(math.log10(max(dot.error, 10.0**self.lowest)), self.highest)

    def height(self, decade: float) -> float:
        return round(_BOTTOM - (decade - self.lowest) / (self.highest - self.lowest) * (_BOTTOM - _TOP), 1)


# float32 cannot resolve less than the first. Beyond the last, an error is simply total.
_RELATIVE_ERRORS = _LogScale(-8, 1)


def error_along_graph(layers: Sequence[Layer], diagnosis: Diagnosis | None) -> Markup:
    """Plot each value's relative error in graph order, with the culprit marked."""
    flags = _first_wrong(layers, diagnosis) if diagnosis else {}
    # A node can be wrong by itself although its value on this sample is within the tolerance.
    dots = [
        _Dot(f"{layer.node} ({layer.op_type})", layer.relative_error, layer.agrees and index not in flags)
        for index, layer in enumerate(layers)
    ]
    axis = ("inputs", f"{counted(len(layers), 'value')}, in graph order", "outputs")
    return _chart("Relative error along the graph", dots, _RELATIVE_ERRORS, flags, axis)


def error_by_step(steps: Sequence[SampleResult], first_failing: int | None) -> Markup:
    """Plot the largest error of each step, with the first that fails marked."""
    dots = [
        _Dot(f"step {step.number}", step.max_abs_error, step.passed and step.number != first_failing) for step in steps
    ]
    flags = {at: f"first failing step: {step.number}" for at, step in enumerate(steps) if step.number == first_failing}
    decades = [math.log10(dot.error) for dot in dots if dot.error and math.isfinite(dot.error)]
    scale = _LogScale(math.floor(min(decades)), math.floor(max(decades)) + 1) if decades else _RELATIVE_ERRORS
    axis = (f"step {steps[0].number}", "each side on its own state", f"step {steps[-1].number}")
    return _chart("Largest error by step", dots, scale, flags, axis)


def _first_wrong(layers: Sequence[Layer], diagnosis: Diagnosis) -> dict[int, str]:
    """Return where the fault shows, and its label. A culprit that was fused shows in a later node's value."""
    suspects = (diagnosis.node, *diagnosis.span)
    places = [index for index, layer in enumerate(layers) if layer.value == diagnosis.value]
    places += [index for index, layer in enumerate(layers) if layer.node in suspects and not layer.agrees]
    places += [index for index, layer in enumerate(layers) if layer.node == diagnosis.node]
    if diagnosis.node is None:
        return dict.fromkeys(places[:1], f"one of {len(diagnosis.span)} nodes")
    name = diagnosis.node if len(diagnosis.node) <= _LONGEST_LABEL else f"…{diagnosis.node[-_LONGEST_LABEL:]}"
    return dict.fromkeys(places[:1], f"{name} ({diagnosis.op_type})")


def _chart(title: str, dots: Sequence[_Dot], scale: _LogScale, flags: dict[int, str], axis: Sequence[str]) -> Markup:
    spacing = (_RIGHT - _LEFT) / len(dots)
    places = {
        index: (round(_LEFT + spacing * (index + 0.5), 1), scale.height(scale.decade(dots[index])))
        for index in sorted({*_peaks(dots, scale), *flags})
    }
    radius = 4 if len(places) < _MOST_LARGE_DOTS else 2.5
    chart = tag(
        "svg",
        _axes(scale, *axis),
        (_flag(places[index][0], label) for index, label in flags.items()),
        tag("polyline", points=" ".join(f"{x},{y}" for x, y in places.values()), class_="trace"),
        (_circle(dots[index], x, y, radius) for index, (x, y) in places.items()),
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="img",
        aria_label=title,
    )
    legend = (tag("span", "agrees", class_="key good"), tag("span", "differs", class_="key bad"))
    return tag("figure", tag("figcaption", title, legend), tag("div", chart), class_="along")


def _peaks(dots: Sequence[_Dot], scale: _LogScale) -> Iterator[int]:
    """Thin a long series to the worst dot of each stretch, so that no spike is lost."""
    stretch = math.ceil(len(dots) / _MOST_DOTS)
    for start in range(0, len(dots), stretch):
        indices = range(start, min(start + stretch, len(dots)))
        yield max(indices, key=lambda index: (not dots[index].is_right, scale.decade(dots[index])))


def _axes(scale: _LogScale, left: str, middle: str, right: str) -> Iterator[Markup]:
    for decade in range(scale.lowest, scale.highest + 1, math.ceil((scale.highest - scale.lowest) / _MOST_GRID_LINES)):
        y = scale.height(decade)
        label = f"1e{decade}" if decade else "1"
        yield tag("line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y, class_="grid")
        yield tag("text", f"≤ {label}" if decade == scale.lowest else label, x=_LEFT - 8, y=y + 4, text_anchor="end")
    yield tag("text", left, x=_LEFT, y=_HEIGHT - 6)
    yield tag("text", middle, x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 6, text_anchor="middle")
    yield tag("text", right, x=_RIGHT, y=_HEIGHT - 6, text_anchor="end")


def _flag(x: float, text: str) -> Markup:
    on_left = x > _WIDTH / 2
    label = tag("text", text, x=x + (-7 if on_left else 7), y=16)
    line = tag("line", x1=x, x2=x, y1=4, y2=_BOTTOM)
    return tag("g", line, label, class_="culprit", text_anchor="end" if on_left else "start")


def _circle(dot: _Dot, x: float, y: float, radius: float) -> Markup:
    title = tag("title", f"{dot.title}: {figure(dot.error) or 'not comparable'}")
    return tag("circle", title, cx=x, cy=y, r=radius, class_="good" if dot.is_right else "bad")


def heat_map(comparison: Comparison) -> Markup:
    """Draw where an output differs: the darker a cell, the larger its difference."""
    rows = comparison.difference_map
    peak = max((value for row in rows for value in row if math.isfinite(value)), default=0) or 1
    # One path for each shade, with a stroke for each cell, takes a tenth of the bytes of a shape for each cell.
    strokes = defaultdict(list)
    for y, row in enumerate(rows):
        for x, value in enumerate(row):
            if shade := round(_SHADES * value / peak) if math.isfinite(value) else _SHADES:
                strokes[shade].append(f"M{x} {y}h1")
    cell = _MAP_SIDE / max(len(rows), len(rows[0]))
    picture = tag(
        "svg",
        (tag("path", d="".join(cells), opacity=f"{shade / _SHADES:g}") for shade, cells in strokes.items()),
        viewBox=f"0 -0.5 {len(rows[0])} {len(rows)}",
        width=max(round(cell * len(rows[0])), 24),
        height=max(round(cell * len(rows)), 24),
        preserveAspectRatio="none",
        role="img",
        aria_label=f"Difference in {comparison.name}",
    )
    scale = tag("div", tag("span", "0"), tag("i"), tag("span", figure(peak)), class_="scale")
    return tag("figure", tag("figcaption", tag("code", breakable(comparison.name))), picture, scale, class_="map")
