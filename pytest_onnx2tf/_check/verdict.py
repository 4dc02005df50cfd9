"""The verdict as it passes from rule to rule."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

from pytest_onnx2tf._check.compared import ComparedValue
from pytest_onnx2tf._check.diagnose.inspection import Inspection
from pytest_onnx2tf._check.observations import Observations
from pytest_onnx2tf._record.record import Coverage, Diagnosis, Layer, Outcome


@dataclass(frozen=True)
class Verdict:
    values: tuple[ComparedValue, ...]
    """The outputs, then the intermediate values that count as outputs."""
    doubt: str = ""
    """Why the values prove nothing either way, if that is so."""
    fault: str = ""
    """Why the file is wrong, whatever the values say."""
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    layers: tuple[Layer, ...] = ()
    diagnosis: Diagnosis | None = None
    coverage: Coverage | None = None
    inspection: Inspection | None = None
    """What checking node by node found, if that was done."""
    compared_inside: bool = False
    """Numbers of an intermediate value were compared too."""

    @property
    def failures(self) -> list[ComparedValue]:
        return [value for value in self.values if not value.passed]

    @property
    def outcome(self) -> Outcome:
        if self.fault:
            return "mismatch"
        if self.doubt:
            return "inconclusive"
        return "mismatch" if self.failures else "pass"

    def with_value(self, value: ComparedValue) -> Verdict:
        """With ``value`` in the place of the one of that name, or else after the others."""
        values = {each.name: each for each in self.values} | {value.name: value}
        return replace(self, values=tuple(values.values()))

    def with_note(self, note: str) -> Verdict:
        return replace(self, notes=(*self.notes, note))

    def with_warning(self, warning: str) -> Verdict:
        return replace(self, warnings=(*self.warnings, warning))


Rule: TypeAlias = Callable[[Observations, Verdict], Verdict]
