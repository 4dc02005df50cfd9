"""Gather the results of a session, from xdist's workers too, into the summary table and the report files."""

from __future__ import annotations

import json
import os
from typing import Any

import pytest

from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._files import write_file
from pytest_onnx2tf._plugin.checks import REPORT_ATTRIBUTE
from pytest_onnx2tf._plugin.collection import Collection
from pytest_onnx2tf._plugin.configuration import Configuration, report_paths
from pytest_onnx2tf._plugin.ini import PREFIX
from pytest_onnx2tf._plugin.junit_file import holds_checks, junit_path
from pytest_onnx2tf._record.results import Result, Run
from pytest_onnx2tf._report.files import void_reports, write_reports
from pytest_onnx2tf._report.terminal import summary
from pytest_onnx2tf._text import loggable

_STALE = "onnx2tf_stale_baselines"
_ONLY_LISTING = ("collectonly", "help", "version", "markers", "cacheshow")


def void_earlier_reports(config: pytest.Config) -> None:
    """Replace the reports of an earlier run, before anything can end this one."""
    options = vars(config.known_args_namespace)
    if any(options.get(name) for name in _ONLY_LISTING):
        return
    reports, junit = report_paths(config), junit_path(config)
    if junit is not None and (_has_options(config) or holds_checks(junit)):
        reports["junit"] = junit
    void_reports(reports)


def _has_options(config: pytest.Config) -> bool:
    options = vars(config.known_args_namespace)
    return any(value for name, value in options.items() if f"{name}_".startswith(PREFIX))


class Summary:
    """The hooks at the end of each test and of the session."""

    def __init__(self, config: pytest.Config, configuration: Configuration, collection: Collection) -> None:
        self._config = config
        self._reports = configuration.reports
        self._collection = collection
        self._results: dict[str, list[Result]] = {}
        self._stale: set[str] = set()
        self._run = Run(())
        self._footer: list[str] = []
        self._interrupted = False
        self._junit = junit_path(config)
        self._junit_held_checks = self._junit is not None and holds_checks(self._junit)

    def pytest_sessionstart(self) -> None:
        # Again, for a plugin that a conftest.py loads too late for the first chance.
        if not hasattr(self._config, "workerinput"):
            void_earlier_reports(self._config)

    def pytest_keyboard_interrupt(self) -> None:
        self._interrupted = True  # pytest.exit() comes here too, whatever exit code it asks for.

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, REPORT_ATTRIBUTE) and str(report.outcome) != "rerun":
            results = map(Result.from_dict, json.loads(getattr(report, REPORT_ATTRIBUTE)))
            self._results.setdefault(report.nodeid, []).extend(results)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._stale.update(getattr(node, "workeroutput", {}).get(_STALE, ()))

    # After pytest has written its JUnit file.
    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._stale.update(self._collection.stale_baselines())
        if (output := getattr(self._config, "workeroutput", None)) is not None:
            output[_STALE] = sorted(self._stale)
            return
        # Sorted, so that a report does not depend on which worker finished first.
        results = tuple(result for test in sorted(self._results) for result in self._results[test])
        succeeded = session.exitstatus == pytest.ExitCode.OK and not self._interrupted
        self._run = Run(results, succeeded, tuple(sorted(self._stale)))
        if self._config.getoption("collectonly"):
            return
        try:
            self._fail_junit_file()
            write_reports(self._run, self._reports)
            self._footer = [f"{kind} report: {path}" for kind, path in self._reports.items()]
        except UsageError as error:
            self._footer = [f"ERROR: {error}"]
            session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def _fail_junit_file(self) -> None:
        """pytest lists only the tests that ended, so the file of an interrupted run is all green."""
        is_gate = self._results or self._collection.has_checks or self._junit_held_checks or _has_options(self._config)
        if self._junit is not None and os.path.isfile(self._junit) and is_gate and not self._run.succeeded:
            from pytest_onnx2tf._report.junit import with_error

            write_file(self._junit, with_error(self._junit.read_bytes()).encode())

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._config.getoption("collectonly") or not (self._run.results or self._stale or self._footer):
            return
        terminalreporter.section("onnx2tf")
        for line, colour in summary(self._run, complete=self._config.get_verbosity() > 0):
            terminalreporter.line(line, **({colour: True} if colour else {}))
        for line in self._footer:
            terminalreporter.line(loggable(line))
