"""Run examples until the budget is spent."""

from __future__ import annotations

import contextlib
import itertools
import secrets
import time
from collections.abc import Callable, Collection, Generator, Iterator, Mapping
from concurrent import futures
from dataclasses import dataclass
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
from pytest_onnx2tf._options.declaration import Tag, from_keywords, tagged
from pytest_onnx2tf._options.options import Options
from pytest_onnx2tf.strategies._graphs import OPERATORS, make_space
from pytest_onnx2tf.strategies._recipe import grow

CHECK_KEYWORDS = tagged(Options, Tag.FUZZED)
"""The keywords of a check that make sense for any graph."""

DEFAULT_EXAMPLES = 1000
_DEFAULT_TIMEOUT = 120.0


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


def make_plan(seed: int, keywords: Mapping[str, Any], restrictions: Mapping[str, Any], strict: bool = False) -> Plan:
    """Check everything that the user gave, before any work starts."""
    if from_keywords(Options, keywords).layout.by_name:
        raise UsageError("io_layout cannot name tensors here, since each graph has its own.")
    converter = resolve(keywords.get("converter"))
    layouts = (keywords["io_layout"],) if keywords.get("io_layout") else converter.layouts
    checked = {"timeout": _DEFAULT_TIMEOUT, **keywords, "converter": converter}
    if isinstance(converter, Bundled) and restrictions.get("operators") is None:
        # It takes ONNX Runtime's operators too, which other converters need not.
        restrictions = {**restrictions, "operators": OPERATORS}
    try:
        space = make_space(**restrictions)
        plan = Plan(space, seed, checked, layouts, strict)
        grow(space, plan.draw(0)[0])
    except InvalidArgument as error:
        raise UsageError(str(error)) from None
    return plan


def run_campaign(
    plan: Plan, budget: Budget, folder: Path, workers: int = 1, progress: Callable[[Report], object] | None = None
) -> Report:
    """Findings are saved as they come, and an interrupted campaign still returns its report."""
    report, store, started = Report(plan), Findings(folder), time.monotonic()
    try:
        with contextlib.closing(_results(plan, budget.numbers(started), report.findings, workers)) as results:
            for result in results:
                report.count(result)
                if result.reproducer and result.cause not in report.findings:
                    saved = store.save(result.cause, result.reproducer, plan.seed, result.number)
                    report.findings[result.cause] = Finding(result.cause, result.reproducer.case.operators, saved)
                report.seconds = time.monotonic() - started
                if progress:
                    progress(report)
    except KeyboardInterrupt:
        report.interrupted = True
    return report


def _results(
    plan: Plan, numbers: Iterator[int], seen: Collection[Cause], workers: int
) -> Generator[ExampleResult, None, None]:
    if workers == 1:
        yield from (run_example(plan, number, seen) for number in numbers)
        return
    pending: set[futures.Future[ExampleResult]] = set()
    with process_pool(workers) as submit:
        while True:
            for number in itertools.islice(numbers, workers + 1 - len(pending)):
                pending.add(submit(run_example, plan, number, frozenset(seen)))
            if not pending:
                return
            done, pending = futures.wait(pending, return_when=futures.FIRST_COMPLETED)
            yield from (future.result() for future in done)
