"""A converter that is a program."""

from __future__ import annotations

import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_onnx2tf._candidate.artifact import Artifact, ConverterFailed
from pytest_onnx2tf._converters import files
from pytest_onnx2tf._converters.base import CONVERTER, Converter, ConverterSpecError, Request
from pytest_onnx2tf._worker.programs import CommandLine, split_command


@dataclass(frozen=True)
class Command(Converter):
    line: CommandLine

    @classmethod
    def from_text(cls, template: str) -> Command:
        return cls.from_words(split_command(template, CONVERTER))

    @classmethod
    def from_words(cls, words: Sequence[str]) -> Command:
        return cls(CommandLine.locate(words, ("{input}", "{output}"), CONVERTER))

    @property
    def name(self) -> str:
        return " ".join(self.line.words)

    def _convert(self, request: Request) -> Artifact:
        if request.options:
            raise ConverterSpecError(f"A command takes no options ({', '.join(request.options)}): put them in it.")
        with tempfile.TemporaryDirectory(prefix="pytest-onnx2tf-") as scratch:
            results = Path(scratch, "results")
            results.mkdir()
            output = results / "converted.tflite"
            log = self._run({"{input}": files.copy_model(request.model, Path(scratch)), "{output}": output})
            if not any(results.iterdir()):
                raise ConverterFailed(f"{self.line.name} exited with 0 and wrote nothing at {{output}}.\n{log}".strip())
            # A template may add a suffix of its own, as in {output}.onnx.
            return files.from_path(output if output.exists() else results)

    def _run(self, paths: Mapping[str, Path]) -> str:
        with self.line.start(
            paths, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as process:
            log = files.log_tail(process.communicate()[0])
        if process.returncode:
            raise ConverterFailed(f"{self.line.name} exited with {process.returncode}.\n{log}".strip())
        return log
