"""Which of a record's figures decided, for the tables and the baselines."""

from __future__ import annotations

from pytest_onnx2tf._record.record import Comparison, Record


def deciding_snr(record: Record) -> float | None:
    """Return the lowest SNR among the outputs that were held to one."""
    return min((output.snr_db for output in _held_to("min_snr", record) if output.snr_db is not None), default=None)


def deciding_cosine(record: Record) -> float | None:
    """Return the lowest cosine similarity among the outputs that were held to one."""
    return min((output.cosine for output in _held_to("min_cosine", record) if output.cosine is not None), default=None)


def meaningful_agreement(record: Record) -> float | None:
    """Return the agreement, unless it was only noted on generated inputs, whose top classes are often near ties."""
    is_asked_for = record.accuracy is not None or _held_to("top_k", record) or _held_to("min_agreement", record)
    return record.agreement if is_asked_for or record.seed is None else None


def _held_to(criterion: str, record: Record) -> list[Comparison]:
    """Return the outputs under ``criterion``. If some of them fail, those alone have decided."""
    outputs = [output for output in record.outputs if criterion in output.criterion]
    return [output for output in outputs if not output.passed] or outputs
