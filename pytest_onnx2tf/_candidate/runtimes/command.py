"""A runtime that is a program. ``docs/runtimes.md`` gives the protocol, which some built-in runtimes speak too."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

import pytest_onnx2tf._candidate.tflite_file as tflite_file
from pytest_onnx2tf._candidate.runtimes.base import RUNTIME, Runtime, RuntimeFailed, RuntimeUnavailable
from pytest_onnx2tf._candidate.runtimes.outputs import as_outputs
from pytest_onnx2tf._candidate.runtimes.portable import READY, UNAVAILABLE
from pytest_onnx2tf._options.runtime_spec import PLACEHOLDERS
from pytest_onnx2tf._source.model import Array
from pytest_onnx2tf._worker.programs import CommandLine, describe_exit, split_command

_BEYOND_NPY = ("bfloat16", "string")
_EXIT_SECONDS = 3
_NOT_FOUND = 127  # How a shell script ends when a program that it calls is missing.


def command_runtime(template: str) -> Runtime:
    line = CommandLine.locate(split_command(template, RUNTIME), PLACEHOLDERS, RUNTIME)
    return Runtime(f"the command {template!r}", functools.partial(CommandRunner, line))


class CommandRunner:
    """A file in a program, which either ends after each sample or stays for the next."""

    def __init__(self, line: CommandLine, data: bytes, environment: Mapping[str, str] | None = None) -> None:
        facts = tflite_file.facts(data)
        for port in (*facts.inputs, *facts.outputs):
            if port.dtype in _BEYOND_NPY:
                raise RuntimeUnavailable(f"{port.name!r} is {port.dtype}, which a .npy file cannot carry")
        self._ports = facts.outputs
        self._has_state = tflite_file.has_state(data)
        self._program = _Program(line, environment)
        weakref.finalize(self, self._program.close)
        self._program.model.write_bytes(data)

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        if self._has_state and self._program.has_ended:
            raise RuntimeUnavailable(
                "the file has variables, which are lost when the command ends after each sample. "
                f"Have it print {READY} and wait for the next"
            )
        for position, array in enumerate(arrays):
            np.save(self._program.input / f"{position}.npy", np.asarray(array, order="C"))
        self._program.answer()
        return as_outputs([self._take_output(position) for position in range(len(self._ports))], self._ports)

    def _take_output(self, position: int) -> Array:
        path, name = self._program.output / f"{position}.npy", self._program.line.name
        try:
            array = np.load(path)
        except FileNotFoundError:
            raise RuntimeFailed(f"{name} did not write {{output}}/{path.name}.") from None
        except (EOFError, OSError, ValueError):
            raise RuntimeFailed(f"{name} wrote {{output}}/{path.name}, but not as a whole .npy array.") from None
        path.unlink()  # It must not pass for the next sample's.
        return array


class _Program:
    """The process and its folder. What it prints goes to the worker's log, and it dies with the worker."""

    def __init__(self, line: CommandLine, environment: Mapping[str, str] | None) -> None:
        self.line, self._environment = line, environment
        self._process: subprocess.Popen[bytes] | None = None
        self.has_ended = False
        self._folder = Path(tempfile.mkdtemp(prefix="pytest-onnx2tf-"))
        self.model = self._folder / "model.tflite"
        self.input, self.output = self._folder / "input", self._folder / "output"
        self.input.mkdir()
        self.output.mkdir()

    def answer(self) -> None:
        """Have the program answer the inputs that are in place."""
        if self._process is None:
            paths = dict(zip(PLACEHOLDERS, (self.model, self.input, self.output)))
            self._process = self.line.start(paths, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=self._environment)
        else:
            assert self._process.stdin is not None
            with contextlib.suppress(BrokenPipeError):  # It has ended, and its status will say why.
                os.write(self._process.stdin.fileno(), b"\n")
        assert self._process.stdout is not None
        for printed in self._process.stdout:
            if printed.rstrip().endswith(READY.encode()):
                return
            os.write(2, printed)
        status = self._process.wait()
        self._stop()
        self.has_ended = True
        if status in (UNAVAILABLE, _NOT_FOUND):
            raise RuntimeUnavailable
        if status:
            raise RuntimeFailed(f"{self.line.name} {describe_exit(status)}.")

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process is None:
            return
        with process:
            try:
                process.communicate(timeout=_EXIT_SECONDS)  # The end of its input tells it to end.
            except subprocess.TimeoutExpired:
                process.kill()

    def close(self) -> None:
        self._stop()
        shutil.rmtree(self._folder, ignore_errors=True)
