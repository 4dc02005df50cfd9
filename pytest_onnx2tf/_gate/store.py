"""A folder of baselines. Each check has a file of its own, written atomically, so parallel runs need no lock."""

from __future__ import annotations

import dataclasses
import hashlib
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._files import write_file
from pytest_onnx2tf._gate import drift
from pytest_onnx2tf._gate.baseline import Baseline, BaselineError, read_baseline, why_not_replaceable
from pytest_onnx2tf._gate.variants import Variant
from pytest_onnx2tf._options.paths import absolute, relative
from pytest_onnx2tf._record.record import Record, Violation
from pytest_onnx2tf._record.results import BaselineStatus

DEFAULT_FOLDER = "onnx2tf-baselines"
_LONGEST_NAME = 120


@dataclass(frozen=True)
class Store:
    """Where baselines live, and what this run may do with them."""

    folder: Path
    root: Path
    """The project's root, against which models are named."""
    update: bool = False
    require: bool = False
    update_flag: str = "--onnx2tf-update"
    is_named: bool = False
    """The user has named the folder, and so expects baselines in it."""

    def path(self, name: str) -> Path:
        """Return the file of the baseline that the user calls ``name``."""
        path = absolute(name.removesuffix(".json") + ".json", self.folder)
        if not path.is_relative_to(self.folder):
            raise UsageError(f"The baseline {name!r} lies outside {self.folder}. Give a name within that folder.")
        return path

    def default_path(self, model: Path | None, test: str) -> Path:
        """Return the file for ``model`` as checked by the node id ``test``: ``models/det.onnx`` has ``models/det``."""
        parts: tuple[str, ...] = ()
        if model is not None:
            stem = model.with_suffix("") if model.suffix == ".onnx" else model
            inside = stem.is_relative_to(self.root)
            parts = stem.relative_to(self.root).parts if inside else ("_outside", *stem.parts[1:][-2:])
        if test:
            file, _, function = test.partition("::")
            label = f"{PurePosixPath(file).stem}.{function.replace('::', '.')}"
            parts = (*parts[:-1], _portable(".".join((*parts[-1:], label))))
        return self.folder.joinpath(*parts[:-1], f"{parts[-1]}.json")

    def variant_path(self, path: Path, variant: Variant) -> Path:
        """Return the file for one of several checks that would all have ``path``: ``det.json`` has ``det@fp16.json``.

        Until an update writes that file, the check borrows the one that it has under a longer or a shorter list.
        Otherwise adding a runtime would switch off the baseline of the first.
        """
        own, *others = (_labelled(path, label) for label in (variant.label, *variant.other_labels))
        return own if self.update else next(filter(os.path.lexists, (own, *others)), own)

    def is_borrowed(self, path: Path, variant: Variant) -> bool:
        """Whether ``variant_path`` gave a file that the other variants may be reading too."""
        return not path.stem.endswith(_suffix(variant.label))

    def consults(self, path: Path) -> bool:
        """Whether this run reads, writes or misses the baseline at ``path``."""
        return self.update or self.require or os.path.lexists(path)

    def judge(self, record: Record, path: Path, *, model: str, test: str) -> tuple[Record, BaselineStatus]:
        """Hold ``record`` to the baseline at ``path``, or pin it there if this run updates."""
        # A failure is never pinned, and has nothing to add to its own explanation.
        if record.outcome != "pass" or (self.update and not record.passed):
            return record, ""
        if not self.consults(path):
            if self.is_named and not os.path.isdir(self.folder):
                record = _warned(record, f"No baseline was read: there is no folder {self.folder}.")
            return record, ""
        if record.facts is None:
            return self._failed(record, path, "cannot describe this kind of candidate."), "changed"
        new = Baseline.of(record, record.facts, model=model, test=test)
        if self.update:
            return record, self._pin(new, path)
        if not os.path.lexists(path):
            return self._failed(record, path, f"is missing. Write it with {self.update_flag}."), "missing"
        try:
            return self._compare(record, path, read_baseline(path), new)
        except BaselineError as error:
            advice = why_not_replaceable(path) or f"Repair it, or rewrite it with {self.update_flag}."
            message = f"cannot be read: {error}\n  {advice}"
            return self._failed(record, path, message), "unreadable"

    def stale(self, is_used: Callable[[Path, Baseline], bool]) -> Iterator[str]:
        """Yield the baselines that no check uses any more."""
        for path in sorted(self.folder.rglob("*.json")):
            try:
                baseline = read_baseline(path)
            except BaselineError:
                continue  # Either its own check says so, or it is no baseline.
            if not is_used(path, baseline):
                yield relative(path, self.root)

    def _compare(self, record: Record, path: Path, old: Baseline, new: Baseline) -> tuple[Record, BaselineStatus]:
        dropped = [f"the {name} is pinned, and was not measured" for name in drift.unmeasured(old, new)]
        if problems := drift.contract_changes(old, new) + drift.worsenings(old, new) + dropped:
            lines = [f"- {problem}" for problem in problems]
            lines += [drift.circumstances(old, new), f"If this is intended, accept it with {self.update_flag}."]
            return self._failed(record, path, "\n  ".join(["no longer holds:", *lines])), "changed"
        if old.runtime != new.runtime:
            pinned = [
                "error",
                *(name for name in ("agreement", "accuracy", "metric") if getattr(old, name) is not None),
            ]
            warning = f"The baseline's {' and '.join(pinned)} came from {old.runtime}"
            record = _warned(record, f"{warning}, and could not be compared on {new.runtime}.")
        return record, "improved" if drift.worsenings(new, old) else "holds"

    def _pin(self, new: Baseline, path: Path) -> BaselineStatus:
        try:
            # Rewriting for noise would put every baseline into every review.
            if _equivalent(read_baseline(path), new):
                return "holds"
        except BaselineError:
            if reason := why_not_replaceable(path):
                raise UsageError(f"{self.update_flag} does not replace {relative(path, self.root)}. {reason}") from None
        write_file(path, new.dumps())
        return "written"

    def _failed(self, record: Record, path: Path, message: str) -> Record:
        return record.with_violations([Violation("baseline", f"{relative(path, self.root)} {message}")])


def _warned(record: Record, warning: str) -> Record:
    return dataclasses.replace(record, warnings=(*record.warnings, warning))


def _labelled(path: Path, label: str) -> Path:
    return path.with_stem(path.stem + _suffix(label))


def _suffix(label: str) -> str:
    return f"@{_portable(label)}" if label else ""


def _equivalent(old: Baseline, new: Baseline) -> bool:
    exact = ("model", "test", "operators", "runtime")
    if any(getattr(old, name) != getattr(new, name) for name in exact) or old.errors.keys() != new.errors.keys():
        return False
    newly_measured = set(drift.unmeasured(new, old))
    if old.samples is None:  # Version 1. An upgrade alone brings these two, and must not rewrite every file.
        newly_measured -= {"coverage", "agreement"}
    if newly_measured or drift.unmeasured(old, new):
        return False
    return not (drift.contract_changes(old, new) or drift.worsenings(old, new) or drift.worsenings(new, old))


def _portable(name: str) -> str:
    """Make a test's name a file name on every system, keeping different names different."""
    plain = re.sub(r"[^\w.\[\]=,+-]", "_", name, flags=re.ASCII)[:_LONGEST_NAME]
    return plain if plain == name else f"{plain}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
