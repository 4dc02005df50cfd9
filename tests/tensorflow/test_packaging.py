"""TensorFlow stays optional and silent."""

import os
import re
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from converting import Graph, normal

WITHOUT_TENSORFLOW = """
import sys
from onnx2tf_converter import ConversionError, backend, convert, from_tensorflow
import pytest_onnx2tf._check.stages

convert("model.onnx")
assert "tensorflow" not in sys.modules
sys.modules["tensorflow"] = None
for call in (backend.prepare, from_tensorflow, lambda model: convert(model, target="saved_model")):
    try:
        call("model.onnx")
    except ConversionError as error:
        assert isinstance(error, ImportError)
        print(error)
"""
WITH_TENSORFLOW = """
import numpy as np
from onnx2tf_converter import backend, from_tensorflow

prepared = backend.prepare("model.onnx")
prepared.run(np.ones((1, 2, 5, 5), np.float32))
prepared.export_graph("saved")
from_tensorflow("saved")
"""


def run(script, folder):
    g = Graph()
    onnx.save(g.model(g.Conv(g.input(normal(1, 2, 5, 5)), normal(3, 2, 3, 3))), folder / "model.onnx")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    command = [sys.executable, "-c", script]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=True)


def test_without_tensorflow_the_error_says_what_to_install(tmp_path):
    assert run(WITHOUT_TENSORFLOW, tmp_path).stdout.count("pip install 'pytest-onnx2tf[tensorflow]'") == 3


def test_tensorflow_logs_nothing(tmp_path):
    pytest.importorskip("tensorflow_models")
    result = run(WITH_TENSORFLOW, tmp_path)
    assert result.stdout + result.stderr == ""


def test_the_docs_list_the_operators_that_can_be_imported():
    pytest.importorskip("tensorflow_models")
    from onnx2tf_converter._from_tensorflow.registry import TRANSLATIONS

    page = (Path(__file__).parents[2] / "docs" / "tensorflow.md").read_text()
    table = [line for line in page.partition("### Operators")[2].partition("\n#")[0].splitlines() if line[:1] == "|"]
    assert sorted(re.findall(r"`(\w+)`", "".join(table))) == sorted(TRANSLATIONS)
