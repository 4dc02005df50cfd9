import subprocess
import sys
import threading
from importlib.metadata import version

import onnx
import pytest

import gate_project
import onnx2tf_converter
from pytest_onnx2tf._cli import console

MODEL = gate_project.network().SerializeToString()


def test_version_and_help(command):
    assert command("--version") == (0, f"pytest-onnx2tf {version('pytest-onnx2tf')}\n", "")
    for name in ("", "convert", "check", "fuzz", "optimize", "onnx2tf"):
        done = command(f"{name} --help")
        assert (done.code, done.out.startswith(f"usage: pytest-onnx2tf {name}")) == (0, True)


@pytest.mark.parametrize("line", ["", "covnert net.onnx", "convert net.onnx", "check net.onnx --max-trans 0"])
def test_bad_usage_exits_2(command, line):
    done = command(line)
    assert (done.code, done.out) == (2, "")
    assert done.err.startswith("usage: pytest-onnx2tf")


@pytest.mark.parametrize("line", ["convert {} -o out", "check {}", "optimize {} -o out", "onnx2tf -i {} -o out"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "does not exist"),
        (b"", "is empty"),
        (MODEL[: len(MODEL) // 2], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\x1c\x00\x00\x00TFL3", "TFLite file"),
        ("external", "external data"),
    ],
    ids=["missing", "empty", "truncated", "pointer", "tflite", "external"],
)
def test_an_unreadable_model_exits_2_with_one_line(command, folder, line, content, cause):
    if content == "external":
        onnx.save(gate_project.network(), "bad.onnx", save_as_external_data=True, location="weights")
        (folder / "weights").unlink()
    elif content is not None:
        (folder / "bad.onnx").write_bytes(content)
    done = command(line.format("bad.onnx"))
    assert (done.code, done.out, done.err.count("\n")) == (2, "", 1)
    assert cause in done.err
    assert not (folder / "out").exists()


def test_a_fault_of_our_own_is_called_one(command, monkeypatch):
    monkeypatch.setattr(onnx2tf_converter, "convert", lambda model: {}["key"])
    done = command("convert net.onnx -o out.tflite")
    assert (done.code, done.err.splitlines()[0]) == (1, "internal error: KeyError: 'key'")
    monkeypatch.setenv("PYTEST_ONNX2TF_TRACEBACK", "1")
    with pytest.raises(KeyError):
        command("convert net.onnx -o out.tflite")


def test_slow_work_shows_that_it_goes_on(monkeypatch):
    class Log(list):
        written = threading.Event()

        def write(self, text):
            self.append(text)

        def flush(self):
            self.written.set()

        def isatty(self):
            return False

    monkeypatch.setattr(console, "_LOG_SECONDS", 0.001)
    monkeypatch.setattr(sys, "stderr", log := Log())
    with console.working("converting net.onnx"):
        assert log.written.wait(60)
    assert log[0].startswith("converting net.onnx ... ")


def test_convert_imports_nothing_that_only_a_check_needs(folder):
    arguments = ["-X", "importtime", "-m", "pytest_onnx2tf", "convert", "net.onnx", "-o", "out.tflite"]
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "onnx" in imported
    assert not imported & {"pytest", "hypothesis", "onnxruntime", "tensorflow", "tqdm"}
    assert (folder / "out.tflite").read_bytes() == (folder / "good.tflite").read_bytes()
