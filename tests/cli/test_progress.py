import io
import sys
import threading

import pytest

import gate_project
from pytest_onnx2tf import check_parity
from pytest_onnx2tf._cli import console
from pytest_onnx2tf._progress import SAMPLE_LISTENER


class Screen(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.isatty = lambda: is_terminal
        self.showed_samples = threading.Event()

    def write(self, text):
        if "samples" in text:
            self.showed_samples.set()
        return super().write(text)


def test_a_check_counts_its_samples_for_a_listener():
    counts = []
    listening = SAMPLE_LISTENER.set(lambda done, total: counts.append((done, total)))
    try:
        check_parity(gate_project.network(), samples=40, shapes={"x": (1, 3, 8, 8)})
    finally:
        SAMPLE_LISTENER.reset(listening)
    assert counts[-1] == (40, 40)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_one_line_shows_the_model_and_its_samples(monkeypatch, is_terminal):
    screen = Screen(is_terminal)
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(console, "_TERMINAL_SECONDS", 0.01)
    monkeypatch.setattr(console, "_LOG_SECONDS", 0.01)
    monkeypatch.setenv("COLUMNS", "100")
    with console.working(f"checking {'deep/' * 30}net.onnx"):
        SAMPLE_LISTENER.get()(250, 1000)
        assert screen.showed_samples.wait(60)
    text = screen.getvalue()
    assert f"net.onnx {'|#####               |' if is_terminal else '...'} 250/1000 samples" in text
    assert ("\n" not in text and max(map(len, text.split("\r"))) < 100) == is_terminal
