"""The text that explains a record to a person."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from pytest_onnx2tf._record.record import Comparison, Coverage, Diagnosis, Record
from pytest_onnx2tf._text import loggable, number, one_line, shape_text

_MOST_OUTPUTS = 8
_MOST_NODES = 6
_MOST_SAMPLES = 5
_HEADLINES = {
    "pass": "agrees with",
    "mismatch": "does not agree with",
    "conversion_error": "could not convert",
    "runtime_error": "could not be run against",
    "inconclusive": "could not be judged against",
}


def explain(record: Record) -> str:
    """Return the verdict on one line, then the evidence."""
    claim = f"{record.candidate} {_HEADLINES[record.outcome]} {record.model}"
    if record.outcome == "pass" and record.violations:
        headline = f"failed: {claim}, but {_broken_promises(record)}"
    else:
        headline = f"{record.outcome}: {claim}"
    details = (f"  {line}" for block in _details(record) for line in block.splitlines())
    return loggable("\n".join([one_line(headline), *details]))


def _broken_promises(record: Record) -> str:
    is_baseline = [violation.rule == "baseline" for violation in record.violations]
    promises = {"is over budget": not all(is_baseline), "its baseline does not hold": any(is_baseline)}
    return ", and ".join(words for words, is_broken in promises.items() if is_broken)


def _details(record: Record) -> Iterator[str]:
    yield record.message
    shown = [c for c in record.outputs if not c.passed] or (record.outputs if record.outcome == "pass" else ())
    for comparison in shown[:_MOST_OUTPUTS]:
        yield from _output(comparison, record.samples)
        if comparison.cause and not (record.diagnosis and record.diagnosis.cause):
            yield f"  likely cause: {comparison.cause}"
    if len(shown) > _MOST_OUTPUTS:
        yield f"... and {len(shown) - _MOST_OUTPUTS} more outputs"
    yield from _steps(record) if record.steps else _worst_samples(record)
    yield from _figures(record)
    if record.diagnosis:
        yield from _diagnosis(record.diagnosis)
    if record.coverage:
        yield from _coverage(record.coverage)
    yield from (f"{violation.rule}: {violation.message}" for violation in record.violations)
    yield from (f"warning: {warning}" for warning in record.warnings)
    yield from (f"note: {note}" for note in record.notes)
    yield from _layouts(record)
    if record.samples:
        source = "given" if record.seed is None else f"generated with seed={record.seed}"
        yield f"inputs: {record.samples} sample{'s' * (record.samples != 1)}, {source}"
    if record.outputs:
        yield f"reference: {record.reference}; runtime: {record.runtime}"


def _layouts(record: Record) -> Iterator[str]:
    """A pass holds only for an app that feeds the file in the same way."""
    ports = (*record.facts.inputs, *record.facts.outputs) if record.facts and record.outputs else ()
    if permuted := [f"{port.name!r} is {port.layout}" for port in ports if port.layout != "onnx"]:
        more = ", ..." if len(permuted) > _MOST_OUTPUTS else ""
        yield f"layouts in the file: {', '.join(permuted[:_MOST_OUTPUTS])}{more}"


def _output(comparison: Comparison, samples: int) -> Iterator[str]:
    title = f"output {comparison.name!r} {comparison.dtype}{shape_text(comparison.expected_shape)}"
    if comparison.passed:
        yield f"{title}: largest error {comparison.max_abs_error or 0:.3g} ({comparison.criterion})"
        return
    if samples > 1:
        title += f", sample {comparison.sample}"
        title += f" ({comparison.sample_name})" if comparison.sample_name else ""
    yield f"{title}: {'; '.join(comparison.problems)}"
    if comparison.worst_index is not None:
        yield (
            f"  worst at {shape_text(comparison.worst_index)}: expected {number(comparison.worst_expected)}, "
            f"got {number(comparison.worst_actual)}"
        )
        yield f"  tolerance: {comparison.criterion}"


def _worst_samples(record: Record) -> Iterator[str]:
    """Only of a data set: beside a few generated samples, the worst output says it all."""
    faulty = [sample for sample in record.worst_samples if sample.problem]
    if record.outcome == "pass" or not faulty or record.samples == 1 or not (faulty[0].name or record.samples > 3):
        return
    failing = f"{record.failed_samples} of {record.samples} samples fail; the" if record.failed_samples else "the"
    yield f"{failing} worst samples:"
    yield from (f"  {sample.label}: {sample.problem}" for sample in faulty[:_MOST_SAMPLES])


def _steps(record: Record) -> Iterator[str]:
    steps, first_failing = record.steps, record.first_failing_step
    spread = {round(part * (len(steps) - 1) / _MOST_SAMPLES) for part in range(_MOST_SAMPLES + 1)}
    shown = (step for step in steps if step.number in (*spread, first_failing) and step.max_abs_error is not None)
    yield f"largest error by step: {', '.join(f'{step.number}: {step.max_abs_error:.2g}' for step in shown)}"
    if first_failing is not None:
        step = steps[first_failing]
        yield f"first failing step: {step.number}{f' ({step.name})' if step.name else ''}: {step.problem}"


def _figures(record: Record) -> Iterator[str]:
    if record.agreement is not None:
        yield f"agreement with the reference: {record.agreement:.1%}"
    if record.accuracy is not None:
        yield f"accuracy: {record.accuracy:.1%}; the reference's: {record.reference_accuracy:.1%}"
    if record.metric is not None:
        yield f"metric: {record.metric:.4g}"


def _abridged(nodes: Iterable[str]) -> list[str]:
    names = [repr(name) for name in nodes]
    if len(names) > _MOST_NODES:
        names[_MOST_NODES - 2 : -1] = [f"... {len(names) - _MOST_NODES + 1} more"]
    return names


def _coverage(coverage: Coverage) -> Iterator[str]:
    if coverage.skipped:
        yield f"coverage: only the outputs were compared, since {coverage.skipped}"
        return
    yield f"coverage: {coverage.shown} of {coverage.total} nodes shown right ({coverage.percent})"
    by_reason = defaultdict(list)
    for unchecked in coverage.unchecked:
        by_reason[unchecked.reason].append(unchecked.node)
    for reason, nodes in by_reason.items():
        yield f"  {reason}: {', '.join(_abridged(nodes))}"


def _diagnosis(diagnosis: Diagnosis) -> Iterator[str]:
    names = _abridged(diagnosis.span)
    if diagnosis.node is not None:
        yield f"first wrong node: {diagnosis.node!r} ({diagnosis.op_type})"
        if len(names) > 1:
            how = "it takes" if diagnosis.method == "reduction" else "computed together"
            yield f"  {how}: {', '.join(names)}"
    else:
        yield f"the fault is among {len(diagnosis.span)} nodes: {', '.join(names)}"
    if diagnosis.value and diagnosis.actual_shape in (None, diagnosis.expected_shape):
        yield f"  value {diagnosis.value!r}"
    elif diagnosis.value:
        yield (
            f"  value {diagnosis.value!r}: {shape_text(diagnosis.expected_shape)} in the model, "
            f"{shape_text(diagnosis.actual_shape)} in the candidate"
        )
    if diagnosis.cause:
        yield f"  likely cause: {diagnosis.cause}"
    if diagnosis.reproducer:
        yield f"  reproducer: {diagnosis.reproducer}"
