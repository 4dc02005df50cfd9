"""Start a run in a process of its own, wait until its converter hangs, and send it a signal."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

_CONVERTER = """
import os, pathlib, time
import onnx2tf_converter

def always(model):
    pathlib.Path(f"hanging-{os.getpid()}").touch()
    time.sleep(600)

def on_gelu(model):
    if any(node.op_type == "Gelu" for node in model.graph.node):
        always(model)
    return onnx2tf_converter.convert(model).tflite
"""
_PATIENCE = 120


def stop_while_hanging(folder, arguments, number):
    """Run `python -m ARGUMENTS`, which may use the converters `slow:always` and `slow:on_gelu`. Return its exit code.

    Every process that the run starts inherits its stdout, but for the check's workers, which are followed by id.
    """
    (folder / "slow.py").write_text(_CONVERTER)
    process = subprocess.Popen(
        [sys.executable, "-m", *arguments],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        _wait_until(lambda: list(folder.glob("hanging-*")) or process.poll() is not None)
        assert process.poll() is None, process.stdout.read().decode()
        process.send_signal(number)
        process.communicate(timeout=_PATIENCE)
    finally:
        process.kill()
    workers = [int(path.name.partition("-")[2]) for path in folder.glob("hanging-*")]
    _wait_until(lambda: not any(map(_is_running, workers)))
    return process.returncode


def _wait_until(condition):
    deadline = time.monotonic() + _PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def _is_running(pid):
    try:
        os.kill(pid, 0)
        return not Path("/proc").exists() or ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False
