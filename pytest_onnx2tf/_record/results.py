"""What the reports are views of: the records of a run, each with its standing in that run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pytest_onnx2tf._record.record import Record
from pytest_onnx2tf._text import counted, hanging

FORMAT_VERSION = 1

BaselineStatus = Literal["", "holds", "improved", "written", "changed", "missing", "unreadable"]


@dataclass(frozen=True)
class Result:
    """One check within a run."""

    name: str
    record: Record | None
    """None when the check could not start, or something stopped it."""
    error: str = ""
    """What went wrong outside the record: bad usage, or the test's own assertions."""
    baseline: BaselineStatus = ""
    expected: bool = False
    """The test expects this failure, so it does not count against the run."""

    @property
    def passed(self) -> bool:
        """The check ran, and nothing failed."""
        return self.record is not None and self.record.passed and not self.error

    @property
    def failed(self) -> bool:
        """It counts against the run."""
        return not self.passed and not self.expected

    @property
    def verdict(self) -> str:
        """A word or two for a table."""
        if self.passed:
            return "pass"
        return f"{self._failure} (expected)" if self.expected else self._failure

    @property
    def _failure(self) -> str:
        if self.record is None:
            return "error"
        if self.record.outcome != "pass":
            return self.record.outcome.replace("_", " ")
        if any(violation.rule != "baseline" for violation in self.record.violations):
            return "over budget"
        return f"baseline {self.baseline}" if self.record.violations else "test failed"

    @property
    def explanation(self) -> str:
        """The whole story, in plain text."""
        return "\n".join(filter(None, ["" if self.record is None else str(self.record), hanging(self.error)]))

    def to_dict(self) -> dict[str, Any]:
        """Return strict JSON data."""
        return {
            "name": self.name,
            "passed": self.passed,
            "verdict": self.verdict,
            "expected": self.expected,
            "error": self.error,
            "baseline": self.baseline,
            "record": None if self.record is None else self.record.to_dict(),
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Result:
        """Invert ``to_dict``."""
        record = None if data["record"] is None else Record.from_dict(data["record"])
        return cls(data["name"], record, data["error"], data["baseline"], data["expected"])


@dataclass(frozen=True)
class Run:
    """All the checks of one pytest session or one command."""

    results: tuple[Result, ...]
    succeeded: bool = True
    """False if it was cut short, or failed for a reason other than its checks."""
    stale_baselines: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        """The verdict for a release. A run that checked nothing has proved nothing."""
        return self.succeeded and bool(self.results) and not any(result.failed for result in self.results)

    @property
    def headline(self) -> str:
        """The run in one sentence."""
        if not self.results:
            return "No check ran"
        counts = Counter(result.verdict for result in self.worst_first())
        total = counted(len(self.results), "check")
        headline = f"{total}: {', '.join(f'{count} {verdict}' for verdict, count in counts.items())}"
        if not self.succeeded and not any(result.failed for result in self.results):
            return f"{headline}; the run itself failed or was cut short"
        return headline

    def worst_first(self) -> list[Result]:
        """Return the failures, the expected failures, the passes that need a look, then the other passes."""

        def rank(result: Result) -> tuple[bool, ...]:
            warned = result.record is not None and bool(result.record.warnings)
            return not result.failed, result.passed, not warned, result.baseline not in ("improved", "written")

        return sorted(self.results, key=rank)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON report."""
        return {
            "format_version": FORMAT_VERSION,
            "passed": self.passed,
            "succeeded": self.succeeded,
            "summary": self.headline,
            "stale_baselines": list(self.stale_baselines),
            "checks": [result.to_dict() for result in self.results],
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Run:
        """Invert ``to_dict``."""
        if data.get("format_version") != FORMAT_VERSION:
            raise ValueError(f"the report has format version {data.get('format_version')!r}, not {FORMAT_VERSION}")
        return cls(tuple(map(Result.from_dict, data["checks"])), data["succeeded"], tuple(data["stale_baselines"]))
