"""The one way to walk a folder and to expand a glob, for models and for samples."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

_TOOLING_FOLDERS = ("node_modules", "__pycache__", "__MACOSX")
_FILE_MANAGER_FILES = ("thumbs.db", "desktop.ini")


def files_under(folder: Path) -> list[Path]:
    """The files at any depth, in natural order. Raises ``OSError`` for a folder that cannot be read.

    Hidden files, and the folders that ``is_skipped_folder`` names, are left out. A dangling link stays in, so that it
    fails where it is read instead of going unnoticed.
    """
    return list(_walk(folder))


def _walk(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir(), key=lambda entry: natural_order(entry.name)):
        if os.path.isdir(path):
            if not is_skipped_folder(path):
                yield from _walk(path)
        elif not path.name.startswith(".") and path.name.lower() not in _FILE_MANAGER_FILES:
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


def expand_glob(pattern: Path) -> list[Path]:
    """What ``pattern`` matches, in natural order. Its suffix matches in any case.

    Leading folders that exist are taken as they are written, brackets and all, and ``**`` enters the same folders
    as ``files_under``.
    """
    *folders, name = pattern.parts
    if suffix := re.search(r"\.[A-Za-z0-9]+$", name):
        name = name[: suffix.start()] + "".join(f"[{letter.lower()}{letter.upper()}]" for letter in suffix[0])
    if name == "**":
        folders, name = [*folders, name], "*"
    found = [Path()]
    for part in folders:
        found = [match for folder in found for match in _matching_folders(folder, part)]
    matches = {folder / match for folder in found for match in glob.glob(name, root_dir=folder)}
    return sorted(matches, key=natural_order)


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


def natural_order(name: str | Path) -> list[str | int]:
    """A key by which step_2 comes before step_10."""
    pieces = re.split(r"([0-9]+)", str(name))
    return [int(piece) if position % 2 else piece for position, piece in enumerate(pieces)]
