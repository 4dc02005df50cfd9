"""One example of a campaign: draw it, check it, and shrink it if it fails."""

from __future__ import annotations

import random
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pytest_onnx2tf._fuzz.cause import REFUSED, Cause
from pytest_onnx2tf._fuzz.script import standalone_files
from pytest_onnx2tf._fuzz.shrinking import Shrinker
from pytest_onnx2tf._fuzz.sources import Pair, Source
from pytest_onnx2tf._fuzz.steering import pairs_of
from pytest_onnx2tf._fuzz.trial import Trial
from pytest_onnx2tf._fuzz.variations import draw_options
from pytest_onnx2tf._record.record import Record


@dataclass(frozen=True)
class Plan:
    """What a campaign tests."""

    source: Source
    seed: int
    keywords: Mapping[str, Any]
    """For `check_parity`."""
    layouts: tuple[Any, ...]
    """The values of `io_layout` to draw from."""
    strict: bool = False
    """A refusal is a failure too."""
    varies_options: bool = False

    def is_failure(self, cause: Cause) -> bool:
        return cause.kind not in ("pass", "inconclusive") and (cause.kind != REFUSED or self.strict)


@dataclass(frozen=True)
class Reproducer:
    trial: Trial
    record: Record
    files: Mapping[str, bytes]
    """The script that shows the fault without this package, and what the converter wrote."""


@dataclass(frozen=True)
class ExampleResult:
    number: int
    first_cause: Cause
    """Before shrinking, which may narrow it down."""
    cause: Cause
    operators: frozenset[str]
    pairs: frozenset[Pair]
    options: frozenset[str]
    """What was varied, as the report names it."""
    beyond_options: bool
    """Under the drawn options the graph was refused or could not be judged, so it was checked without them."""
    reproducer: Reproducer | None = None


def run_example(
    plan: Plan, number: int, recipe: Any, seen: Collection[Cause], known: Collection[Cause]
) -> ExampleResult:
    """`seen` holds the causes that have a reproducer already. Those that are `known` are the same in every run."""
    rng, drawn = random.Random(f"{plan.seed}/{number}/options"), plan.source.draw(recipe)
    keywords = {**plan.keywords, "io_layout": rng.choice(plan.layouts)}
    options = draw_options(keywords["converter"], rng) if plan.varies_options else {}
    trial, record = _first_check(Trial(drawn.case(), keywords, drawn.second_sample(), options))
    cause = first_cause = trial.cause(record)
    reproducer = None
    if plan.is_failure(cause) and cause not in seen:
        shrinker = Shrinker(drawn, trial, record)
        shrinker.cut_nodes(known)
        cause = shrinker.cause()
        if cause not in seen:
            shrinker.drop_extras()
            shrinker.make_smaller(plan.source, recipe)
            reproducer = Reproducer(shrinker.trial, shrinker.record, standalone_files(shrinker.trial, shrinker.record))
    operators, pairs = frozenset(trial.case.operators), pairs_of(trial.case.model.graph.node)
    varied = {name if isinstance(value, list) else f"{name}={value}" for name, value in trial.options.items()}
    varied |= {f"io_layout={keywords['io_layout']}"} | ({"second size"} if trial.second_sample else set())
    beyond_options = bool(options) and not trial.options
    return ExampleResult(number, first_cause, cause, operators, pairs, frozenset(varied), beyond_options, reproducer)


def _first_check(trial: Trial) -> tuple[Trial, Record]:
    """Go without the options that the graph cannot meet, and without a second size that it does not take."""
    record = trial.check()
    if record is None:
        return _first_check(replace(trial, options={}))
    kind = trial.cause(record).kind
    if kind == "inconclusive" and trial.second_sample is not None:
        return _first_check(replace(trial, second_sample=None))
    if kind in (REFUSED, "inconclusive") and trial.options:
        return _first_check(replace(trial, options={}))
    return trial, record
