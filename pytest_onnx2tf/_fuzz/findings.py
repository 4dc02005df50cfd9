"""The folder of findings."""

from __future__ import annotations

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import onnx
from onnx import numpy_helper

from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._fuzz.cause import Cause
from pytest_onnx2tf._fuzz.example import Reproducer
from pytest_onnx2tf._fuzz.manifest import FILE_NAME, FORMAT_VERSION, INPUTS_NAME, MODEL_NAME, Manifest, replayed

_OPERATORS_IN_NAME = 4


@dataclass(frozen=True)
class Saved:
    path: Path
    expected_to_fail: str = ""


class Findings:
    """A finding is written once. One that is there already, perhaps renamed or edited, is left alone."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise UsageError(f"Findings cannot be saved in {folder}: {nearest} is not a folder that can be written.")
        manifests = {path.parent: Manifest.read(path) for path in sorted(folder.rglob(FILE_NAME))}
        self._present = {manifest.cause: Saved(path, manifest.expected_to_fail) for path, manifest in manifests.items()}

    def save(self, cause: Cause, reproducer: Reproducer, seed: int, number: int) -> Saved:
        if cause.digest in self._present:
            return self._present[cause.digest]
        operators = list(dict.fromkeys(reproducer.case.operators))[:_OPERATORS_IN_NAME]
        target = self._folder / "-".join([cause.kind, *operators, cause.digest])
        # pytest passes over a name with a leading dot, should the run be killed here.
        draft = self._folder / f".{target.name}.{os.urandom(6).hex()}"
        try:
            _write(draft, cause, reproducer, {"seed": seed, "example": number})
            draft.rename(target)
        except OSError:
            if not (target / FILE_NAME).is_file():  # Otherwise another shard has just found the same.
                raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        return Saved(target)


def _write(folder: Path, cause: Cause, reproducer: Reproducer, origin: dict[str, int]) -> None:
    """The layout of ONNX's backend tests, which other tools read too."""
    case, record, keywords = reproducer.case, reproducer.record, reproducer.keywords
    data_set = folder / INPUTS_NAME
    data_set.mkdir(parents=True)
    onnx.save(case.model, folder / MODEL_NAME)
    for position, (name, array) in enumerate(case.inputs.items()):
        onnx.save_tensor(numpy_helper.from_array(array, name), data_set / f"input_{position}.pb")
    (folder / "model.txt").write_text(f"{case.text}\n", encoding="utf-8")
    manifest = {
        "format_version": FORMAT_VERSION,
        "expected_to_fail": None,
        "cause": cause.digest,
        "kind": cause.kind,
        "operators": case.operators,
        "check": replayed(keywords),
        "explanation": str(record).splitlines(),
        "converter": record.candidate,
        "runtime": record.runtime,
        "convert_options": keywords.get("convert_options") or {},
        **origin,
        "versions": dict(record.versions),
    }
    (folder / FILE_NAME).write_text(json.dumps(manifest, indent=2, default=str) + "\n", encoding="utf-8")
