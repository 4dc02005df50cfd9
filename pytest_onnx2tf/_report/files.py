"""Write a run's reports."""

from __future__ import annotations

import codecs
import contextlib
import dataclasses
import importlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._files import check_replaceable, write_file
from pytest_onnx2tf._record.results import Run

FORMATS = ("json", "markdown", "html", "junit")
_SOURCE_SUFFIXES = (".onnx", ".tflite", ".keras", ".npy", ".npz", ".pb", ".csv", ".py", ".ini", ".toml", ".cfg")


def check_destinations(destinations: Mapping[str, Path]) -> None:
    """Refuse before the run what would fail after it, or would replace a file that an option swallowed by mistake."""
    for kind, path in destinations.items():
        check_replaceable(path)
        if path.suffix.lower() in _SOURCE_SUFFIXES:
            raise UsageError(f"The {kind} report would be written to {path}, which is no name for a report.")
        if _is_binary(path):
            raise UsageError(f"The {kind} report would replace {path}, which is no report. Give another name.")
    if len(set(map(os.path.realpath, destinations.values()))) < len(destinations):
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


def void_reports(destinations: Mapping[str, Path]) -> None:
    """Make the reports of an earlier run say that no check ran, so that no pass survives if this run is killed."""
    for kind, path in destinations.items():
        with contextlib.suppress(UsageError):  # The run itself says so, unless it ends sooner for another reason.
            check_destinations({kind: path})
            if os.path.exists(path):
                _write(Run((), succeeded=False), kind, path)


def write_reports(run: Run, destinations: Mapping[str, Path]) -> None:
    """Write ``run`` in each of the ``FORMATS`` that has a destination. If one cannot be written, none says passed."""
    try:
        for kind, path in destinations.items():
            _write(run, kind, path)
    except (UsageError, KeyboardInterrupt):
        for kind, path in destinations.items():
            with contextlib.suppress(UsageError):
                _write(dataclasses.replace(run, succeeded=False), kind, path)
        raise


def _write(run: Run, kind: str, path: Path) -> None:
    if kind == "json":
        # The same string to a JSON reader, and no command to a CI system whose log the file is printed in.
        text = json.dumps(run.to_dict(), indent=2, allow_nan=False).replace("##", r"#\u0023") + "\n"
    else:
        text = importlib.import_module(f"{__package__}.{kind}").render(run)
    write_file(path, text.encode())
