"""Write a run's reports."""

from __future__ import annotations

import codecs
import importlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._files import check_replaceable, write_file

if TYPE_CHECKING:
    from pytest_onnx2tf._record.results import Run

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


def write_reports(run: Run, destinations: Mapping[str, Path]) -> None:
    """Write ``run`` in each of the ``FORMATS`` that has a destination."""
    for kind, path in destinations.items():
        if kind == "json":
            text = json.dumps(run.to_dict(), indent=2, allow_nan=False) + "\n"
        else:
            text = importlib.import_module(f"{__package__}.{kind}").render(run)
        write_file(path, text.encode())
