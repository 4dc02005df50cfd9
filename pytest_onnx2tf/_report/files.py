"""Write a run's reports."""

from __future__ import annotations

import codecs
import importlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_onnx2tf._check.options import UsageError

if TYPE_CHECKING:
    from pytest_onnx2tf._report.results import Run

FORMATS = ("json", "markdown", "html", "junit")
_SOURCE_SUFFIXES = (".onnx", ".tflite", ".keras", ".npy", ".npz", ".pb", ".py", ".ini", ".toml", ".cfg")


def check_destinations(destinations: Mapping[str, Path]) -> None:
    """Refuse before the run what would fail after it, or would replace a file that an option swallowed by mistake."""
    for kind, path in destinations.items():
        check_replaceable(path)
        if path.suffix in _SOURCE_SUFFIXES:
            raise UsageError(f"The {kind} report would be written to {path}, which is no name for a report.")
        if _is_binary(path):
            raise UsageError(f"The {kind} report would replace {path}, which is no report. Give another name.")
    if len(set(destinations.values())) < len(destinations):
        raise UsageError("Two reports would be written to the same file.")


def _is_binary(path: Path) -> bool:
    """Such as a model's external data, which can have any name."""
    try:
        with path.open("rb") as file:
            return "\0" in codecs.getincrementaldecoder("utf-8")().decode(file.read(4096))
    except UnicodeDecodeError:
        return True
    except OSError:
        return False


def check_replaceable(path: Path) -> None:
    """Refuse what is no regular file: an atomic write would put one in the place of a device or a pipe."""
    if os.path.exists(path) and not os.path.isfile(path):
        what = "a folder" if os.path.isdir(path) else "a device or a pipe"
        raise UsageError(f"{path} is {what}, and the output is a file. Give another name.")


def write_reports(run: Run, destinations: Mapping[str, Path]) -> None:
    """Write ``run`` in each of the ``FORMATS`` that has a destination."""
    for kind, path in destinations.items():
        if kind == "json":
            text = json.dumps(run.to_dict(), indent=2, allow_nan=False) + "\n"
        else:
            text = importlib.import_module(f"{__package__}.{kind}").render(run)
        write_file(path, text.encode())


def write_file(path: Path, data: bytes) -> None:
    """Write all of ``data`` or nothing, making the folders on the way."""
    from onnx2tf_converter._files import write_atomically

    check_replaceable(path)
    try:
        write_atomically(os.path.realpath(path), data)  # A link stays a link.
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
