from typing import NamedTuple

import pytest

import gate_project
from pytest_onnx2tf._cli import main


class Done(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working directory, with the models of `gate_project`."""
    monkeypatch.chdir(tmp_path)
    return gate_project.fill(tmp_path)


@pytest.fixture
def command(folder, capsys):
    """Run `pytest-onnx2tf` in this process, on the words of a line and then on any further words."""

    def run(line, *words):
        try:
            code = main([*line.split(), *words])
        except SystemExit as exit:
            code = exit.code
        return Done(code, *capsys.readouterr())

    return run
