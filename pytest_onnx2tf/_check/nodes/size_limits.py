"""Constants that only a long input reaches: the end of a slice, the width of a window, the last position.

Each is looked for in both the model and the file. The input is grown until it is passed, and the first piece that
depends on it is run at that size.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic

import numpy as np

from pytest_onnx2tf._check.nodes.flow import Flow, V
from pytest_onnx2tf._check.nodes.judging import PieceFinding
from pytest_onnx2tf._check.nodes.operators import CLAMPING, COMPARING, ROLES_IN_FILE
from pytest_onnx2tf._check.nodes.pieces import Piece
from pytest_onnx2tf._check.nodes.position_tables import attends, work
from pytest_onnx2tf._check.nodes.sizes import OpenAxes, open_axes, resized
from pytest_onnx2tf._check.nodes.subject import Subject
from pytest_onnx2tf._check.nodes.tflite_graph import indices
from pytest_onnx2tf._check.nodes.values import CannotRun, Values
from pytest_onnx2tf._source.graph import attribute
from pytest_onnx2tf._source.model import Array, Sample

# Odd sizes pass anything smaller, and anything larger stands for "no limit".
_LEAST, _MOST = 8, 1 << 16
_MOST_LIMITS, _MOST_ALIKE = 8, 2
_BEYOND = 1.25
_MOST_ELEMENTS, _MOST_WORK = 1 << 24, 1 << 33


@dataclass(frozen=True)
class SizeLimit(Generic[V]):
    """``step`` holds ``value`` to ``constant``: its size along ``axis``, or else the sizes that it holds."""

    step: int
    value: V
    axis: int | None
    constant: float

    def reached_in(self, array: Array) -> float:
        if self.axis is not None:
            return array.shape[self.axis] if -array.ndim <= self.axis < array.ndim else 0
        return float(np.abs(array).max(initial=0))


AnyLimit = SizeLimit[str] | SizeLimit[int]


@dataclass(frozen=True)
class LongTrial:
    piece: Piece
    constant: float
    sample: Sample | None
    """One that meets or passes the constant. None if it would be too large."""


def long_trials(subject: Subject, findings: Mapping[Piece, PieceFinding]) -> Iterator[LongTrial]:
    """For each constant that sizes are held to: one that meets it exactly, and one beyond it if the sample is not."""
    axes = open_axes(subject)
    if not any(axes.values()):
        return
    limits = _first_few([*_in_model(subject), *_in_file(subject)])
    tried = set()
    for limit, array in _measured(subject, subject.sample, limits).items():
        piece = _first_reader(subject, list(findings), limit) if limit.reached_in(array) > 0 else None
        if piece is not None and (key := (piece, limit.constant, limit.reached_in(array))) not in tried:
            tried.add(key)
            yield from _Growth(subject, findings, limit, array, piece).trials(axes)


@dataclass(frozen=True)
class _Growth:
    subject: Subject
    findings: Mapping[Piece, PieceFinding]
    limit: AnyLimit
    natural: Array
    piece: Piece

    def trials(self, axes: OpenAxes) -> Iterator[LongTrial]:
        """Along the first of the open axes, or sets of them, that brings the constant nearer."""
        positions = sorted({axis for some in axes.values() for axis in some}, reverse=True)
        sets = [{position} for position in positions] + [set(positions) - {0}] * (len(positions) > 1)
        for growing in sets:
            doubled = self._measure(self._grown(axes, growing, 2))
            before = self.limit.reached_in(self.natural)
            if doubled is not None and (gain := self.limit.reached_in(doubled) - before) > 0:
                exact, needed = (1 + (self.limit.constant + more - before) / gain for more in (0, 2))
                if before <= self.limit.constant:
                    # A whole multiple keeps sizes divisible. The model's own tables may end before it.
                    yield from self._trial(axes, growing, (math.ceil(_BEYOND * needed), needed), doubled)
                if self.limit.axis is None and 0 < exact != 1:
                    yield from (each for each in self._trial(axes, growing, [exact], doubled) if each.sample)
                return

    def _trial(
        self, axes: OpenAxes, growing: set[int], factors: Sequence[float], doubled: Array
    ) -> Iterator[LongTrial]:
        affordable = [factor for factor in factors if self._affords(axes, growing, factor, doubled)]
        for sample in (self._grown(axes, growing, factor) for factor in affordable):
            if sample is not None and self._model_takes(sample):
                yield LongTrial(self.piece, self.limit.constant, sample)
                return
        if not affordable:
            yield LongTrial(self.piece, self.limit.constant, None)

    def _affords(self, axes: OpenAxes, growing: set[int], factor: float, doubled: Array) -> bool:
        flow, sample = self.subject.model.flow, self.subject.sample
        steps = flow.behind([self.piece.output.value], ())[0]
        power = max(
            math.log2(doubled.size / self.natural.size), len(growing) * (2 if attends(self.subject, steps) else 1)
        )
        behind = (found for piece, found in self.findings.items() if flow.producer[piece.output.value] in steps)
        elements = max([self.natural.size, *(found.elements for found in behind)]) * factor**power
        length = max(math.prod(sample[name].shape[axis] for axis in axes[name]) for name in axes)
        return elements <= _MOST_ELEMENTS and work(self.subject, steps, length) * factor ** len(growing) <= _MOST_WORK

    def _grown(self, axes: OpenAxes, growing: set[int], factor: float) -> Sample | None:
        def resizing(axis: int, size: int) -> int:
            return math.ceil(round(size * factor, 6)) if axis in growing else size

        return resized(self.subject.sample, axes, resizing, np.random.default_rng(self.subject.seed))

    def _measure(self, sample: Sample | None) -> Array | None:
        return None if sample is None else _measured(self.subject, sample, [self.limit]).get(self.limit)

    def _model_takes(self, sample: Sample) -> bool:
        try:
            Values(self.subject.model, sample).fetch([self.piece.output.value])
        except CannotRun:
            return False
        return True


def _measured(subject: Subject, sample: Sample, limits: Sequence[AnyLimit]) -> dict[AnyLimit, Array]:
    """The value that each limit applies to. Nothing if a side refuses the sample."""
    names = [limit.value for limit in limits if isinstance(limit.value, str)]
    tensors = [limit.value for limit in limits if isinstance(limit.value, int)]
    try:
        known: dict[str | int, Array] = dict(Values(subject.model, sample).fetch(names).items())
        known.update(Values(subject.file, subject.interface.feed(sample, subject.file)).fetch(tensors).items())
    except CannotRun:
        return {}
    return {limit: known[limit.value] for limit in limits if limit.value in known}


def _first_few(limits: Sequence[AnyLimit]) -> list[AnyLimit]:
    """The layers of a network repeat their constants. Those that only one side has come first."""
    seen: Counter[tuple[float, bool]] = Counter()
    kept = []
    for limit in limits:
        seen[key := (limit.constant, isinstance(limit.value, str))] += 1
        if seen[key] <= _MOST_ALIKE:
            kept.append(limit)
    return sorted(kept, key=lambda limit: (limit.constant, not isinstance(limit.value, str)) in seen)[:_MOST_LIMITS]


def _first_reader(subject: Subject, pieces: Sequence[Piece], limit: AnyLimit) -> Piece | None:
    if isinstance(limit.value, str):
        steps, values = _following(subject.model.flow, limit.step)
        readers = (p for p in pieces if steps.intersection(p.model.steps) or values.intersection(p.model.frozen))
    else:
        steps, tensors = _following(subject.file.flow, limit.step)
        readers = (p for p in pieces if steps.intersection(p.file.steps) or tensors.intersection(p.file.frozen))
    return next(readers, None)


def _following(flow: Flow[V], first: int) -> tuple[set[int], set[V]]:
    """The step, and what follows from it before any live value does."""
    steps, values = {first}, set(flow.steps[first].writes) - flow.live
    for index in range(first + 1, len(flow.steps)) if values else ():
        if not values.isdisjoint(flow.steps[index].reads):
            steps.add(index)
            values.update(set(flow.steps[index].writes) - flow.live)
    return steps, values


def _bounds(constant: Array | None) -> list[tuple[int, float]]:
    """The entries that could be a size, each with its position."""
    if constant is None or constant.size > _MOST_LIMITS or constant.dtype.kind not in "fiu":
        return []
    sizes = enumerate(map(abs, constant.ravel().tolist()))
    return [(position, size) for position, size in sizes if _LEAST <= size <= _MOST]


def _on_measured(
    flow: Flow[V], step: int, operands: Sequence[V], constant_of: Callable[[V], Array | None]
) -> Iterator[SizeLimit[V]]:
    for value in (value for value in operands if value in flow.measured):
        for other in (other for other in operands if other not in flow.measured):
            yield from (SizeLimit(step, value, None, size) for _, size in _bounds(constant_of(other)))


def _in_model(subject: Subject) -> Iterator[SizeLimit[str]]:
    model, flow = subject.model, subject.model.flow
    for step, node in enumerate(model.graph.nodes):
        if node.op_type in CLAMPING | COMPARING | {"Mod"}:
            yield from _on_measured(flow, step, node.input, model.constant)
        elif node.op_type in ("Slice", "Trilu") and (node.input[0] in flow.live or node.input[0] in flow.measured):
            given = model.constant(node.input[3]) if any(node.input[3:4]) else attribute(node, "axes")
            axes = [-1] if node.op_type == "Trilu" else range(_MOST_LIMITS) if given is None else np.ravel(given)
            ends = [*map(model.constant, node.input[1:3]), np.asarray(attribute(node, "ends", []))]
            for position, size in (bound for end in ends for bound in _bounds(end) if bound[0] < len(axes)):
                yield SizeLimit(step, node.input[0], int(axes[position]), size)


def _in_file(subject: Subject) -> Iterator[SizeLimit[int]]:
    file, flow = subject.file.graph, subject.file.flow

    def constant_of(index: int) -> Array | None:
        return file.small_constant(file.tensors[index])

    for step, operator in enumerate(file.operators):
        kind, operands = file.kind(operator), indices(operator.inputs)
        if ROLES_IN_FILE.get(kind) in ("step", "clamp") or kind == "FLOOR_MOD":
            yield from _on_measured(flow, step, operands, constant_of)
        elif kind in ("SLICE", "STRIDED_SLICE"):
            signature = indices(file.tensors[operands[0]].shapeSignature)
            for axis, size in (bound for index in operands[1:3] for bound in _bounds(constant_of(index))):
                if signature[axis : axis + 1] == [-1]:
                    yield SizeLimit(step, operands[0], axis, size)
