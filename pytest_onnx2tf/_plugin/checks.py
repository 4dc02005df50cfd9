"""Run the checks of each test, and attach their results to the test's report."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._gate.job import Job, run_job
from pytest_onnx2tf._options.layers import KeywordLayer, merge
from pytest_onnx2tf._plugin import markers
from pytest_onnx2tf._plugin.collection import Collection, node_id
from pytest_onnx2tf._plugin.configuration import Configuration
from pytest_onnx2tf._record.record import Record
from pytest_onnx2tf._record.results import Result
from pytest_onnx2tf._text import printable

REPORT_ATTRIBUTE = "onnx2tf_results"
"""Holds a report's results as JSON text, which xdist carries from a worker to the controller unchanged."""

_MARKER_RESULT: pytest.StashKey[Result | None] = pytest.StashKey()
_UNREPORTED: pytest.StashKey[list[Result]] = pytest.StashKey()


class CheckFailed(pytest.fail.Exception, AssertionError):  # type: ignore[misc, name-defined]
    """pytest prints this without a traceback, and ``xfail(raises=AssertionError)`` still recognises it."""

    __module__ = "builtins"

    def __init__(self, message: str) -> None:
        pytest.fail.Exception.__init__(self, printable(message), pytrace=False)


class Checks:
    """The hooks around a test's call, and the work of the fixtures."""

    def __init__(self, configuration: Configuration, collection: Collection) -> None:
        self._configuration = configuration
        self._collection = collection
        self._current: pytest.Item | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._current = item
        if _MARKER_RESULT in item.stash:  # A plugin is running the test again.
            del item.stash[_MARKER_RESULT]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> None:
        result = self._marker_result(item)
        if result is not None and not result.passed:
            raise CheckFailed(result.explanation)

    # Outermost, so that xfail has had its say on the report.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        results = item.stash.get(_UNREPORTED, [])
        if results and not (report.when == "setup" and report.passed):
            from pytest_onnx2tf._report.junit import properties

            item.stash[_UNREPORTED] = []
            marked = item.stash.get(_MARKER_RESULT, None)
            misused = call.excinfo is not None and call.excinfo.errisinstance(UsageError)
            if (misused or (marked is not None and marked.record is None)) and hasattr(report, "wasxfail"):
                # An xfail expects a faulty model. A check that never started has not shown one.
                report.outcome = "failed"
                del report.wasxfail
            results = _judged(results, report)
            for result in results:
                item.user_properties += properties(result)
            setattr(report, REPORT_ATTRIBUTE, json.dumps([result.to_dict() for result in results]))
        return report

    def record_for(self, item: pytest.Item) -> Record:
        """Return the record of the marker's check. If it has failed, the test does so before its body runs."""
        result = self._marker_result(item)
        if result is None:
            raise CheckFailed("The parity fixture needs a marker, such as @pytest.mark.onnx2tf('model.onnx').")
        if result.record is None:
            raise CheckFailed(result.error)
        return result.record

    def check(self, model: Any, **options: Any) -> Record:
        """Check ``model`` for the test that is running. Raises as ``assert_parity`` does."""
        __tracebackhide__ = True
        item = self._current
        assert item is not None, "fixtures exist only while a test runs"
        results = item.stash.setdefault(_UNREPORTED, [])
        if getattr(getattr(item, "obj", None), "is_hypothesis_test", False):
            # Only the last example counts, and after a failure that is the shrunk one.
            results[:] = [result for result in results if result is item.stash.get(_MARKER_RESULT, None)]
        name = f"{node_id(item)} #{len(results) + 1}" if results else node_id(item)
        try:
            result = run_job(self._direct_job(item, name, model, options), self._configuration.store)
        except UsageError as error:
            result = Result(name, None, error=str(error))
        results.append(result)
        if result.record is None:
            raise UsageError(result.error)
        if not result.passed:
            raise AssertionError(printable(result.explanation))
        return result.record

    def _direct_job(self, item: pytest.Item, name: str, model: Any, options: dict[str, Any]) -> Job:
        bases = (Path.cwd(), *markers.bases(item))
        model = markers.located(model, bases)
        layers = [*self._configuration.layers, *markers.defaults(item), KeywordLayer(options, bases)]
        keywords = merge(layers, model if isinstance(model, Path) else None)
        if not keywords.get("baseline"):
            return Job(name, model, keywords)
        baseline = self._configuration.store.path(keywords["baseline"])
        self._collection.claim(baseline, item)
        return Job(name, model, keywords, baseline, node_id(item))

    def _marker_result(self, item: pytest.Item) -> Result | None:
        if item.get_closest_marker(markers.MARKER) is None:
            return None
        if _MARKER_RESULT not in item.stash:
            try:
                job = self._collection.job_for(item)
                result = None if job is None else run_job(job, self._configuration.store)
            except UsageError as error:
                result = Result(node_id(item), None, error=f"@pytest.mark.onnx2tf: {error}")
            item.stash[_MARKER_RESULT] = result
            if result is not None:
                item.stash.setdefault(_UNREPORTED, []).append(result)
        return item.stash[_MARKER_RESULT]


def _judged(results: list[Result], report: pytest.TestReport) -> list[Result]:
    """Square the results with the test's own outcome, so that a report never contradicts pytest."""
    if not report.failed:
        return [dataclasses.replace(result, expected=not result.passed) for result in results]
    if all(result.passed for result in results):
        reason = getattr(getattr(report.longrepr, "reprcrash", None), "message", None) or report.longreprtext
        return [*results[:-1], dataclasses.replace(results[-1], error=f"The test failed: {reason}")]
    return results
