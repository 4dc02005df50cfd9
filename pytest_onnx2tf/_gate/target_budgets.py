"""Limits that the file's target sets: its memory, its NPU, and the age of its runtime."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from pytest_onnx2tf._options.kinds import byte_count, release_number
from pytest_onnx2tf._options.options import Options
from pytest_onnx2tf._record.record import TargetNeeds, Violation
from pytest_onnx2tf._text import counted, first_few

TARGET_BUDGETS = ("max_arena", "npu", "oldest_runtime")
_OPERATORS_SHOWN = 10
# LiteRT began again at 1.0, so a number up to this may be one of its own.
_NEWEST_LITERT = (2, 4)


def target_violations(options: Options, needs: TargetNeeds) -> Iterator[Violation]:
    for budget, reason in needs.unmeasured.items():
        yield Violation(budget, "\n  ".join(["it could not be measured:", *reason.splitlines()]))
    if options.max_arena is not None and needs.arena is not None:
        limit = byte_count(options.max_arena)
        if needs.arena > limit:
            yield Violation("max_arena", f"TFLite Micro needs {needs.arena:,} bytes, and the budget is {limit:,}")
    if options.npu is not None and needs.cpu_operators:
        summary = f"Vela leaves {counted(len(needs.cpu_operators), 'operator')} on the CPU beside an {options.npu}:"
        yield Violation("npu", _listed(summary, needs.cpu_operators))
    if options.oldest_runtime is not None and needs.releases:
        yield from _too_new(options.oldest_runtime, needs.releases)


def _too_new(oldest: str, releases: Mapping[str, tuple[int, ...] | None]) -> Iterator[Violation]:
    limit = release_number(oldest)
    unknown = [f"{operator}: in no release that is known here" for operator, release in releases.items() if not release]
    later = [(release, operator) for operator, release in releases.items() if release and release > limit]
    lines = [f"{operator}: since {major}.{minor}" for (major, minor), operator in sorted(later, reverse=True)]
    if unknown or lines:
        message = _listed(f"TensorFlow Lite {oldest} lacks:", [*unknown, *lines])
        if limit <= _NEWEST_LITERT:
            message += "\n  If you mean LiteRT's own numbers: every LiteRT has what TensorFlow Lite 2.17 has."
        yield Violation("oldest_runtime", message)


def _listed(summary: str, lines: Sequence[str]) -> str:
    return "\n  ".join([summary, *first_few(lines, _OPERATORS_SHOWN)])
