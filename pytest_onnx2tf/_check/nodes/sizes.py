"""Odd and long sizes, for a model and a file that both leave some open."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

import pytest_onnx2tf._check.nodes.position_tables as position_tables
from pytest_onnx2tf._check.nodes.cuts import Cut
from pytest_onnx2tf._check.nodes.flow import Region
from pytest_onnx2tf._check.nodes.judging import PieceFinding
from pytest_onnx2tf._check.nodes.pieces import Piece
from pytest_onnx2tf._check.nodes.subject import Subject, is_mask
from pytest_onnx2tf._check.nodes.values import CannotRun
from pytest_onnx2tf._source.model import Array, Declaration, Sample

Resizing = Callable[[int, int], int]
"""Gives the new size of an open axis from its position and its size in the sample."""
OpenAxes = dict[str, dict[int, str]]
"""For each input, its open axes with their names in the model. One that has none gets a name of its own."""

_SHORT, _LONG = (1, 2, 4, 8, 16, 32), 301
_MOST_WATCHED = 16
_WIDTH = 3
_MOST_ELEMENTS = _MOST_INPUT_ELEMENTS = 1 << 22
_DRIFT, _DRIFT_IF_NARROW = 5e-4, 0.15


def differing_samples(
    subject: Subject, findings: Mapping[Piece, PieceFinding], others: Sequence[Sample]
) -> Iterator[Sample]:
    """Samples of other sizes on which a whole run drifts apart. Whether that is a fault, only its pieces can tell."""
    axes, pieces = open_axes(subject), list(findings)
    if not any(axes.values()) or not pieces:
        return
    rng = np.random.default_rng(subject.seed)

    def samples(resizings: Sequence[Resizing]) -> list[Sample]:
        candidates = (resized(subject.sample, axes, resizing, rng) for resizing in resizings)
        return list({tuple(map(np.shape, each.values())): each for each in candidates if each is not None}.values())

    whole = _WholeRun(subject, _spaced(pieces))
    yield from whole.first_differing([*samples([_odd_and_wider, _odd, _odd_but_first, _odd_first]), *others])
    if "If" in subject.model.graph.op_types:  # A decoder has a branch for a single step.
        yield from whole.first_differing(samples([_one_but_first]))
        yield from whole.first_differing(samples([_one]))
    yield from whole.first_differing(samples([_short(size) for size in _SHORT]), filled=True)
    elements = sum(finding.elements for finding in findings.values())
    for cuts, lengths in _long_runs(subject, findings):
        run = whole if cuts == whole.cuts else _WholeRun(subject, cuts)
        # Time comes first or second. Where both axes are open, only a small model can afford to try both.
        for first in (False, True):
            long = samples([_long(length, first=first) for length in lengths])
            if not first or _growth(subject.sample, long) * elements <= _MOST_ELEMENTS:
                yield from run.first_differing(long)


def with_unread_rows(subject: Subject, findings: Mapping[Piece, PieceFinding]) -> list[Piece]:
    """The pieces whose position table is too long, or too deep in the model, for any run to reach its end."""
    longest = position_tables.longest_input(subject)
    if not longest or not findings or not any(open_axes(subject).values()):
        return []
    to_the_end = (cut for cuts, lengths in _long_runs(subject, findings) if lengths[0] == longest for cut in cuts)
    read = position_tables.tables_behind(subject, to_the_end)
    return [piece for piece in findings if position_tables.tables_read_by(subject, piece) - read]


def _long_runs(subject: Subject, findings: Mapping[Piece, PieceFinding]) -> list[tuple[list[Cut], list[int]]]:
    """How far each goes, and the lengths to try until the model takes one: some tables start at row 1 or 2."""
    axes, pieces, rows = open_axes(subject), list(findings), position_tables.longest_input(subject)
    length = min(rows, position_tables.LONGEST_ATTENDED) or _LONG
    shortest = min(max(subject.sample[name].shape[axis] for axis in axes[name]) for name in axes if axes[name])
    elements = sum(finding.elements for finding in findings.values()) * length / max(shortest, 1)
    images = any(subject.sample[name].ndim > 3 for name in axes if axes[name])
    work = position_tables.work(subject, range(len(subject.model.flow.steps)), length)
    costly = images or elements > _MOST_ELEMENTS or work > position_tables.MOST_WORK
    runs = [(position_tables.first_readers(subject, pieces, length) if costly else _spaced(pieces), length)]
    if rows > length:
        runs.append((position_tables.first_readers(subject, pieces, rows), rows))
    return [(cuts, [most, most - 1, most - 2] if rows else [most]) for cuts, most in runs if cuts]


def scaled_samples(subject: Subject) -> list[Sample]:
    """Half and twice the size, since a branch may take only inputs of a size of its own."""
    axes, rng = open_axes(subject), np.random.default_rng(subject.seed)
    candidates = (resized(subject.sample, axes, resizing, rng) for resizing in (_halved, _doubled))
    return [sample for sample in candidates if sample is not None]


def _halved(axis: int, size: int) -> int:
    return size // 2 if axis and size > 2 else size


def _doubled(axis: int, size: int) -> int:
    return size * 2 if axis and size > 1 else size


def _growth(sample: Sample, others: Sequence[Sample]) -> float:
    return max((other[name].size / max(sample[name].size, 1) for other in others for name in sample), default=0)


def _odd(axis: int, size: int) -> int:
    return (size | 1) + 2


def _odd_and_wider(axis: int, size: int) -> int:
    """In a square image, the height would pass for the width."""
    return _odd(axis, size) + 2 * (axis == _WIDTH)


def _one(axis: int, size: int) -> int:
    return 1


def _one_but_first(axis: int, size: int) -> int:
    return 1 if axis else size


def _odd_but_first(axis: int, size: int) -> int:
    return _odd(axis, size) if axis and size > 1 else size


def _odd_first(axis: int, size: int) -> int:
    return _odd(axis, size) if size == 1 or not axis else size


def _short(length: int) -> Resizing:
    """At the smallest size that a model takes, some of its tensors have a single row."""
    return lambda axis, size: min(size, length) if axis else size


def _long(length: int, *, first: bool) -> Resizing:
    """The first axis is the long one where time comes before the batch."""

    def resizing(axis: int, size: int) -> int:
        if first:
            return size if axis else max(size, length)
        return max(size, length) if axis else size

    return resizing


def open_axes(subject: Subject) -> OpenAxes:
    declared = {info.name: Declaration.of(info).dims for info in subject.model.graph.proto.graph.input}
    axes = {}
    for cut in subject.interface.inputs:
        signature, dims = subject.file.graph.tensors[cut.tensor].shapeSignature, declared[cut.value]
        in_file = [] if signature is None else [axis for axis, size in zip(cut.perm, signature) if size == -1]
        names = {axis: None if dims is None else dims[axis] for axis in in_file}
        axes[cut.value] = {
            axis: name if name and name.isidentifier() else f"{cut.value}[{axis}]"
            for axis, name in names.items()
            if not isinstance(name, int)
        }
    return axes


def resized(sample: Sample, axes: OpenAxes, resizing: Resizing, rng: np.random.Generator) -> Sample | None:
    """None if nothing changes, or too much. Axes of one name and one size stay alike."""
    arrays = dict(sample)
    chosen: dict[tuple[str, int], int] = {}
    for name, its_axes in axes.items():
        array = sample[name]
        shape = tuple(
            chosen.setdefault((its_axes[axis], size), resizing(axis, size)) if axis in its_axes else size
            for axis, size in enumerate(array.shape)
        )
        if math.prod(shape) > _MOST_INPUT_ELEMENTS:
            return None
        if shape != array.shape:
            arrays[name] = _like(array, shape, rng)
    return None if all(arrays[name] is sample[name] for name in sample) else arrays


def _like(array: Array, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """The sample's own values are the only ones known to be valid."""
    if not array.size:
        return np.zeros(shape, array.dtype)
    if is_mask(array):
        return np.ones(shape, array.dtype)
    drawn = array.ravel()[rng.integers(array.size, size=shape)]
    if array.dtype.kind == "f":  # The items of a batch must differ, for mixing them up to show.
        drawn *= np.linspace(1, 0.5, shape[0], dtype=array.dtype).reshape(-1, *(1,) * (len(shape) - 1))
    return drawn


def _spaced(pieces: Sequence[Piece]) -> list[Cut]:
    """The outputs, and some values on the way, since an output may hide what went before."""
    read = {cut for piece in pieces for cut in piece.inputs}
    stride = math.ceil(len(pieces) / _MOST_WATCHED)
    return [piece.output for number, piece in enumerate(pieces) if piece.output not in read or number % stride == 0]


class _WholeRun:
    """Both sides from their inputs to some cuts."""

    def __init__(self, subject: Subject, cuts: Sequence[Cut]) -> None:
        self._subject, self.cuts = subject, cuts
        model, file = subject.model, subject.file
        values, tensors = tuple({cut.value: 0 for cut in cuts}), tuple({cut.tensor: 0 for cut in cuts})
        self._region = Region(tuple(sorted(model.flow.behind(values, ())[0])), tuple(subject.sample), values)
        self._in_file = Region(tuple(sorted(file.flow.behind(tensors, ())[0])), tuple(file.graph.inputs), tensors)
        self._model = model.load([self._region], [subject.sample], bounded=False)

    def first_differing(self, samples: Sequence[Sample], *, filled: bool = False) -> Iterator[Sample]:
        """Compare on the first of the samples that the model accepts, and yield it if the sides differ.

        If ``filled``, a sample counts only if it leaves none of the values empty.
        """
        for sample in samples:
            self._subject.watchdog.feed()
            try:
                (expected,) = self._model([sample])
            except CannotRun:
                continue
            if filled and not all(array.size for array in expected.values()):
                continue
            if self._differs(sample, expected):
                yield sample
            return

    def _differs(self, sample: Sample, expected: Sample) -> bool:
        file = self._subject.file
        try:
            tensors = file.evaluate(self._in_file, self._subject.interface.feed(sample, file))
        except CannotRun:
            return True
        limit = _DRIFT_IF_NARROW if any(map(file.graph.is_narrow, file.graph.tensors)) else _DRIFT
        for cut in (cut for cut in self.cuts if cut.value in expected):
            ours = cut.comparable(expected[cut.value], file)
            theirs = cut.from_file(tensors[cut.tensor], ours, file)
            if ours.shape != theirs.shape or _drift(ours, theirs) > limit:
                return True
        return False


def _drift(expected: Array, actual: Array) -> float:
    """The largest error, as a share of the largest value."""
    ordinary = (
        np.abs(expected.astype(np.float32)) < 1e4 if expected.dtype.kind == "f" else np.ones(expected.shape, bool)
    )
    ours, theirs = expected[ordinary].astype(np.float32), actual[ordinary].astype(np.float32)
    error = np.nan_to_num(np.abs(ours - theirs).max(initial=0), nan=np.inf)
    return float(error / max(np.abs(ours).max(initial=0), 1e-20))
