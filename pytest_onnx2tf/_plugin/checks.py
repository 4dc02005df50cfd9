"""Run the checks of each test, and attach their results to the test's report."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Generator, Iterable, Sequence
from typing import Any

import pytest

from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._gate.job import Job, JobRunner
from pytest_onnx2tf._gate.store import Store
from pytest_onnx2tf._plugin import markers
from pytest_onnx2tf._plugin.collection import Collection, node_id
from pytest_onnx2tf._record.record import Record
from pytest_onnx2tf._record.results import Result
from pytest_onnx2tf._text import loggable

REPORT_ATTRIBUTE = "onnx2tf_results"
"""Holds a report's results as JSON text, which xdist carries from a worker to the controller unchanged."""

_MARKER_RESULTS: pytest.StashKey[list[Result]] = pytest.StashKey()
_UNREPORTED: pytest.StashKey[list[Result]] = pytest.StashKey()


class CheckFailed(pytest.fail.Exception, AssertionError):  # type: ignore[misc, name-defined]
    """pytest prints this without a traceback, and ``xfail(raises=AssertionError)`` still recognises it."""

    __module__ = "builtins"

    def __init__(self, message: str) -> None:
        pytest.fail.Exception.__init__(self, loggable(message), pytrace=False)


class Checks:
    """The hooks around a test's call, and the work of the fixtures."""

    def __init__(self, store: Store, collection: Collection) -> None:
        self._runner = JobRunner(store)
        self._collection = collection
        self._current: pytest.Item | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._current = item
        if _MARKER_RESULTS in item.stash:  # A plugin is running the test again.
            del item.stash[_MARKER_RESULTS]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> None:
        if failures := _failures(self._marker_results(item)):
            raise CheckFailed(failures)

    # Outermost, so that xfail has had its say on the report.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "setup" and report.passed:
            return report
        results = [*item.stash.get(_UNREPORTED, []), *_unfinished(item, call)]
        item.stash[_UNREPORTED] = []
        if report.skipped and hasattr(report, "wasxfail") and _could_not_check(item, call):
            # An xfail expects a faulty model. A check that came to no verdict has not shown one.
            report.outcome = "failed"
            del report.wasxfail
        if results:
            from pytest_onnx2tf._report.junit import properties

            results = _judged(results, report)
            for result in results:
                item.user_properties += properties(result)
            setattr(report, REPORT_ATTRIBUTE, json.dumps([result.to_dict() for result in results]))
        return report

    def record_for(self, item: pytest.Item) -> Record:
        """Return the record of the marker's check. If it has failed, the test does so before its body runs."""
        results = self._marker_results(item)
        if not results:
            raise CheckFailed("The parity fixture needs a marker, such as @pytest.mark.onnx2tf('model.onnx').")
        if results[0].record is None:
            raise CheckFailed(_failures(results))
        return results[0].record

    def check(self, model: Any, **options: Any) -> Record:
        """Check ``model`` for the test that is running. Raises as ``assert_parity`` does."""
        __tracebackhide__ = True
        item = self._current
        assert item is not None, "fixtures exist only while a test runs"
        earlier = item.stash.setdefault(_UNREPORTED, [])
        if getattr(getattr(item, "obj", None), "is_hypothesis_test", False):
            # Only the last example counts, and after a failure that is the shrunk one.
            marked = item.stash.get(_MARKER_RESULTS, [])
            earlier[:] = [result for result in earlier if any(result is other for other in marked)]
        name = f"{node_id(item)} #{len(earlier) + 1}" if earlier else node_id(item)
        results = self._run(item, name, self._collection.direct_jobs(item, name, model, options))
        records = [result.record for result in results if result.record is not None]
        if len(records) < len(results):
            raise UsageError(_failures(results))
        if failures := _failures(results):
            raise AssertionError(failures)
        return records[0]

    def _marker_results(self, item: pytest.Item) -> list[Result]:
        if item.get_closest_marker(markers.MARKER) is None:
            return []
        if _MARKER_RESULTS not in item.stash:
            jobs = self._collection.marker_jobs(item)
            item.stash[_MARKER_RESULTS] = self._run(item, node_id(item), jobs, "@pytest.mark.onnx2tf: ")
        return item.stash[_MARKER_RESULTS]

    def _run(self, item: pytest.Item, name: str, jobs: Iterable[Job], source: str = "") -> list[Result]:
        results: list[Result] = []
        try:
            results += map(self._runner.run, jobs)
        except UsageError as error:
            results.append(Result(name, None, error=f"{source}{error}"))
        item.stash.setdefault(_UNREPORTED, []).extend(results)
        return results


def _failures(results: Sequence[Result]) -> str:
    return "\n".join(result.explanation for result in results if not result.passed)


def _unfinished(item: pytest.Item, call: pytest.CallInfo[None]) -> list[Result]:
    """Return an error if something outside the marker's check, such as a fixture or a timeout, has stopped it."""
    if call.excinfo is None or call.when == "teardown" or _MARKER_RESULTS in item.stash:
        return []
    is_deliberate = call.excinfo.errisinstance((pytest.skip.Exception, pytest.xfail.Exception))
    if is_deliberate or not any(mark.args for mark in item.iter_markers(markers.MARKER)):
        return []
    return [Result(node_id(item), None, error=f"The check did not run: {call.excinfo.exconly()}")]


def _could_not_check(item: pytest.Item, call: pytest.CallInfo[None]) -> bool:
    if call.excinfo is None:
        return False
    if _unfinished(item, call) or any(result.record is None for result in item.stash.get(_MARKER_RESULTS, [])):
        return True
    if any(mark.kwargs.get("raises") is UsageError for mark in item.iter_markers("xfail")):
        return False
    # Hypothesis raises a group for several distinct failures.
    error = call.excinfo.value
    return bool(error.subgroup(UsageError)) if isinstance(error, BaseExceptionGroup) else isinstance(error, UsageError)


def _judged(results: list[Result], report: pytest.TestReport) -> list[Result]:
    """Square the results with the test's own outcome, so that a report never contradicts pytest."""
    if not report.failed:
        return [dataclasses.replace(result, expected=not result.passed) for result in results]
    if all(result.passed for result in results):
        reason = getattr(getattr(report.longrepr, "reprcrash", None), "message", None) or report.longreprtext
        return [*results[:-1], dataclasses.replace(results[-1], error=f"The test failed: {reason}")]
    return results
