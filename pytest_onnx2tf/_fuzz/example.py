"""One example of a campaign: draw it, check it, and shrink it if it fails."""

from __future__ import annotations

import dataclasses
import random
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pytest_onnx2tf
from onnx2tf_fixtures import Case
from pytest_onnx2tf._fuzz.cause import REFUSED, Cause
from pytest_onnx2tf._record.record import Record
from pytest_onnx2tf.strategies._recipe import Grown, Recipe, grow
from pytest_onnx2tf.strategies._space import Space

# A hang takes the whole timeout each time that it is tried.
_MAX_TRIALS, _MAX_TRIALS_OF_A_HANG = 80, 6
_SMALLER_SIDES = (4, 3)


@dataclass(frozen=True)
class Plan:
    """What a campaign tests. An example depends on this and on its number alone, however many workers there are."""

    space: Space
    seed: int
    keywords: Mapping[str, Any]
    """For `check_parity`."""
    layouts: tuple[Any, ...]
    """The values of `io_layout` to draw from."""
    strict: bool = False
    """A refusal is a failure too."""

    def is_failure(self, cause: Cause) -> bool:
        return cause.kind not in ("pass", "inconclusive") and (cause.kind != REFUSED or self.strict)

    def draw(self, number: int) -> tuple[Recipe, dict[str, Any]]:
        rng = random.Random(f"{self.seed}/{number}")
        return Recipe.sample(self.space, rng), {**self.keywords, "io_layout": rng.choice(self.layouts)}


@dataclass(frozen=True)
class Reproducer:
    case: Case
    record: Record
    keywords: Mapping[str, Any]
    """Those of the check, without the converter."""


@dataclass(frozen=True)
class ExampleResult:
    number: int
    cause: Cause
    operators: frozenset[str]
    pairs: frozenset[tuple[str, str]]
    """Each operator with one that reads its result."""
    reproducer: Reproducer | None = None


def run_example(plan: Plan, number: int, seen: Collection[Cause] = ()) -> ExampleResult:
    """`seen` holds the causes that have a reproducer already."""
    recipe, keywords = plan.draw(number)
    grown = grow(plan.space, recipe)

    def check(case: Case) -> Record:
        return pytest_onnx2tf.check_parity(case.model, inputs=case.inputs, find_culprit=False, **keywords)

    case = grown.case()
    record = check(case)
    cause, reproducer = Cause.of(record), None
    if plan.is_failure(cause) and cause not in seen:
        shrinker = _Shrinker(check, grown, record)
        shrinker.cut_nodes()
        if shrinker.cause not in seen:
            shrinker.simplify(plan.space, recipe)
            settings = {name: value for name, value in keywords.items() if name != "converter"}
            reproducer = Reproducer(shrinker.case, shrinker.record, settings)
        cause = shrinker.cause
    producers = {output: node.op_type for node in grown.nodes for output in node.outputs}
    pairs = {(producers[x], node.op_type) for node in grown.nodes for x in node.reads() if x in producers}
    return ExampleResult(number, cause, frozenset(case.operators), frozenset(pairs), reproducer)


class _Shrinker:
    """Takes about ten checks, where Hypothesis takes hundreds: a foreign converter may need seconds for each."""

    def __init__(self, check: Callable[[Case], Record], grown: Grown, record: Record) -> None:
        self._check, self._grown = check, grown
        self._kept = tuple(range(len(grown.nodes)))
        self._tried: set[tuple[Grown, tuple[int, ...]]] = set()
        self._max_trials = _MAX_TRIALS_OF_A_HANG if "timed out" in record.message else _MAX_TRIALS
        self.case, self.record = grown.case(), record

    @property
    def cause(self) -> Cause:
        return Cause.of(self.record).located(self.case.operators)

    def cut_nodes(self) -> None:
        """Go on until no single node can be left out."""
        while any(self._adopt(self._grown, kept) for kept in _subsets(self._kept)):
            pass

    def simplify(self, space: Space, recipe: Recipe) -> None:
        """Fix symbolic sizes and make sizes smaller, as long as the same operators come of it."""
        changes: list[dict[str, Any]] = [{"symbolic": False}] if recipe.symbolic else []
        changes += [{"max_side": side} for side in _SMALLER_SIDES if side < recipe.max_side]
        for change in changes:
            simpler = dataclasses.replace(recipe, **change)
            grown = grow(dataclasses.replace(space, min_nodes=1), simpler)
            operators = tuple(node.op_type for position, node in enumerate(grown.nodes) if position in self._kept)
            if operators == self.case.operators and self._adopt(grown, self._kept):
                recipe = simpler

    def _adopt(self, grown: Grown, kept: tuple[int, ...]) -> bool:
        trial = (grown, kept)
        if trial in self._tried or len(self._tried) >= self._max_trials:
            return False
        self._tried.add(trial)
        case = grown.case(kept)
        record = self._check(case)
        if not self.cause.includes(Cause.of(record)):
            return False
        self._grown, self._kept, self.case, self.record = grown, kept, case, record
        return True


def _subsets(kept: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """`kept` without a half, then without a quarter, and so on down to one node."""
    width = len(kept) // 2
    while width:
        for start in reversed(range(0, len(kept), width)):
            yield kept[:start] + kept[start + width :]
        width //= 2
