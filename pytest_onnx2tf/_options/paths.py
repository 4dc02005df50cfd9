"""Find the files that users name, and name them back briefly."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from pytest_onnx2tf._errors import UsageError

_TOOLING_FOLDERS = ("node_modules", "__pycache__", "__MACOSX")
_FILE_MANAGER_FILES = ("thumbs.db", "desktop.ini")


def absolute(path: str | os.PathLike[str], base: Path) -> Path:
    """Join and normalise, leaving symbolic links alone: a model in a cache is known by the name of its link."""
    return Path(os.path.normpath(base / os.path.expanduser(path)))


def locate(path: str, bases: Sequence[Path]) -> Path:
    """Return ``path`` under the first of ``bases`` that has it, else that has its folder, else the first."""
    candidates = [absolute(path, base) for base in bases]
    return max(candidates, key=lambda candidate: (os.path.exists(candidate), os.path.exists(candidate.parent)))


def walk_folder(folder: Path, suffixes: Collection[str] | None = None) -> list[Path]:
    """Return the files at any depth of ``folder``, sorted, that end in one of the lower-case ``suffixes``, in any case.

    Hidden files, and the folders that ``is_skipped_folder`` names, are left out. A dangling link stays in, so that it
    fails where it is read instead of going unnoticed. So does one with no suffix, which may have led to a folder.
    """
    return list(_walk(folder, suffixes))


def _walk(folder: Path, suffixes: Collection[str] | None) -> Iterator[Path]:
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise UsageError(f"Cannot read the folder {folder}: {error.strerror}.") from None
    for path in paths:
        if os.path.isdir(path):
            if not is_skipped_folder(path):
                yield from _walk(path, suffixes)
        elif path.name.startswith(".") or path.name.lower() in _FILE_MANAGER_FILES:
            continue
        elif suffixes is None or path.suffix.lower() in suffixes or not (path.suffix or os.path.exists(path)):
            yield path


def is_skipped_folder(folder: Path) -> bool:
    """Whether a subfolder is hidden, belongs to a tool, or is a link back to a folder above it."""
    if folder.name.startswith(".") or folder.name in _TOOLING_FOLDERS:
        return True
    if os.path.isfile(folder / "pyvenv.cfg") or os.path.isdir(folder / "conda-meta"):
        return True
    if not os.path.islink(folder):
        return False
    target = folder.resolve()
    return any(parent.resolve().is_relative_to(target) for parent in folder.absolute().parents)


def find_models(pattern: str, bases: Sequence[Path]) -> list[Path] | None:
    """Return the files of a glob or a folder, under the first of ``bases`` that has any.

    A plain file name gives None: whether it exists is for the check to say, since a fixture may yet write it.
    """
    if not pattern:
        raise UsageError("The path of a model is empty.")
    path = locate(pattern, bases)
    if os.path.isdir(path) and not is_saved_model(path):
        if found := walk_folder(path, (".onnx",)):
            return found
        raise UsageError(f"There is no .onnx file in {path}.")
    if os.path.lexists(path) or not glob.has_magic(pattern):
        return None
    for base in bases:
        # A dangling link stays in here too.
        if found := [path for path in expand_glob(pattern, base) if not path.is_dir() or is_saved_model(path)]:
            return found
    raise UsageError(f"{pattern!r} matches no file in {' or '.join(map(str, dict.fromkeys(bases)))}.")


def is_saved_model(path: Path) -> bool:
    """Whether ``path`` is the folder of a TensorFlow SavedModel."""
    return os.path.isfile(path / "saved_model.pb")


def is_tensorflow_path(model: object) -> bool:
    """Whether ``model`` is the path of a Keras file, a SavedModel or a frozen graph."""
    from onnx2tf_converter._for_plugin import tensorflow_format

    return isinstance(model, Path) and tensorflow_format(model) is not None


def expand_glob(pattern: str, base: Path) -> list[Path]:
    """Return what ``pattern`` matches under ``base``, sorted. Its suffix matches in any case.

    Leading folders that exist are taken as they are written, brackets and all, and ``**`` enters the same folders
    as ``walk_folder``.
    """
    *folders, name = absolute(pattern, base).parts
    if suffix := re.search(r"\.[A-Za-z0-9]+$", name):
        name = name[: suffix.start()] + "".join(f"[{letter.lower()}{letter.upper()}]" for letter in suffix[0])
    if name == "**":
        folders, name = [*folders, name], "*"
    found = [Path(folders[0])]
    for part in folders[1:]:
        found = [match for folder in found for match in _matching_folders(folder, part)]
    return sorted({folder / match for folder in found for match in glob.glob(name, root_dir=folder)})


def _matching_folders(folder: Path, pattern: str) -> Iterator[Path]:
    if os.path.isdir(folder / pattern):
        yield folder / pattern
        return
    subfolders = [folder / name for name in glob.glob(pattern, root_dir=folder) if os.path.isdir(folder / name)]
    if pattern != "**":
        yield from subfolders
        return
    yield folder
    for subfolder in subfolders:
        if not is_skipped_folder(subfolder):
            yield from _matching_folders(subfolder, pattern)


def relative(path: Path, root: Path) -> str:
    """Return ``path`` with forward slashes, relative to ``root`` if it lies within."""
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()
