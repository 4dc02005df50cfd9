"""What a campaign has learnt, as text and as JSON."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pytest_onnx2tf._fuzz.cause import REFUSED, Cause
from pytest_onnx2tf._fuzz.example import ExampleResult, Plan
from pytest_onnx2tf._fuzz.findings import Saved

FORMAT_VERSION = 1
_KINDS = ("pass", "mismatch", "runtime_error", "conversion_error", "budget", REFUSED, "inconclusive")
_REASONS_SHOWN = 5
_OPERATORS_SHOWN = 12


@dataclass(frozen=True)
class Finding:
    cause: Cause
    symptom: str
    """That of the saved graph. One cause may show as wrong values or as a wrong shape."""
    operators: tuple[str, ...]
    saved: Saved


@dataclass
class Report:
    """Grows as the campaign runs."""

    plan: Plan
    causes: Counter[Cause] = field(default_factory=Counter)
    findings: dict[Cause, Finding] = field(default_factory=dict)
    operators: Counter[str] = field(default_factory=Counter)
    pairs: set[tuple[str, str]] = field(default_factory=set)
    options: Counter[str] = field(default_factory=Counter)
    """How many graphs were compared under each layout and drawn option, and at a second size."""
    beyond_options: int = 0
    seconds: float = 0.0
    interrupted: bool = False

    def count(self, result: ExampleResult) -> None:
        self.causes[result.cause] += 1
        self.beyond_options += result.beyond_options
        # An operator is covered only once its numbers have been compared.
        if result.cause.was_compared:
            self.options.update(result.options)
            self.operators.update(result.operators)
            self.pairs |= result.pairs

    @property
    def examples(self) -> int:
        return self.causes.total()

    @property
    def outcomes(self) -> dict[str, int]:
        return {kind: sum(n for cause, n in self.causes.items() if cause.kind == kind) for kind in _KINDS}

    @property
    def passed(self) -> bool:
        """No fault but the expected ones, and at least one graph that was really checked."""
        expected = all(finding.saved.expected_to_fail for finding in self.findings.values())
        return expected and bool(self.operators) and not self.interrupted

    @property
    def uncovered(self) -> list[str]:
        return sorted(self.plan.source.operators - set(self.operators))

    def _reasons(self, kind: str) -> list[tuple[Cause, int]]:
        return [(c, n) for c, n in self.causes.most_common() if c.kind == kind and c not in self.findings]

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        counts = ", ".join(f"{count} {kind}" for kind, count in self.outcomes.items() if count)
        ending = ", interrupted" if self.interrupted else ""
        yield f"{self.examples} graphs in {self.seconds:.0f} s with seed {self.plan.seed}{ending}: {counts or 'none'}"
        allowed = len(self.plan.source.operators)
        yield f"covered: {allowed - len(self.uncovered)} of {allowed} operators, {len(self.pairs)} operator pairs"
        if self.uncovered:
            more = ", ..." if len(self.uncovered) > _OPERATORS_SHOWN else ""
            yield f"not covered: {', '.join(self.uncovered[:_OPERATORS_SHOWN])}{more}"
        if self.beyond_options:
            yield f"{self.beyond_options} graphs were refused or inconclusive under drawn options, and checked without"
        for kind in (REFUSED, "inconclusive"):
            for cause, count in self._reasons(kind)[:_REASONS_SHOWN]:
                yield f"{kind} ({count}): {cause.symptom}"
        if not self.operators and not self.findings:
            yield "No graph was converted, run and compared, so this campaign shows nothing."
        for finding in sorted(self.findings.values(), key=lambda f: (_KINDS.index(f.cause.kind), f.operators)):
            known = f" [expected: {finding.saved.expected_to_fail}]" if finding.saved.expected_to_fail else ""
            yield f"\n{finding.cause.kind} ({self.causes[finding.cause]}) in {', '.join(finding.operators)}{known}"
            yield f"  {finding.symptom}\n  {finding.saved.path}"

    def to_dict(self) -> dict[str, Any]:
        findings = [
            {
                "kind": cause.kind,
                "symptom": finding.symptom,
                "operators": finding.operators,
                "count": self.causes[cause],
                "path": str(finding.saved.path),
                "expected_to_fail": finding.saved.expected_to_fail or None,
            }
            for cause, finding in self.findings.items()
        ]
        return {
            "format_version": FORMAT_VERSION,
            "passed": self.passed,
            "interrupted": self.interrupted,
            "seed": self.plan.seed,
            "examples": self.examples,
            "seconds": round(self.seconds, 1),
            "outcomes": self.outcomes,
            "findings": findings,
            **{kind: {c.symptom: n for c, n in self._reasons(kind)} for kind in (REFUSED, "inconclusive")},
            "operators": dict(sorted(self.operators.items())),
            "uncovered": self.uncovered,
            "pairs": sorted(self.pairs),
            "options": dict(sorted(self.options.items())),
            "checked_without_options": self.beyond_options,
        }
