"""The pytest plugin's entry point.

pytest loads this in every run, so neither it nor its hooks import more than pytest and the standard library until a
test asks for a check.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from pytest_onnx2tf._gate.parity import CheckFixture
    from pytest_onnx2tf._plugin.checks import Checks
    from pytest_onnx2tf._record.record import Record

_CHECKS: pytest.StashKey[Checks] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    from pytest_onnx2tf._plugin.configuration import add_options

    add_options(parser)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    # The first hook that knows the options. An unknown option or a broken conftest.py ends the run soon after it.
    from pytest_onnx2tf._plugin.summary import void_earlier_reports

    void_earlier_reports(early_config)


def pytest_configure(config: pytest.Config) -> None:
    from pytest_onnx2tf._plugin import deadlines, findings
    from pytest_onnx2tf._plugin.checks import Checks
    from pytest_onnx2tf._plugin.collection import Collection
    from pytest_onnx2tf._plugin.configuration import read_configuration
    from pytest_onnx2tf._plugin.model_files import ModelFiles
    from pytest_onnx2tf._plugin.summary import Summary

    config.addinivalue_line(
        "markers",
        "onnx2tf(*models, **options): check that each ONNX model (a path, a folder or a glob) and its conversion "
        "agree. The options are those of check_parity, with baseline and fuzz_shapes.",
    )
    configuration = read_configuration(config)
    collection = Collection(config, configuration)
    config.stash[_CHECKS] = Checks(configuration.store, collection)
    if configuration.model_paths is not None:
        model_files = ModelFiles(config, configuration.model_paths, configuration.layers)
        config.pluginmanager.register(model_files, "onnx2tf-model-files")
    config.pluginmanager.register(collection, "onnx2tf-collection")
    config.pluginmanager.register(config.stash[_CHECKS], "onnx2tf-checks")
    config.pluginmanager.register(deadlines, "onnx2tf-deadlines")
    config.pluginmanager.register(findings, "onnx2tf-findings")
    config.pluginmanager.register(Summary(config, configuration, collection), "onnx2tf-summary")


@pytest.fixture
def parity(request: pytest.FixtureRequest) -> Record:
    """The record of the check that this test's onnx2tf marker ran, for further assertions."""
    return request.config.stash[_CHECKS].record_for(request.node)


# One for the session, because Hypothesis refuses function-scoped fixtures.
@pytest.fixture(scope="session")
def onnx2tf_check(pytestconfig: pytest.Config) -> CheckFixture:
    """assert_parity with this run's settings applied, and with its record added to the summary and the reports."""
    from pytest_onnx2tf._gate.parity import CheckFixture

    return CheckFixture(pytestconfig.stash[_CHECKS].check)


@pytest.fixture
def _onnx2tf_case(request: pytest.FixtureRequest) -> Any:
    """The parameter through which a marker gives each of its models a test."""
    return getattr(request, "param", None)
