import os
import signal
import tempfile
import time
from pathlib import Path

import pytest

from onnx2tf_converter import ConversionError
from pytest_onnx2tf import check_parity
from pytest_onnx2tf._worker.client import TaskFailed, Worker
from pytest_onnx2tf._worker.loaded import Loaded
from tampering import net


@pytest.mark.parametrize(("given", "seen"), [(None, "1"), ("0", "0")])
def test_telemetry_is_off_unless_the_user_has_set_it(monkeypatch, given, seen):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    if given:
        monkeypatch.setenv("ORT_DISABLE_TELEMETRY", given)
    with Worker(60) as worker:
        assert worker.call(os.getenv, "ORT_DISABLE_TELEMETRY") == seen


def test_a_message_holds_only_the_log_of_its_own_call():
    def converter(model):
        os.write(2, b"own words\n")
        raise RuntimeError("no")

    check_parity(net(), converter=converter)
    assert check_parity(net(), converter=converter).message == "RuntimeError: no\n| own words"


def test_the_temporary_files_of_a_killed_worker_are_removed():
    with Worker(60) as worker:
        folder = Path(worker.call(tempfile.mkdtemp))
        assert folder.is_relative_to(worker.call(os.getenv, "TMPDIR"))
        with pytest.raises(TaskFailed, match="timed out"):
            worker.call_within(0.01, time.sleep, 60)
    assert not folder.parent.exists()


def test_a_loaded_function_outlives_its_worker():
    with Worker(60) as worker, Loaded(worker, getattr, "abc", "index") as index:
        assert index.map(["c", "a"]) == [2, 0]
        with pytest.raises(TaskFailed, match="crashed"):
            worker.call(signal.raise_signal, signal.SIGKILL)
        assert index.map(["b"]) == [1]


def test_a_subclass_of_conversion_error_is_a_refusal():
    class Unsupported(ConversionError):
        def __init__(self, what, why):
            super().__init__(f"{what} {why}", hint="")

    def converter(model):
        raise Unsupported("Conv", "is too hard")

    record = check_parity(net(), converter=converter)
    assert (record.refused, record.message) == (True, "Conv is too hard.")
