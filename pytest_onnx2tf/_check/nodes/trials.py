"""Which kinds of values a piece is tried on, and how many draws of each."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

import pytest_onnx2tf._check.nodes.noise as noise
import pytest_onnx2tf._check.nodes.operators as operators
from pytest_onnx2tf._check.nodes.filters import Patterns
from pytest_onnx2tf._check.nodes.hard_values import (
    Boxes,
    Flags,
    Integers,
    Keys,
    Kind,
    Positions,
    Reals,
    TripCount,
)
from pytest_onnx2tf._check.nodes.pieces import Piece
from pytest_onnx2tf._check.nodes.ranges import ANY
from pytest_onnx2tf._check.nodes.sources import MOST_TABLE_DRAWS, Sources
from pytest_onnx2tf._check.nodes.subject import Subject
from pytest_onnx2tf._check.nodes.traits import Traits
from pytest_onnx2tf._source.graph import live_within, walk
from pytest_onnx2tf._source.model import Array, Sample

_LARGE_ELEMENTS = 1 << 14
_ENOUGH_ROWS = 8
_MIXED_DRAWS, _SEARCHING_DRAWS = 32, 512
_MOST_INDEX_DRAWS = 8

Plan = dict[Kind, int]
"""How many draws of each kind."""


class Trials:
    """The hard values of one piece. ``natural`` holds its inputs and frozen values in a whole run."""

    def __init__(self, piece: Piece, subject: Subject, traits: Traits, natural: Sample, result: Array) -> None:
        self._subject, self._traits, self._natural = subject, traits, natural
        self._nodes = subject.model.nodes(piece.model)
        self.sources = Sources(piece, subject, traits, natural, result)
        self._drawers = self.sources.drawers
        self._reals = [name for name, drawer in self._drawers.items() if isinstance(drawer, Reals)]
        self.plan = self._noise(result) | self.sources.most_levels | self._edges() | self._choices() | self._sweeps()

    def draw(self, kind: Kind, number: int, rng: np.random.Generator) -> Sample:
        if kind is Kind.SAMPLE:
            return self._natural
        return self._natural | {name: self.sources.draw(name, kind, number, rng) for name in self._drawers}

    def with_both_signs(self, feeds: Sequence[Sample]) -> list[Sample] | None:
        """The same values with random signs, if weights are applied to values that have only one."""
        op_types, ranges = self._traits.op_types, self._subject.ranges
        one_sided = [name for name in self._reals if ranges.get(name, ANY).low > -1 or self._traits.integer_kernels]
        if not one_sided or not op_types & operators.WEIGHTED or op_types & operators.POSITIVE_ONLY:
            return None
        rng = np.random.default_rng(self._subject.seed)
        return [feed | {name: _flipped(feed[name], rng) for name in one_sided} for feed in feeds]

    def _noise(self, result: Array) -> Plan:
        """At several magnitudes."""
        traits, light = self._traits, self.sources.light
        rows = max(1, result.size // max((*result.shape, 1)))
        draws = math.ceil(_ENOUGH_ROWS / rows) if traits.narrow else math.ceil(_ENOUGH_ROWS / rows / 2)
        flags = self.sources.of_type(Flags)
        if "If" in traits.op_types or flags:
            draws = max(draws, 4 if sum(flag.natural.size == 1 for flag in flags) > 1 else 2)
        # Rounding errors of weights add up on a sample's smooth values, which leaves no bound to rely on.
        plan = {Kind.PLAIN: draws} if traits.narrow else {Kind.SAMPLE: 1, Kind.PLAIN: draws}
        if not self._reals:
            return plan
        if not (traits.integer_kernels and self._saturates_by_itself()):
            plan[Kind.LOUD] = draws
        if not traits.integer_kernels and not self._rounds_its_input():
            plan[Kind.QUIET] = draws if traits.narrow or "If" in traits.op_types else 1
            if light and not traits.narrow and not traits.op_types & operators.DISPUTED_EPSILON:
                plan[Kind.FAINT] = 1
        is_large = result.size >= _LARGE_ELEMENTS and len(self._reals) == len(self._drawers)
        return _thinned(plan, traits) if is_large else plan

    def _edges(self) -> Plan:
        """Ties and thresholds, and the integers that float32 cannot hold."""
        traits, light, constants = self._traits, self.sources.light, self.sources.hints.edges
        has_integers = bool(self.sources.of_type(Integers) or self.sources.of_type(Keys))
        jumps = traits.op_types & operators.DISCONTINUOUS and "NonMaxSuppression" not in traits.op_types
        plan: Plan = {}
        if jumps or (constants and has_integers):
            # A small input needs several draws to take each of them.
            smallest = max(1, min((self._natural[name].size for name in self._drawers), default=1))
            needed = min(math.ceil(3 * len(constants) / smallest) + 1, _MIXED_DRAWS)
            plan[Kind.EDGES] = max(4 if jumps and light else 2, needed)
        counts = has_integers and not traits.op_types & operators.MULTIPLYING
        exact = light and traits.op_types <= operators.EXACT
        if (counts or exact) and not (traits.narrow or traits.double):
            plan[Kind.LARGE] = 1
        if self.sources.of_type(Boxes):
            plan[Kind.OVERLAPS] = 2
        return plan

    def _choices(self) -> Plan:
        """What takes masks, branches and loops each way."""
        traits, unmatched = self._traits, self.sources.hints.unmatched
        has_masks = any(flag.natural.size > 1 for flag in self.sources.of_type(Flags))
        plan: Plan = {}
        if has_masks and not traits.narrow and not traits.op_types & operators.ATTENDING:
            plan[Kind.UNANIMOUS] = 2
        if self.sources.of_type(TripCount):
            plan[Kind.LONG] = 1
        if unmatched or self._has_inner_conditions():
            plan[Kind.MIXED] = _MIXED_DRAWS
        if unmatched and self.sources.light:
            plan[Kind.PLAIN] = _SEARCHING_DRAWS
        return plan

    def _sweeps(self) -> Plan:
        """Each key, shut filter and row in turn."""
        plan: Plan = {}
        for patterns in self.sources.of_type(Patterns):
            plan[Kind.PATTERNS] = patterns.draws
        for keys in self.sources.of_type(Keys):
            plan[Kind.KEYS] = max(plan.get(Kind.KEYS, 0), math.ceil(keys.keys.size / keys.natural.size))
        for positions in self.sources.of_type(Positions):
            most = MOST_TABLE_DRAWS if positions.in_table else _MOST_INDEX_DRAWS
            plan[Kind.ROWS] = max(plan.get(Kind.ROWS, 0), min(positions.draws_for_all, most))
            if positions.may_be_negative:
                plan[Kind.NEGATIVE] = 2
        return plan

    def _saturates_by_itself(self) -> bool:
        """Then the model's saturation and that of the file's ranges could not be told apart."""
        return self._traits.clamps_each_step or bool(
            self._traits.op_types & operators.REQUANTIZING and len(self._drawers) > 1
        )

    def _rounds_its_input(self) -> bool:
        """Small values would all become zero."""
        return any(node.op_type == "QuantizeLinear" and node.input[0] in self._drawers for node in self._nodes)

    def _has_inner_conditions(self) -> bool:
        """Whether it takes more than one flag at its inputs to reach each branch."""
        if "If" not in self._traits.op_types:
            return False
        conditions = [node.input[0] for node in walk(self._nodes) if node.op_type == "If"]
        live = live_within(self._nodes, self._drawers)
        chosen = [name for name in conditions if name in live]
        return len(chosen) > 1 or not self._drawers.keys() >= set(chosen)


def _thinned(plan: Plan, traits: Traits) -> Plan:
    """In a large tensor, a sample's own values are noise enough, and show a wrong bias as well as small ones do."""
    if traits.narrow or traits.op_types & operators.CONTROL_FLOW:
        return plan
    has_epsilon = not traits.op_types <= operators.LINEAR | operators.ACTIVATIONS
    adds_a_constant = not traits.op_types & operators.WEIGHTED and traits.op_types & {"Add", "Sub", "Clip"}
    needless = {Kind.PLAIN} if has_epsilon or adds_a_constant else {Kind.PLAIN, Kind.QUIET}
    return {kind: draws for kind, draws in plan.items() if kind not in needless}


def _flipped(array: Array, rng: np.random.Generator) -> Array:
    return np.asarray(array * noise.signs(array.shape, rng), array.dtype)
