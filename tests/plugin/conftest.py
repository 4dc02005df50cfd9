import pytest

import gate_project
import pytest_onnx2tf


@pytest.fixture(scope="session")
def _warm():
    """pytester forgets the modules that a run imports, and would start a worker process for each run."""
    pytest_onnx2tf.assert_parity(gate_project.network())


@pytest.fixture
def project(pytester, _warm, monkeypatch):
    """A pytester whose folder holds the models of `gate_project`, and which loads no other plugin."""
    gate_project.fill(pytester.path)
    pytester.makeini("[pytest]")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "pytest_onnx2tf.plugin")
    monkeypatch.setenv("COLUMNS", "200")
    return pytester
