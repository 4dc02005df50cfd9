"""Limits on what a converted file may be, whatever it computes."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable, Iterator

from pytest_onnx2tf._errors import suggest
from pytest_onnx2tf._gate.target_budgets import TARGET_BUDGETS, target_violations
from pytest_onnx2tf._options.kinds import byte_count
from pytest_onnx2tf._options.options import Options
from pytest_onnx2tf._record.record import Coverage, FileFacts, Latency, Record, Violation
from pytest_onnx2tf._text import first_few

_REASONS_SHOWN = 5
_FORMATS = {"tflite": "a TFLite", "onnx": "an ONNX"}


def violations(options: Options, record: Record) -> tuple[Violation, ...]:
    """Return the budgets of ``options`` that ``record`` breaks. One that could not be measured is not met."""
    found: list[Violation] = []
    unmeasured: list[str] = []
    if record.facts is not None:
        found += _file_violations(options, record.facts)
        unmeasured += ["builtin_only"] if options.builtin_only and record.facts.kind != "tflite" else []
    else:
        unmeasured += _file_budgets(options)
    if record.latency is not None:
        found += _latency_violations(options.max_latency_ratio, record.latency)
    elif options.latency_against is not None:
        unmeasured.append("latency_against")
    if record.target is not None:
        found += target_violations(options, record.target)
    else:
        unmeasured += [rule for rule in TARGET_BUDGETS if getattr(options, rule) is not None]
    if record.coverage is not None and options.min_coverage is not None:
        found += _coverage_violations(options.min_coverage, record.coverage)
    if record.outcome == "pass":  # Any other outcome already says why there was nothing to measure.
        found += (Violation(rule, "it could not be measured on this candidate") for rule in unmeasured)
    return tuple(found)


def _coverage_violations(least: float, coverage: Coverage) -> Iterator[Violation]:
    if coverage.share < least:
        message = f"{coverage.percent} of the nodes were shown right, and the budget is {100 * least:g}%"
        yield Violation("min_coverage", message)


def _file_budgets(options: Options) -> list[str]:
    limits = [rule for rule in ("max_transposes", "max_size", "max_rank") if getattr(options, rule) is not None]
    return limits + [rule for rule in ("forbid_ops", "builtin_only") if getattr(options, rule)]


def _file_violations(options: Options, facts: FileFacts) -> Iterator[Violation]:
    if options.max_transposes is not None and facts.transposes > options.max_transposes:
        lines = [f"the file has {facts.transposes}, and the budget is {options.max_transposes}"]
        lines += first_few(facts.transpose_reasons, _REASONS_SHOWN)
        yield Violation("max_transposes", "\n  ".join(lines))
    if options.max_size is not None and facts.size > (limit := byte_count(options.max_size)):
        yield Violation("max_size", f"the file has {facts.size:,} bytes, and the budget is {limit:,}")
    if options.max_rank is not None and facts.max_rank > options.max_rank:
        message = f"tensor {facts.max_rank_tensor!r} has rank {facts.max_rank}, and the budget is {options.max_rank}"
        yield Violation("max_rank", message)
    for pattern in options.forbid_ops:
        yield from _forbidden(pattern, facts)
    if options.builtin_only and (foreign := {*facts.flex_ops, *facts.custom_ops}):
        yield Violation("builtin_only", f"the file needs Flex or custom operators: {_counted(foreign, facts)}")


def _forbidden(pattern: str, facts: FileFacts) -> Iterator[Violation]:
    if present := _matching(pattern, facts.operators):
        yield Violation("forbid_ops", f"the file has {_counted(present, facts)}")
    elif facts.kind in _FORMATS and "*" not in pattern and not _plain(pattern).startswith("flex"):
        # A misspelt name would otherwise be a budget that no file can ever break.
        names = _operator_names(facts.kind)
        if not _matching(pattern, names):
            advice = suggest(pattern.upper() if facts.kind == "tflite" else pattern, names)
            if not advice.endswith("?"):
                advice = f"For a custom operator, write '{pattern}*'."
            yield Violation("forbid_ops", f"{pattern!r} is not the name of {_FORMATS[facts.kind]} operator. {advice}")


def _plain(name: str) -> str:
    return name.replace("_", "").lower()


def _matching(pattern: str, names: Iterable[str]) -> list[str]:
    return [name for name in names if fnmatch.fnmatchcase(_plain(name), _plain(pattern))]


def _operator_names(kind: str) -> list[str]:
    import onnx
    from ai_edge_litert.schema_py_generated import BuiltinOperator

    if kind == "onnx":
        return [schema.name for schema in onnx.defs.get_all_schemas()]
    # A file's custom operators go by their own names, so "CUSTOM" could never match.
    return [name for name in vars(BuiltinOperator) if name.isupper() and name != "CUSTOM"]


def _counted(names: Iterable[str], facts: FileFacts) -> str:
    return ", ".join(f"{facts.operators.get(name, 1)} {name}" for name in sorted(names))


def _latency_violations(limit: float, latency: Latency) -> Iterator[Violation]:
    if latency.ratio > limit:
        yield Violation(
            "max_latency_ratio",
            f"a run takes {latency.seconds * 1e3:.3g} ms, {latency.ratio:.2f} times the "
            f"{latency.earlier_seconds * 1e3:.3g} ms of {latency.earlier}, and the budget is {limit:g} times",
        )
