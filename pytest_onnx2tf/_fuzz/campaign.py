"""Run examples until the budget is spent."""

from __future__ import annotations

import contextlib
import itertools
import random
import secrets
import time
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterator, Mapping
from concurrent import futures
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hypothesis.errors import InvalidArgument

from pytest_onnx2tf._converters import resolve
from pytest_onnx2tf._converters.bundled import Bundled
from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._fuzz.cause import Cause
from pytest_onnx2tf._fuzz.example import ExampleResult, Plan, run_example
from pytest_onnx2tf._fuzz.findings import Findings
from pytest_onnx2tf._fuzz.pool import process_pool
from pytest_onnx2tf._fuzz.report import Finding, Report
from pytest_onnx2tf._fuzz.sources import Generated, Source
from pytest_onnx2tf._fuzz.steering import Steering
from pytest_onnx2tf._options.declaration import Tag, from_keywords, tagged
from pytest_onnx2tf._options.options import Options
from pytest_onnx2tf._source.model import ModelLike
from pytest_onnx2tf.strategies._graphs import OPERATORS, make_space
from pytest_onnx2tf.strategies._pieces.strategy import make_pieces

CHECK_KEYWORDS = tagged(Options, Tag.FUZZED)
"""The keywords of a check that make sense for any graph."""

DEFAULT_EXAMPLES = 1000
# Checking each node costs several times as much, and a small graph has few nodes that its outputs hide.
_DEFAULTS = {"timeout": 120.0, "depth": "outputs"}
_LEAVE_OPTIONS_FREE = {"converter", "io_layout", "timeout", "depth"}


@dataclass(frozen=True)
class Budget:
    """A campaign ends at whichever limit comes first. Examples that have begun are finished."""

    examples: int | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        if self.examples is not None and not (isinstance(self.examples, int) and self.examples > 0):
            raise UsageError(f"The number of examples must be an integer of 1 or more, not {self.examples!r}.")
        if self.seconds is not None and not (isinstance(self.seconds, int | float) and self.seconds > 0):
            raise UsageError(f"The time must be a number of seconds above 0, not {self.seconds!r}.")
        if self.examples is None and self.seconds is None:
            object.__setattr__(self, "examples", DEFAULT_EXAMPLES)

    def numbers(self, started: float) -> Iterator[int]:
        for number in itertools.islice(itertools.count(), self.examples):
            if number and self.seconds is not None and time.monotonic() - started >= self.seconds:
                return
            yield number


def fresh_seed() -> int:
    """From the operating system, so that no two runs repeat each other, whatever else has been seeded."""
    return secrets.randbelow(10**9)


def make_plan(
    seed: int,
    keywords: Mapping[str, Any],
    restrictions: Mapping[str, Any],
    strict: bool = False,
    model: ModelLike | None = None,
) -> Plan:
    """Check everything that the user gave, before any work starts. With a `model`, the graphs are pieces of it."""
    if from_keywords(Options, keywords).layout.by_name:
        raise UsageError("io_layout cannot name tensors here, since each graph has its own.")
    given = {name: value for name, value in keywords.items() if value is not None}
    converter = resolve(given.get("converter"))
    layouts = (given["io_layout"],) if given.get("io_layout") else converter.layouts
    if model is None and isinstance(converter, Bundled) and restrictions.get("operators") is None:
        # It takes ONNX Runtime's operators too, which other converters need not.
        restrictions = {**restrictions, "operators": OPERATORS}
    try:
        source: Source = Generated(make_space(**restrictions)) if model is None else make_pieces(model, **restrictions)
        source.draw(source.recipe(random.Random(seed)))
    except InvalidArgument as error:
        raise UsageError(str(error)) from None
    # Options, tolerances, budgets and runtimes that the user gives are meant for the converter as it is set up.
    varies_options = set(given) <= _LEAVE_OPTIONS_FREE
    return Plan(source, seed, {**_DEFAULTS, **given, "converter": converter}, layouts, strict, varies_options)


def run_campaign(
    plan: Plan, budget: Budget, folder: Path, workers: int = 1, progress: Callable[[Report], object] | None = None
) -> Report:
    """Findings are saved as they come, and an interrupted campaign still returns its report."""
    report, store, started = Report(plan), Findings(folder), time.monotonic()
    try:
        with contextlib.closing(_results(plan, budget.numbers(started), report.findings, workers)) as results:
            for result in results:
                report.count(result)
                if (found := result.reproducer) and result.cause not in report.findings:
                    saved = store.save(result.cause, found, plan.seed, result.number)
                    symptom = Cause.of(found.record).symptom
                    report.findings[result.cause] = Finding(result.cause, symptom, found.trial.case.operators, saved)
                report.seconds = time.monotonic() - started
                if progress:
                    progress(report)
    except KeyboardInterrupt:
        report.interrupted = True
    return report


def _results(
    plan: Plan, numbers: Iterator[int], seen: Collection[Cause], workers: int
) -> Generator[ExampleResult, None, None]:
    """In the order of their numbers, so that each fault is saved from the same graph in every run."""
    steering = Steering(plan.source, plan.seed)

    def recorded(result: ExampleResult) -> ExampleResult:
        # A worker may have shrunk a known failure, not yet knowing it. One worker alone would not have.
        if result.first_cause in seen:
            result = replace(result, cause=result.first_cause)
        steering.record(result.number, result.cause)
        return result

    if workers == 1:
        for number in numbers:
            yield recorded(run_example(plan, number, steering.choose(number), seen, steering.causes))
        return
    pending: deque[futures.Future[ExampleResult]] = deque()
    with process_pool(workers) as submit:
        for number in numbers:
            pending.append(submit(run_example, plan, number, steering.choose(number), frozenset(seen), steering.causes))
            # Go on once a worker is about to be free, and steering has the results that it needs.
            while pending:
                running = [future for future in pending if not future.done()]
                if pending[0].done() or number + 1 - len(pending) < steering.results_needed(number + 1):
                    yield recorded(pending.popleft().result())
                elif len(running) > workers:
                    futures.wait(running, return_when=futures.FIRST_COMPLETED)
                else:
                    break
        while pending:
            yield recorded(pending.popleft().result())
