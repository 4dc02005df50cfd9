"""Find a user's program in the user's process, and start it in the worker. No shell ever sees its words."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_onnx2tf._worker.role import Role

_PLACEHOLDER = re.compile(r"\{\w+\}")
_SHELL_OPERATORS = frozenset({"|", "||", "&&", ";", "<", ">", ">>", "2>&1"})


def split_command(template: str, role: Role) -> list[str]:
    """Split a command into words as a shell would. This happens once, before any path goes into it."""
    lexer = shlex.shlex(template, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if os.name == "nt":
        lexer.escape = ""
    try:
        words = list(lexer)
    except ValueError as error:
        raise role.error(f"Cannot split the {role.noun} command {template!r}: {error}.") from None
    if operators := _SHELL_OPERATORS.intersection(words):
        raise role.error(
            f"The {role.noun} command runs without a shell, so {min(operators)!r} would be a plain argument. "
            "Put the steps in a script."
        )
    return words


@dataclass(frozen=True)
class CommandLine:
    """A program and its arguments, with placeholders such as ``{input}`` for paths that are known later."""

    words: tuple[str, ...]
    program: str
    folder: str
    """Where it runs: relative paths in the words mean what they meant when the user gave them."""
    role: Role

    @classmethod
    def locate(cls, words: Sequence[str], placeholders: Sequence[str], role: Role) -> CommandLine:
        for placeholder in placeholders:
            if not any(placeholder in word for word in words):
                raise role.error(f"The {role.noun} command {shlex.join(words)!r} lacks {placeholder}.")
        program = shutil.which(os.path.expanduser(words[0]))
        if program is None:
            raise role.error(f"The {role.noun} command's program {words[0]!r} was not found, or cannot be run.")
        return cls(tuple(words), os.path.abspath(program), os.getcwd(), role)

    @property
    def name(self) -> str:
        """The program, as the user wrote it."""
        return self.words[0]

    def start(self, paths: Mapping[str, Path], **popen_options: Any) -> subprocess.Popen[bytes]:
        """Start the program with ``paths`` in the place of their placeholders. Other braces stay as they are."""

        def fill(found: re.Match[str]) -> str:
            return str(paths.get(found[0], found[0]))

        arguments = [_PLACEHOLDER.sub(fill, word) for word in self.words[1:]]
        try:
            return subprocess.Popen([self.program, *arguments], cwd=self.folder, **popen_options)
        except OSError as error:
            raise self.role.error(f"Cannot start {self.program}: {error.strerror}.") from None


def describe_exit(status: int) -> str:
    """Say how a process ended, to follow its name."""
    if status >= 0:
        return f"exited with status {status}"
    names = {number.value: number.name for number in signal.Signals}
    return f"crashed with {names.get(-status, f'signal {-status}')}"


def find_python(place: str) -> str | None:
    """The interpreter that ``place`` names: a program, or the folder of a virtual environment."""
    given = os.path.expanduser(place)
    candidates = [given, os.path.join(given, "bin", "python"), os.path.join(given, "Scripts", "python.exe")]
    found = next(filter(None, map(shutil.which, candidates)), None)
    return found and os.path.abspath(found)  # Following the link would lead out of a virtual environment.


def foreign_python_environment() -> dict[str, str]:
    """This process's variables, without those that would lead another interpreter to our packages."""
    return {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")}
