"""The folder of findings."""

from __future__ import annotations

import json
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import onnx
from onnx import numpy_helper

from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._fuzz.cause import Cause
from pytest_onnx2tf._fuzz.example import Reproducer
from pytest_onnx2tf._fuzz.manifest import (
    FILE_NAME,
    FORMAT_VERSION,
    INPUTS_NAME,
    MODEL_NAME,
    SECOND_INPUTS_NAME,
    Manifest,
    replayed,
)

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
        self._present = {path.parent: Manifest.read(path) for path in sorted(folder.rglob(FILE_NAME))}

    def save(self, cause: Cause, reproducer: Reproducer, seed: int, number: int) -> Saved:
        for path, manifest in self._present.items():
            if cause.was_stored_as(manifest.cause, manifest.operators):
                return Saved(path, manifest.expected_to_fail)
        # A model's own operators may be called anything.
        names = [re.sub(r"\W", "_", op_type)[:40] for op_type in reproducer.trial.case.operators]
        operators = list(dict.fromkeys(names))[:_OPERATORS_IN_NAME]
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
    trial, record = reproducer.trial, reproducer.record
    case, keywords = trial.case, trial.keywords
    for data_set, sample in zip((folder / INPUTS_NAME, folder / SECOND_INPUTS_NAME), trial.samples):
        data_set.mkdir(parents=True)
        for position, name in enumerate(case.inputs):
            onnx.save_tensor(numpy_helper.from_array(sample[name], name), data_set / f"input_{position}.pb")
    onnx.save(case.model, folder / MODEL_NAME)
    for name, content in reproducer.files.items():
        (folder / name).write_bytes(content)
    (folder / "model.txt").write_text(f"{case.text}\n", encoding="utf-8")
    manifest = {
        "format_version": FORMAT_VERSION,
        "expected_to_fail": None,
        "cause": cause.digest,
        "kind": cause.kind,
        "operators": case.operators,
        "check": replayed(trial.all_keywords),
        "explanation": str(record).splitlines(),
        "converter": record.candidate,
        "runtime": record.runtime,
        "convert_options": keywords.get("convert_options") or {},
        **({"drawn_options": trial.options, "drawn_for": keywords["converter"].name} if trial.options else {}),
        **origin,
        "versions": dict(record.versions),
    }
    (folder / FILE_NAME).write_text(json.dumps(manifest, indent=2, default=str) + "\n", encoding="utf-8")
