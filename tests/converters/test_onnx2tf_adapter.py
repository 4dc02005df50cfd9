"""The adapter's side of the conversation, against a stand-in that has onnx2tf's interface and habits."""

import json
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pytest

from onnx2tf_fixtures import prelu
from pytest_onnx2tf._candidate.artifact import ConverterFailed
from pytest_onnx2tf._converters import ConverterSpecError, onnx2tf, resolve

MODEL = prelu().model.SerializeToString()

STAND_IN = """
import json, os, pathlib, subprocess, sys

def convert(input_onnx_file_path, output_folder_path, non_verbose, overwrite_input_shape=None,
            keep_shape_absolutely_input_names=None, habit=None):
    print("chatter on standard output")
    pathlib.Path(input_onnx_file_path).write_text("overwritten")
    if habit == "exit":
        try:
            raise ValueError("no such axis")
        except ValueError:
            sys.exit(1)
    if habit == "die":
        os._exit(9)
    seen = dict(pid=os.getpid(), shapes=overwrite_input_shape, kept=keep_shape_absolutely_input_names,
                files=os.listdir(), path=os.environ["PATH"])
    if habit == "simplify":
        seen["onnxsim"] = [subprocess.check_output(["onnxsim", "0"], stderr=subprocess.PIPE).decode() for _ in "12"]
        try:
            subprocess.check_output(["onnxsim", "3"], stderr=subprocess.PIPE)
        except subprocess.CalledProcessError as error:
            seen["code"] = error.returncode
    folder = pathlib.Path(output_folder_path)
    folder.mkdir()
    (folder / "model_float16.tflite").write_bytes(b"....TFL3{}")
    (folder / "model_float32.tflite").write_bytes(b"....TFL3" + json.dumps(seen).encode())
"""
ONNXSIM = """
import os, sys
IMPORTED_BY = os.getpid()

def main():
    print(IMPORTED_BY, os.getpid())
    sys.exit(int(sys.argv[1]))
"""


def environment(folder):
    venv.create(folder, symlinks=sys.platform != "win32")
    return resolve(f"onnx2tf:{folder}")


@pytest.fixture(scope="module")
def adapter(tmp_path_factory):
    converter = environment(tmp_path_factory.mktemp("environment"))
    ask = [converter.python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))"]
    packages = Path(subprocess.check_output(ask, text=True).strip())
    (packages / "onnx2tf.py").write_text(STAND_IN)
    (packages / "onnxsim.py").write_text(ONNXSIM)
    Path(converter.python).with_name("onnxsim").write_text("from onnxsim import main; main()")
    (packages / "numpy.pth").write_text(str(Path(np.__file__).parents[1]))
    yield converter
    onnx2tf._servers.pop(converter.python).close()


def seen_by(adapter, model=MODEL, **request):
    artifact = adapter.convert(model, **request)
    assert (artifact.kind, artifact.layout.is_given) == ("tflite", False)
    return json.loads(artifact.data[8:])


def test_one_warm_process_converts_copies(adapter, tmp_path):
    model = tmp_path / "mine.onnx"
    model.write_bytes(MODEL)
    first, second = seen_by(adapter, model), seen_by(adapter, model)
    assert first["pid"] == second["pid"]
    assert model.read_bytes() == MODEL


def test_it_has_what_it_would_otherwise_download_or_miss(adapter):
    seen = seen_by(adapter)
    assert "calibration_image_sample_data_20x128x128x3_float32.npy" in seen["files"]
    assert seen["path"].startswith(str(Path(adapter.python).parent))


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the command is started afresh")
def test_onnxsim_is_imported_once_and_still_runs_in_a_process_of_its_own(adapter):
    seen = seen_by(adapter, options={"habit": "simplify"})
    (importer, first), (same_importer, second) = map(str.split, seen["onnxsim"])
    assert importer == same_importer
    assert len({importer, first, second, str(seen["pid"])}) == 4
    assert seen["code"] == 3


def test_layout_and_shapes_become_its_options(adapter):
    seen = seen_by(adapter, io_layout="onnx", input_shapes={"x": (1, 3, 4, 5)})
    assert (seen["kept"], seen["shapes"]) == (["x"], ["x:1,3,4,5"])
    assert seen_by(adapter, io_layout="channels_last")["kept"] is None


def test_an_exit_is_reported_by_its_cause_and_the_process_lives_on(adapter):
    before = seen_by(adapter)["pid"]
    with pytest.raises(ConverterFailed, match="ValueError: no such axis"):
        adapter.convert(MODEL, options={"habit": "exit"})
    assert seen_by(adapter)["pid"] == before


def test_a_dead_process_is_replaced(adapter):
    before = seen_by(adapter)["pid"]
    with pytest.raises(ConverterFailed, match="ended with code 9"):
        adapter.convert(MODEL, options={"habit": "die"})
    assert seen_by(adapter)["pid"] != before


def test_an_unknown_option_is_the_users_error(adapter):
    with pytest.raises(ConverterSpecError, match="no option not_use_onnxsin"):
        adapter.convert(MODEL, options={"not_use_onnxsin": True})


def test_an_interpreter_without_onnx2tf_is_the_users_error(tmp_path):
    with pytest.raises(ConverterSpecError, match="cannot import onnx2tf: ModuleNotFoundError"):
        environment(tmp_path).convert(MODEL)
