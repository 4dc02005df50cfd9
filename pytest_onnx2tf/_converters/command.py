"""A converter that is a program."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_onnx2tf._candidate.artifact import Artifact, ConverterFailed
from pytest_onnx2tf._converters import files
from pytest_onnx2tf._converters.base import Converter, ConverterSpecError, Request

_PLACEHOLDER = re.compile(r"\{(input|output)\}")
_SHELL_OPERATORS = frozenset({"|", "||", "&&", ";", "<", ">", ">>", "2>&1"})


@dataclass(frozen=True)
class Command(Converter):
    """A template is split into words once, before any path goes into it, and no shell ever sees it."""

    words: tuple[str, ...]
    program: str
    folder: str
    """Where it runs: relative paths in the template mean what they meant when the user gave it."""

    @classmethod
    def from_text(cls, template: str) -> Command:
        lexer = shlex.shlex(template, posix=True)
        lexer.whitespace_split, lexer.commenters = True, ""
        if os.name == "nt":
            lexer.escape = ""
        try:
            words = list(lexer)
        except ValueError as error:
            raise ConverterSpecError(f"Cannot split the converter command {template!r}: {error}.") from None
        if operators := _SHELL_OPERATORS.intersection(words):
            raise ConverterSpecError(
                f"The converter command runs without a shell, so {min(operators)!r} would be a plain argument. "
                "Put the steps in a script."
            )
        return cls.from_words(words)

    @classmethod
    def from_words(cls, words: Sequence[str]) -> Command:
        for placeholder in ("{input}", "{output}"):
            if not any(placeholder in word for word in words):
                raise ConverterSpecError(f"The converter command {shlex.join(words)!r} lacks {placeholder}.")
        program = shutil.which(os.path.expanduser(words[0]))
        if program is None:
            raise ConverterSpecError(f"The converter command's program {words[0]!r} was not found, or cannot be run.")
        return cls(tuple(words), os.path.abspath(program), os.getcwd())

    @property
    def name(self) -> str:
        return " ".join(self.words)

    def _convert(self, request: Request) -> Artifact:
        if request.options:
            raise ConverterSpecError(f"A command takes no options ({', '.join(request.options)}): put them in it.")
        with tempfile.TemporaryDirectory(prefix="pytest-onnx2tf-") as scratch:
            results = Path(scratch, "results")
            results.mkdir()
            output = results / "converted.tflite"
            paths = {"input": str(files.copy_model(request.model, Path(scratch))), "output": str(output)}
            log = self._run([_PLACEHOLDER.sub(lambda found: paths[found[1]], word) for word in self.words[1:]])
            if not any(results.iterdir()):
                raise ConverterFailed(f"{self.words[0]} exited with 0 and wrote nothing at {{output}}.\n{log}".strip())
            # A template may add a suffix of its own, as in {output}.onnx.
            return files.from_path(output if output.exists() else results)

    def _run(self, arguments: list[str]) -> str:
        try:
            done = subprocess.run(
                [self.program, *arguments],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                check=False,
            )
        except OSError as error:
            raise ConverterSpecError(f"Cannot start {self.program}: {error.strerror}.") from None
        log = files.log_tail(done.stdout)
        if done.returncode:
            raise ConverterFailed(f"{self.words[0]} exited with {done.returncode}.\n{log}".strip())
        return log
