"""Find the files that users name, and name them back briefly."""

from __future__ import annotations

import glob
import os
from collections.abc import Sequence
from pathlib import Path

from pytest_onnx2tf._errors import UsageError


def absolute(path: str | os.PathLike[str], base: Path) -> Path:
    """Join and normalise, leaving symbolic links alone: a model in a cache is known by the name of its link."""
    return Path(os.path.normpath(base / os.path.expanduser(path)))


def locate(path: str, bases: Sequence[Path]) -> Path:
    """Return ``path`` under the first of ``bases`` that has it, else that has its folder, else the first."""
    candidates = [absolute(path, base) for base in bases]
    return max(candidates, key=lambda candidate: (os.path.exists(candidate), os.path.exists(candidate.parent)))


def find_models(pattern: str, bases: Sequence[Path]) -> list[Path] | None:
    """Return the files of a glob or a folder, under the first of ``bases`` that has any.

    A plain file name gives None: whether it exists is for the check to say, since a fixture may yet write it.
    """
    if not pattern:
        raise UsageError("The path of a model is empty.")
    path = locate(pattern, bases)
    if os.path.isdir(path) and not is_saved_model(path):
        if found := _matches("**/*.onnx", path):
            return found
        raise UsageError(f"There is no .onnx file in {path}.")
    if os.path.exists(path) or not glob.has_magic(pattern):
        return None
    for base in bases:
        if found := _matches(os.path.expanduser(pattern), base):
            return found
    raise UsageError(f"{pattern!r} matches no file in {' or '.join(map(str, dict.fromkeys(bases)))}.")


def is_saved_model(path: Path) -> bool:
    """Whether ``path`` is the folder of a TensorFlow SavedModel."""
    return os.path.isfile(path / "saved_model.pb")


def is_tensorflow_path(model: object) -> bool:
    """Whether ``model`` is the path of a Keras file or of a SavedModel."""
    return isinstance(model, Path) and (model.suffix in (".keras", ".h5") or is_saved_model(model))


def _matches(pattern: str, base: Path) -> list[Path]:
    paths = {absolute(match, base) for match in glob.glob(pattern, root_dir=base, recursive=True)}
    # A dangling link stays in, so that it fails its check instead of going unnoticed.
    return sorted(path for path in paths if not path.is_dir() or is_saved_model(path))


def relative(path: Path, root: Path) -> str:
    """Return ``path`` with forward slashes, relative to ``root`` if it lies within."""
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()
