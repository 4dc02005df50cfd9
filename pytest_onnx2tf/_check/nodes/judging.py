"""Judge one piece, trial by trial. A quick test looks for a difference, and slower ones for its excuse."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from onnx import NodeProto

import pytest_onnx2tf._check.nodes.bounds as bounds
from pytest_onnx2tf._check.nodes.cuts import Cut
from pytest_onnx2tf._check.nodes.dithering import Dithering
from pytest_onnx2tf._check.nodes.file_side import Tensors
from pytest_onnx2tf._check.nodes.filters import Patterns
from pytest_onnx2tf._check.nodes.hard_values import Kind, Positions
from pytest_onnx2tf._check.nodes.operators import REQUANTIZING, WEIGHTED
from pytest_onnx2tf._check.nodes.pieces import Piece
from pytest_onnx2tf._check.nodes.stability import Stability
from pytest_onnx2tf._check.nodes.subject import Subject
from pytest_onnx2tf._check.nodes.traits import Traits
from pytest_onnx2tf._check.nodes.trials import Trials
from pytest_onnx2tf._check.nodes.values import CannotRun
from pytest_onnx2tf._source.model import Array, Sample
from pytest_onnx2tf._source.references import ONNX_REFERENCE

_MARGIN = 4
_SECOND_OPINION_ELEMENTS = 1 << 16


class Status(enum.Enum):
    RIGHT = enum.auto()
    WRONG = enum.auto()
    UNCHECKED = enum.auto()


@dataclass(frozen=True)
class Evidence:
    """Values on which a piece is wrong."""

    kind: Kind
    feed: Sample
    expected: Array
    actual: Array | None
    """None if the file raised ``error``."""
    error: str = ""
    excess: Array | None = None
    """The errors that are beyond the bound."""


@dataclass(frozen=True)
class PieceFinding:
    status: Status
    reason: str = ""
    evidence: Evidence | None = None
    branches: frozenset[tuple[str, bool]] = frozenset()
    """The conditions of its If and Loop nodes, each with a value that it had in some trial."""
    useless_cuts: tuple[Cut, ...] = ()
    """Without these, a larger piece may show what this one could not."""
    cause: str = ""
    operator: int | None = None
    """The file's operator that is wrong, where that is known."""
    elements: int = 0
    """How many values the piece gives on the sample."""


@dataclass
class Outcome:
    """What the sides gave for some draws of one kind. Each list has one entry for each draw."""

    kind: Kind
    feeds: list[Sample] = field(default_factory=list)
    expected: list[Sample] = field(default_factory=list)
    actual: list[Tensors] = field(default_factory=list)
    dithered: list[Tensors] = field(default_factory=list)

    def only(self, draws: Sequence[int]) -> Outcome:
        feeds, expected = [self.feeds[draw] for draw in draws], [self.expected[draw] for draw in draws]
        actual, dithered = [self.actual[draw] for draw in draws], [self.dithered[draw] for draw in draws]
        return Outcome(self.kind, feeds, expected, actual, dithered)


def conditions_of(node: NodeProto) -> list[str]:
    """The values that decide whether the node's subgraph runs."""
    return [name for name in node.input[: {"If": 1, "Loop": 2}.get(node.op_type, 0)] if name]


class Judge:
    """Gathers what the trials of one piece show."""

    def __init__(self, piece: Piece, subject: Subject, known: Sample, frozen: Tensors) -> None:
        self.piece, self._subject = piece, subject
        self.natural = {name: known[name] for name in (*(cut.value for cut in piece.inputs), *piece.model.frozen)}
        self.natural |= {name: known[name] for name in piece.model.inputs}
        self.result = known[piece.output.value]
        self._frozen = frozen
        self.traits = Traits.of(piece, subject, [self.result, *self.natural.values()])
        self.trials = Trials(piece, subject, self.traits, self.natural, self.result)
        nodes = subject.model.nodes(piece.model)
        self._conditions = tuple(dict.fromkeys(name for node in nodes for name in conditions_of(node)))
        self.region = replace(piece.model, outputs=(piece.output.value, *self._conditions))
        self._grid = subject.file.last_grid(piece.file)
        self._branches: set[tuple[str, bool]] = set()
        self._informed = False
        self._doubt = ""
        self.evidence: Evidence | None = None

    def to_file(self, feed: Sample) -> Tensors:
        return self.piece.to_file(feed, self._frozen, self._subject.file)

    def finding(self) -> PieceFinding:
        if self.evidence is not None:
            return PieceFinding(Status.WRONG, f"wrong on {self.evidence.kind.value}", self.evidence)
        if self._doubt:
            return PieceFinding(Status.UNCHECKED, self._doubt)
        if self.trials.sources.leaves_rows_unread:
            return PieceFinding(Status.UNCHECKED, "not every row of its table could be read")
        if unmatched := self.trials.sources.hints.unmatched:
            return PieceFinding(Status.UNCHECKED, f"the file lacks its comparison with {unmatched[0]:g}")
        if not self._informed:
            return PieceFinding(Status.UNCHECKED, "its result was empty, NaN or clamped on all the values tried")
        return PieceFinding(Status.RIGHT, branches=frozenset(self._branches), elements=self.result.size)

    def file_refused(self, kind: Kind, feed: Sample, expected: Sample, error: CannotRun) -> None:
        """The file raised on values that the model takes."""
        if kind is Kind.EDGES and self.trials.sources.clamps_its_indices and "index out of bounds" in str(error):
            self.evidence = Evidence(kind, feed, expected[self.piece.output.value], None, str(error))
        elif kind is not Kind.NEGATIVE:
            self._doubt = f"the file raises an error on {kind.value}"
        # No application reads an embedding table from its end, and few converters provide for it.
        elif not any(source.in_table for source in self.trials.sources.of_type(Positions)):
            self.evidence = Evidence(kind, feed, expected[self.piece.output.value], None, str(error))

    def weigh(self, outcome: Outcome) -> None:
        output, file = self.piece.output, self._subject.file
        expected = [output.comparable(results[output.value], file) for results in outcome.expected]
        for results in outcome.expected:
            self._branches.update(
                (name, bool(results[name].item() > 0)) for name in self._conditions if name in results
            )
        actual = [output.from_file(r[output.tensor], like, file) for r, like in zip(outcome.actual, expected)]
        by_shape: dict[tuple[int, ...], list[int]] = {}
        for draw, (ours, theirs) in enumerate(zip(expected, actual)):
            if ours.shape != theirs.shape and (ours.size or theirs.size):
                self._suspect_shape(outcome.kind, outcome.feeds[draw], ours, theirs)
            elif ours.size:
                by_shape.setdefault(ours.shape, []).append(draw)
        for draws in by_shape.values():
            stacks = (bounds.stacked([arrays[draw] for draw in draws]) for arrays in (expected, actual))
            self._compare(outcome.only(draws), *stacks)

    def _compare(self, outcome: Outcome, expected: Array, actual: Array) -> None:
        if outcome.kind in (Kind.QUIET, Kind.FAINT) and self.traits.op_types & REQUANTIZING and not expected.any():
            return  # The model has rounded all of them to zero, which leaves no scale for the bound.
        self._informed = self._informed or self._says_something(expected)
        found = bounds.errors(expected, actual, self.traits, self._grid)
        if self.traits.narrow:
            self._compare_narrow(outcome, expected, actual, found)
        elif (wrong := bounds.beyond_rounding(found, self.traits)) is not None:
            for draw, feed in enumerate(outcome.feeds):
                if self.evidence is None and wrong[draw].any():
                    excess = np.where(wrong[draw], found.error[draw], 0)
                    self._suspect(outcome.kind, feed, np.asarray(expected[draw]), np.asarray(actual[draw]), excess)

    def _says_something(self, expected: Array) -> bool:
        """Weights behind a clamp that never opened have not been seen."""
        if expected.dtype.kind == "f" and not np.isfinite(expected.max()):
            expected = expected[np.isfinite(expected)]
        if not expected.size or not self.traits.op_types & WEIGHTED:
            return bool(expected.size)
        return bool(expected.min() != expected.max())

    @functools.cached_property
    def _stability(self) -> Stability:
        return Stability(self._subject, self.piece.model)

    @functools.cached_property
    def _dithering(self) -> Dithering:
        return Dithering(self.piece, self._subject, self.traits, self._frozen, self.natural)

    def _suspect_shape(self, kind: Kind, feed: Sample, expected: Array, actual: Array) -> None:
        if not (self.traits.narrow and self._dithering.moves_the_shape(feed, actual)):
            self._suspect(kind, feed, expected, actual, None)

    def _suspect(self, kind: Kind, feed: Sample, expected: Array, actual: Array, excess: Array | None) -> None:
        """``excess`` holds the errors that are beyond the bound, or is None if the shapes differ."""
        try:
            spread = self._stability.spread(feed, expected, None if excess is None else excess / _MARGIN)
        except CannotRun:
            self._doubt = "the sides differ, and the reference cannot tell whether rounding explains it"
            return
        unstable = np.isinf(spread).all() and spread.size if excess is None else (excess <= _MARGIN * spread).all()
        if unstable:
            if kind in (Kind.SAMPLE, Kind.PLAIN) and np.isinf(spread).all():
                self._doubt = "the sides differ on ordinary values, on which its whole result is unstable or undefined"
            return
        if self._second_reference_agrees(feed, actual):
            self._doubt = "the references disagree"
            return
        self.evidence = self.evidence or Evidence(kind, feed, expected, actual, excess=excess)

    def _second_reference_agrees(self, feed: Sample, actual: Array) -> bool:
        model = self._subject.model
        size = actual.size + sum(array.size for array in feed.values())
        if model.reference is ONNX_REFERENCE or size > _SECOND_OPINION_ELEMENTS or not actual.size:
            return False
        # What it gets wrong in other nodes does not bear on these.
        if ONNX_REFERENCE.objection(model.graph.part(model.nodes(self.piece.model))):
            return False
        try:
            (results,) = model.load([self.piece.model], [feed], ONNX_REFERENCE)([feed])
        except CannotRun:
            return False
        second = results.get(self.piece.output.value)
        if second is None or second.shape != actual.shape:
            return False
        return bounds.beyond_rounding(bounds.errors(second[None], actual[None], self.traits, None), self.traits) is None

    def _compare_narrow(self, outcome: Outcome, expected: Array, actual: Array, found: bounds.Errors) -> None:
        kind, dithering = outcome.kind, self._dithering
        dither = np.square(dithering.movement(outcome.dithered, actual))
        if kind is Kind.PATTERNS:
            # On these the rounding errors of the weights may all add up, where those of a dither mostly cancel.
            (patterns,) = self.trials.sources.of_type(Patterns)
            found = replace(found, error=found.error / np.float32(math.sqrt(patterns.terms)))
        if kind is Kind.PLAIN and bounds.drowned(found, dither):
            self._doubt = "its weights are rounded too coarsely to tell right from wrong"
        if not dithering.exceeds(kind, found, dither):
            return
        try:
            error = dithering.confirmed(kind, outcome.feeds, actual, found)
            # Many equal weights round the same way, and on values of one sign their errors add up.
            signed = self.trials.with_both_signs(outcome.feeds) if kind in (Kind.PLAIN, Kind.LOUD) else None
            if error is None or (signed and not dithering.is_wrong_on(kind, signed)):
                return
        except CannotRun:
            self._doubt = f"the file raises an error on {kind.value}"
            return
        if self.traits.integer_kernels and self.traits.clamps_each_step:
            self._doubt = "the file leaves its clamps to the ranges of its steps, which hard values exceed"
            return
        worst = int(np.argmax(np.square(error).reshape(len(error), -1).sum(1)))
        self._suspect(kind, outcome.feeds[worst], np.asarray(expected[worst]), np.asarray(actual[worst]), error[worst])
