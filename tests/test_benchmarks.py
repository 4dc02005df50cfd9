"""The benchmarks' shared tools. The scorer vouches for the converter, so it must be able to fail."""

import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from onnx2tf_converter import convert
from onnx2tf_fixtures import prelu

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


def run(script, *arguments):
    return subprocess.run([sys.executable, BENCHMARKS / script, *arguments], capture_output=True, text=True)


def write_case(folder, case):
    (folder / "test_data_set_0").mkdir(parents=True)
    onnx.save(case.model, folder / "model.onnx")
    (array,) = case.inputs.values()
    onnx.save_tensor(onnx.numpy_helper.from_array(array), folder / "test_data_set_0/input_0.pb")


@pytest.mark.skipif(sys.platform != "linux", reason="the scorer forks")
def test_the_scorer_tells_right_wrong_broken_and_missing_files_apart(tmp_path):
    case, files = prelu((1, 4, 4, 4)), tmp_path / "files"
    for name in ("broken", "missing", "right", "wrong"):
        write_case(tmp_path / name, case)
    convert(case.model, io_layout="channels_last").save(files / "right_float32.tflite")
    convert(prelu((1, 4, 4, 4), seed=1).model).save(files / "wrong.tflite")
    (files / "broken.tflite").write_bytes(b"no model")

    done = run("score.py", tmp_path, "--files", files, "--verbose")
    verdicts = dict(line.split(": ")[:2] for line in done.stdout.splitlines()[:-1])
    assert verdicts == {"broken": "crash", "missing": "refused", "right": "pass", "wrong": "wrong"}
    assert done.returncode == 1
    assert run("score.py", tmp_path, "right", "--channels-last").returncode == 0


def test_an_unknown_model_is_refused_before_anything_is_built(tmp_path):
    done = run("models.py", tmp_path / "models", "magika", "resnet81")
    assert done.returncode == 2
    assert "resnet81" in done.stderr
    assert not (tmp_path / "models").exists()
