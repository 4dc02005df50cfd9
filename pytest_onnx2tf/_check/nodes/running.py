"""Run pieces on both sides. Many go side by side into one model and one file, since loading costs more than running."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence

import numpy as np

from pytest_onnx2tf._check.nodes.excerpt import Form
from pytest_onnx2tf._check.nodes.file_side import FileRun, Tensors
from pytest_onnx2tf._check.nodes.hard_values import Kind
from pytest_onnx2tf._check.nodes.judging import Judge, Outcome, PieceFinding, Status
from pytest_onnx2tf._check.nodes.operators import CONTROL_FLOW
from pytest_onnx2tf._check.nodes.pieces import Piece
from pytest_onnx2tf._check.nodes.subject import Subject
from pytest_onnx2tf._check.nodes.trials import Plan
from pytest_onnx2tf._check.nodes.values import CannotRun, Values
from pytest_onnx2tf._source.model import Sample

_CHUNK_ELEMENTS = 1 << 18
_SHARED_DRAWS = 8
_MOST_SHARING_BYTES = 4 << 20
"""A piece with a larger tensor runs alone, since a trial holds several copies of each."""


def run_pieces(
    subject: Subject, sample: Sample, pieces: Sequence[Piece], kinds: Collection[Kind] = tuple(Kind)
) -> Iterator[tuple[Piece, PieceFinding]]:
    """Try each piece, at the sizes that it has on ``sample``. Raises ``CannotRun`` if a side refuses the sample."""
    in_file = Values(subject.file, subject.interface.feed(sample, subject.file))
    in_file.fetch(index for piece in pieces for index in piece.file.frozen)
    in_model = Values(subject.model, sample)
    rng = np.random.default_rng(subject.seed)
    for batch in in_model.batches(pieces, Piece.values, lambda piece: piece.model.steps):
        groups: dict[Hashable, list[Judge]] = defaultdict(list)
        for piece in batch:
            if finding := _obstacle(subject, piece, in_model.known, in_file.known):
                yield piece, finding
            else:
                judge = Judge(piece, subject, in_model.known, in_file.known)
                groups[_group_key(subject, judge)].append(judge)
        for group in groups.values():
            yield from _findings(subject, group, kinds, rng)


def _obstacle(subject: Subject, piece: Piece, values: Sample, tensors: Tensors) -> PieceFinding | None:
    model, file = subject.model.flow, subject.file.flow
    if piece.output.value in subject.watchdog.fatal:
        return PieceFinding(Status.UNCHECKED, "on hard values it ends its process, or takes too long")
    if any(model.steps[index].erratic for index in piece.model.steps):
        return PieceFinding(Status.UNCHECKED, "it draws random numbers")
    if any(file.steps[index].erratic for index in piece.file.steps):
        return PieceFinding(Status.UNCHECKED, "the file has state here")
    if odd := {name for name in piece.values() if name not in values or values[name].dtype.kind not in "fiub"}:
        cuts = tuple(cut for cut in (piece.output, *piece.inputs) if cut.value in odd)
        return PieceFinding(Status.UNCHECKED, "it reads or writes what is no tensor of numbers", useless_cuts=cuts)
    if any(index not in tensors for index in piece.file.frozen):
        return _cannot_run(piece)
    # Such as a detection that found nothing. Hard values further up may fill it.
    if empty := tuple(cut for cut in piece.inputs if not values[cut.value].size and cut.value not in model.inputs):
        return PieceFinding(Status.UNCHECKED, "it reads an empty tensor", useless_cuts=empty)
    return None


def _cannot_run(piece: Piece) -> PieceFinding:
    return PieceFinding(Status.UNCHECKED, "it cannot be run by itself", useless_cuts=(piece.output, *piece.inputs))


def _group_key(subject: Subject, judge: Judge) -> Hashable:
    plan = judge.trials.plan
    if judge.piece.output.value in subject.watchdog.suspects:
        return judge.piece
    if judge.traits.op_types & CONTROL_FLOW or max(plan.values()) > _SHARED_DRAWS:
        return judge.piece
    if max(array.nbytes for array in (judge.result, *judge.natural.values())) > _MOST_SHARING_BYTES:
        return judge.piece
    return judge.traits.narrow, None if judge.trials.sources.light else tuple(plan.items())


def _findings(
    subject: Subject, group: Sequence[Judge], kinds: Collection[Kind], rng: np.random.Generator
) -> Iterator[tuple[Piece, PieceFinding]]:
    """If the group fails, some piece spoils it for the others, so each half is tried by itself."""
    try:
        with subject.watchdog.over([judge.piece.output.value for judge in group]):
            _Group(subject, group, rng).run(kinds)
    except CannotRun:
        if len(group) == 1:
            yield group[0].piece, _cannot_run(group[0].piece)
            return
        middle = len(group) // 2
        yield from _findings(subject, group[:middle], kinds, rng)
        yield from _findings(subject, group[middle:], kinds, rng)
    else:
        yield from ((judge.piece, judge.finding()) for judge in group)


class _Group:
    def __init__(self, subject: Subject, judges: Sequence[Judge], rng: np.random.Generator) -> None:
        self._judges, self._rng, self._watchdog = judges, rng, subject.watchdog
        self._natural = [judge.to_file(judge.natural) for judge in judges]
        regions = [judge.piece.file for judge in judges]
        self._model = subject.model.load([judge.region for judge in judges], [judge.natural for judge in judges])
        self._file = subject.file.load(regions, self._natural)
        self._dithered: FileRun | None = None
        if judges[0].traits.narrow:
            self._dithered = subject.file.in_form(Form.DITHERED).load(regions, self._natural)

    def run(self, kinds: Collection[Kind]) -> None:
        plan: Plan = {}
        for judge in self._judges:
            plan |= {kind: max(draws, plan.get(kind, 0)) for kind, draws in judge.trials.plan.items() if kind in kinds}
        chunk = max(_SHARED_DRAWS, _CHUNK_ELEMENTS // max(1, self._judges[0].result.size))
        for kind in (kind for kind in Kind if kind in plan):
            for start in range(0, plan[kind], chunk):
                self._try(kind, range(start, min(start + chunk, plan[kind])))

    def _try(self, kind: Kind, numbers: range) -> None:
        outcomes = {
            position: Outcome(kind)
            for position, judge in enumerate(self._judges)
            if kind in judge.trials.plan and judge.evidence is None
        }
        for number in numbers if outcomes else ():
            self._draw(kind, number, outcomes)
        for position, outcome in outcomes.items():
            self._judges[position].weigh(outcome)

    def _draw(self, kind: Kind, number: int, outcomes: dict[int, Outcome]) -> None:
        """The pieces without an outcome only keep their places, on their natural values."""
        self._watchdog.feed()
        judges, alone = self._judges, len(self._judges) == 1
        feeds, tensors = [judge.natural for judge in judges], list(self._natural)
        for position in outcomes if kind is not Kind.SAMPLE else ():
            feeds[position] = judges[position].trials.draw(kind, number, self._rng)
            tensors[position] = judges[position].to_file(feeds[position])
        try:
            expected = self._expected(kind, feeds)
        except CannotRun:
            if alone and kind is not Kind.SAMPLE:  # These values are not valid for the model.
                return
            raise
        try:
            actual = self._file(tensors)
            dithered = self._dithered(tensors) if self._dithered else actual
        except CannotRun as error:
            if alone and kind is not Kind.SAMPLE:
                return judges[0].file_refused(kind, feeds[0], expected[0], error)
            raise
        for position, outcome in outcomes.items():
            outcome.feeds.append(feeds[position])
            outcome.expected.append(expected[position])
            outcome.actual.append(actual[position])
            outcome.dithered.append(dithered[position])

    def _expected(self, kind: Kind, feeds: Sequence[Sample]) -> list[Sample]:
        if kind is Kind.SAMPLE and all(len(judge.region.outputs) == 1 for judge in self._judges):
            return [{judge.piece.output.value: judge.result} for judge in self._judges]
        return self._model(feeds)
