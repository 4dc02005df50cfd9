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


def models_under(folder: Path) -> list[Path]:
    """Return the ``.onnx`` files at any depth. A dangling link with no suffix stays in: it may have led to a folder."""
    from onnx2tf_converter._for_plugin import files_under

    try:
        files = files_under(folder)
    except OSError as error:
        raise UsageError(f"Cannot read the folder {error.filename}: {error.strerror}.") from None
    return [path for path in files if is_onnx_path(path) or not (path.suffix or os.path.exists(path))]


def find_models(pattern: str, bases: Sequence[Path]) -> list[Path] | None:
    """Return the files of a glob or a folder, under the first of ``bases`` that has any.

    A plain file name gives None: whether it exists is for the check to say, since a fixture may yet write it.
    """
    if not pattern:
        raise UsageError("The path of a model is empty.")
    path = locate(pattern, bases)
    if os.path.isdir(path) and not is_saved_model(path):
        if found := models_under(path):
            return found
        raise UsageError(f"There is no .onnx file in {path}.")
    if os.path.lexists(path) or not glob.has_magic(pattern):
        return None
    from onnx2tf_converter._for_plugin import expand_glob

    for base in bases:
        matches = expand_glob(absolute(pattern, base))
        # A dangling link stays in, so that it fails its check instead of going unnoticed.
        if found := [path for path in matches if not path.is_dir() or is_saved_model(path)]:
            return found
    raise UsageError(f"{pattern!r} matches no file in {' or '.join(map(str, dict.fromkeys(bases)))}.")


def is_onnx_path(path: Path) -> bool:
    """Whether ``path`` ends in ``.onnx``, in any case."""
    return path.suffix.lower() == ".onnx"


def is_saved_model(path: Path) -> bool:
    """Whether ``path`` is the folder of a TensorFlow SavedModel."""
    return os.path.isfile(path / "saved_model.pb")


def is_tensorflow_path(model: object) -> bool:
    """Whether ``model`` is the path of a Keras file, a SavedModel or a frozen graph."""
    from onnx2tf_converter._for_plugin import tensorflow_format

    return isinstance(model, Path) and tensorflow_format(model) is not None


def relative(path: Path, root: Path) -> str:
    """Return ``path`` with forward slashes, relative to ``root`` if it lies within."""
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def portable_name(path: Path, folders: Sequence[Path]) -> str:
    """Name a file the same way on every machine: from the first of ``folders`` that holds it, or by its last parts."""
    for folder in folders:
        if path.is_relative_to(folder):
            return path.relative_to(folder).as_posix()
    return "/".join(path.parts[1:][-2:]) if path.is_absolute() else path.as_posix()
