"""Gather the results of a session, from xdist's workers too, into the summary table and the report files."""

from __future__ import annotations

import json
from typing import Any

import pytest

from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._plugin.checks import REPORT_ATTRIBUTE
from pytest_onnx2tf._plugin.collection import Collection
from pytest_onnx2tf._plugin.configuration import Configuration
from pytest_onnx2tf._record.results import Result, Run
from pytest_onnx2tf._report.files import write_reports
from pytest_onnx2tf._report.terminal import summary

_STALE = "onnx2tf_stale_baselines"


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

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, REPORT_ATTRIBUTE) and str(report.outcome) != "rerun":
            results = map(Result.from_dict, json.loads(getattr(report, REPORT_ATTRIBUTE)))
            self._results.setdefault(report.nodeid, []).extend(results)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._stale.update(getattr(node, "workeroutput", {}).get(_STALE, ()))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._stale.update(self._collection.stale_baselines())
        if (output := getattr(self._config, "workeroutput", None)) is not None:
            output[_STALE] = sorted(self._stale)
            return
        # Sorted, so that a report does not depend on which worker finished first.
        results = tuple(result for test in sorted(self._results) for result in self._results[test])
        self._run = Run(results, session.exitstatus == pytest.ExitCode.OK, tuple(sorted(self._stale)))
        if self._config.getoption("collectonly"):
            return
        try:
            write_reports(self._run, self._reports)
            self._footer = [f"{kind} report: {path}" for kind, path in self._reports.items()]
        except UsageError as error:
            self._footer = [f"ERROR: {error}"]
            session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._config.getoption("collectonly") or not (self._run.results or self._stale or self._footer):
            return
        terminalreporter.section("onnx2tf")
        for line, colour in summary(self._run, complete=self._config.get_verbosity() > 0):
            terminalreporter.line(line, **({colour: True} if colour else {}))
        for line in self._footer:
            terminalreporter.line(line)
