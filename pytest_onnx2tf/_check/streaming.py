"""Run both sides on every sample, a batch at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pytest_onnx2tf._check.compared import ComparedSample
from pytest_onnx2tf._check.expectation import Expectation
from pytest_onnx2tf._check.near_ties import NearTies
from pytest_onnx2tf._check.running import Arrangement, FileRunner
from pytest_onnx2tf._check.tally import Tally, Totals
from pytest_onnx2tf._progress import SAMPLE_LISTENER
from pytest_onnx2tf._worker.client import TaskFailed

_SECONDS_BEFORE_BAR = 2


def stream(
    expectation: Expectation, runner: FileRunner, layouts: Arrangement, ties: NearTies, total: Callable[[], int | None]
) -> tuple[list[ComparedSample], Totals]:
    """Return the samples that were kept, and the totals. ``total`` says how many there are, as far as is known."""
    feedback = runner.options.feedback
    tally = Tally(layouts.inputs, runner.criteria.scorers, stepping=bool(feedback))
    for sample in layouts.first:
        tally.add(ties.settle(sample, runner, layouts.inputs))
    last, progress = layouts.first[-1], _Progress(len(layouts.first))
    try:
        for batch in expectation.later_batches(feedback):
            try:
                compared = runner.run(batch, layouts, last)
            except TaskFailed as failure:
                first, final = (example.sample.name or f"sample {example.number}" for example in (batch[0], batch[-1]))
                place = first if len(batch) == 1 else f"a sample from {first} to {final}"
                raise TaskFailed(f"on {place}: {failure}", failure.log, failure.error) from None
            for sample in compared:
                tally.add(ties.settle(sample, runner, layouts.inputs))
            last = compared[-1]
            progress.advance(len(batch), total())
    finally:
        progress.close()
    return tally.finish()


class _Progress:
    """A bar on a terminal. Most checks end with their first batch, and never pay for importing it."""

    def __init__(self, done: int) -> None:
        self._done = done
        self._bar: Any = None

    def advance(self, count: int, total: int | None) -> None:
        if listener := SAMPLE_LISTENER.get():
            self._done += count
            listener(self._done, total)
            return
        if self._bar is None:
            from tqdm import tqdm

            self._bar = tqdm(initial=self._done, unit="sample", leave=False, disable=None, delay=_SECONDS_BEFORE_BAR)
        self._bar.total = total
        self._bar.update(count)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
