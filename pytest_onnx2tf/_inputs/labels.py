"""The class of each sample: from a list, from the names of subfolders, or from a table."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, Protocol

import numpy as np

from onnx2tf_converter._for_plugin import NamedSample, is_skipped_folder, read_whole
from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._inputs.label_table import read_table, whole_number
from pytest_onnx2tf._options.kinds import SUBFOLDERS
from pytest_onnx2tf._source.model import Array
from pytest_onnx2tf._text import counted


class Labels(Protocol):
    def of(self, sample: NamedSample, rows: int, classes: int | None) -> Array:
        """The class of each row of the next sample. ``classes`` is how many the model tells apart, if it says."""

    def finish(self) -> list[str]:
        """After the last sample: raise, or warn, if labels are left over."""


def read_labels(given: Any, inputs: Any) -> Labels | None:
    if given is None:
        return None
    if isinstance(given, Mapping):
        if others := [key for key in given if not isinstance(key, str | os.PathLike)]:
            raise UsageError(f"A dict of labels goes by file, and {others[0]!r} is no file's name. Or give a list.")
        return _ByFile("labels", [(os.fspath(file), str(label)) for file, label in given.items()])
    if not isinstance(given, str | os.PathLike):
        return _InOrder("labels", given.ravel() if isinstance(given, np.ndarray) else given)
    if given == SUBFOLDERS:
        return _BySubfolder(_folders_of(inputs))
    path = Path(given)
    if path.is_dir():
        return _BySubfolder([path])
    if path.suffix.lower() == ".npy":
        return _InOrder(str(path), read_whole(path).ravel())
    rows = read_table(path)
    return _ByFile(str(path), rows) if rows[0][0] else _InOrder(str(path), [label for _, label in rows])


class _ClassNames:
    """Labels are the classes' numbers, or else names, which are numbered in sorted order as ``ImageFolder`` does."""

    def __init__(self, origin: str, labels: Iterable[str]) -> None:
        names = sorted(set(labels))
        numbers = {name: number for name in names if (number := whole_number(name)) is not None}
        self._origin, self._are_numbers = origin, len(numbers) == len(names)
        self._numbers = numbers if self._are_numbers else {name: number for number, name in enumerate(names)}

    def numbers(self, labels: Sequence[str], sample: NamedSample, classes: int | None) -> Array:
        if not self._are_numbers and classes not in (None, len(self._numbers)):
            raise UsageError(
                f"{self._origin} has {counted(len(self._numbers), 'class name')}, such as {min(self._numbers)!r}, and "
                f"the model has {classes} classes, so it cannot be told which is which. Use the classes' numbers."
            )
        found = np.array([self._numbers[label] for label in labels], np.int64)
        outside = found[(found < 0) | (found >= (classes or np.inf))]
        if outside.size:
            limit = f"from 0 to {classes - 1}" if classes else "from 0"
            raise UsageError(f"{self._origin} gives {sample.name} the class {outside[0]}, but classes count {limit}.")
        return found


class _InOrder:
    """One label for each row, in the order of the samples."""

    def __init__(self, origin: str, labels: Iterable[Any]) -> None:
        self._origin = origin
        self._left = deque(str(label) for entry in labels for label in np.ravel(entry).tolist())
        self._count = len(self._left)
        self._names = _ClassNames(origin, self._left)

    def of(self, sample: NamedSample, rows: int, classes: int | None) -> Array:
        if rows > len(self._left):
            raise UsageError(f"{self._origin} has {counted(self._count, 'label')}, and none is left for {sample.name}.")
        return self._names.numbers([self._left.popleft() for _ in range(rows)], sample, classes)

    def finish(self) -> list[str]:
        if self._left:
            used = self._count - len(self._left)
            raise UsageError(f"{self._origin} has {self._count} labels, and the samples need {used}: one for each row.")
        return []


class _BySubfolder:
    def __init__(self, roots: Sequence[Path]) -> None:
        self._roots = [root.absolute() for root in roots]
        folders = (entry for root in roots for entry in root.iterdir() if entry.is_dir())
        names = [folder.name for folder in folders if not is_skipped_folder(folder)]
        self._names = _ClassNames(str(roots[0]), names)

    def of(self, sample: NamedSample, rows: int, classes: int | None) -> Array:
        path = _path_of(sample).absolute()
        for root in self._roots:
            if root in path.parents[1:]:
                return self._names.numbers([path.relative_to(root).parts[0]] * rows, sample, classes)
        raise UsageError(f"{sample.name} has no label, since it is in no subfolder of {self._roots[0]}.")

    def finish(self) -> list[str]:
        return []


class _ByFile:
    """A file is named by the end of its path, with or without its suffix."""

    def __init__(self, origin: str, rows: Sequence[tuple[str, str]]) -> None:
        self._origin = origin
        self._labels: dict[tuple[str, ...], str] = {}
        self._users: dict[tuple[str, ...], Path] = {}
        for file, label in rows:
            earlier = self._labels.setdefault(PurePosixPath(file.replace("\\", "/")).parts, label)
            if earlier != label:
                raise UsageError(f"{origin} gives {file} two labels: {earlier} and {label}.")
        self._names = _ClassNames(origin, self._labels.values())

    def of(self, sample: NamedSample, rows: int, classes: int | None) -> Array:
        path = _path_of(sample).absolute()
        endings = (whole.parts[start:] for start in range(len(path.parts)) for whole in (path, path.with_suffix("")))
        key = next((ending for ending in endings if ending in self._labels), None)
        if key is None:
            raise UsageError(f"{self._origin} has no label for {sample.name}.")
        if self._users.setdefault(key, path) != path:
            both = f"{self._users[key]} and {path}"
            raise UsageError(f"In {self._origin}, {'/'.join(key)} could mean both {both}. Give more of each path.")
        return self._names.numbers([self._labels[key]] * rows, sample, classes)

    def finish(self) -> list[str]:
        unused = ["/".join(key) for key in self._labels if key not in self._users]
        if not unused:
            return []
        return [f"{self._origin} labels {counted(len(unused), 'file')} not among the inputs, such as {unused[0]}."]


def _path_of(sample: NamedSample) -> Path:
    if sample.path is None:
        raise UsageError(f"These labels go by file, and {sample.name} comes from none. Give labels as a list.")
    return sample.path


def _folders_of(inputs: Any) -> list[Path]:
    """The folders that ``inputs`` names. That of a glob is the part before the first wildcard."""
    items = inputs if isinstance(inputs, list | tuple) else [inputs]
    if not all(isinstance(item, str | os.PathLike) for item in items):
        raise UsageError("Labels from the names of subfolders need inputs to be a folder.")
    return [next(folder for folder in (Path(item), *Path(item).parents) if folder.is_dir()) for item in items]
