"""Which pieces could have made an output fail, and what each does to it by itself. Runs in the worker.

Errors grow and fade along a graph, so the first value that differs is often not the fault. Each piece is therefore
given the model's own values, which leaves the error that arises right there. That error alone is then put into the
model.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pytest_onnx2tf._check.diagnose.blame import diagnose
from pytest_onnx2tf._check.diagnose.inspection import Inspection
from pytest_onnx2tf._check.diagnose.layers import unclamped
from pytest_onnx2tf._check.nodes.excerpt import Form
from pytest_onnx2tf._check.nodes.file_side import Tensors
from pytest_onnx2tf._check.nodes.hard_values import Kind
from pytest_onnx2tf._check.nodes.judging import Evidence, Status
from pytest_onnx2tf._check.nodes.pieces import Piece, split
from pytest_onnx2tf._check.nodes.settling import Settling
from pytest_onnx2tf._check.nodes.subject import Subject, SubjectSpec
from pytest_onnx2tf._check.nodes.values import CannotRun, Values
from pytest_onnx2tf._record.record import Diagnosis
from pytest_onnx2tf._source.model import Array, Sample

_FLOAT32_NOISE = 1e-5
_MOST_OF_A_KIND = 3
_FEWEST_IN_SLICE = 8


@dataclass(frozen=True)
class Suspect:
    diagnosis: Diagnosis
    is_wrong: bool
    """It is beyond its own bound. If not, it only rounds the most."""
    results: Sample | None
    """The failing values with this piece's error alone. None if the model cannot go on from it."""


def find_suspects(
    request: SubjectSpec, sample: Sample, failing: Sequence[str], inspection: Inspection | None
) -> tuple[Sample, list[Suspect]]:
    """The failing values as the model gives them, and the suspects in graph order."""
    subject = request.open(sample)
    with np.errstate(all="ignore"):
        if inspection is None:
            settling = Settling(subject, sample, (Kind.SAMPLE, Kind.PLAIN))
            wrong = {piece.output.value for piece, found in settling.findings().items() if found.status is Status.WRONG}
            cuts, recorded = tuple(settling.cuts), settling.recorded
        else:
            wrong = {fault.diagnosis.value for fault in inspection.faults}
            cuts, recorded = inspection.cuts, inspection.recorded
        upstream = subject.model.flow.behind(failing, ())[0]
        pieces = split(subject.model.flow, subject.file.flow, subject.interface, cuts)
        pieces = [piece for piece in pieces if subject.model.flow.producer[piece.output.value] in upstream]
        runs = _Runs(subject, pieces)
        suspects = [
            Suspect(
                diagnose(subject, piece, evidence, recorded=recorded),
                piece.output.value in wrong,
                runs.with_error(piece, evidence, failing),
            )
            for piece, evidence in runs.evidence(_worst(runs, pieces, wrong))
        ]
        return runs.model_gives(failing, {}), suspects


def _worst(runs: _Runs, pieces: Sequence[Piece], wrong: set[str]) -> list[Piece]:
    """The first that are wrong, and those that err the most: as a whole, and in any one slice."""
    errors = {piece: _errors(evidence) for piece, evidence in runs.evidence(pieces)}
    erring = [piece for piece in errors if errors[piece][0] > _FLOAT32_NOISE or errors[piece][1] > 10 * _FLOAT32_NOISE]
    chosen = {
        *[piece for piece in erring if piece.output.value in wrong][: 2 * _MOST_OF_A_KIND],
        *sorted(erring, key=lambda piece: -errors[piece][0])[:_MOST_OF_A_KIND],
        *sorted(erring, key=lambda piece: -errors[piece][1])[:_MOST_OF_A_KIND],
    }
    return [piece for piece in pieces if piece in chosen]


def _errors(evidence: Evidence) -> tuple[float, float]:
    """The relative error of the whole, and the largest that a tenth of the slices along some axis have."""
    expected, actual = evidence.expected, evidence.actual
    if actual is None or expected.shape != actual.shape:
        return math.inf, math.inf
    same = (expected == actual) | (np.isnan(expected.astype(np.float32)) & np.isnan(actual.astype(np.float32)))
    error = np.where(same, 0, np.square(actual.astype(np.float64) - expected))
    signal = np.nan_to_num(np.square(expected.astype(np.float64)), posinf=0)
    if not np.isfinite(error).all():
        return math.inf, math.inf
    shares = [error.sum() / (signal.sum() + 1e-60)]
    for axis, size in enumerate(expected.shape):
        if 1 < size <= expected.size / _FEWEST_IN_SLICE:
            others = tuple(other for other in range(expected.ndim) if other != axis)
            shares.append(np.quantile(error.sum(others) / (signal.sum(others) + error.sum(others) + 1e-60), 0.9))
    return math.sqrt(shares[0]), math.sqrt(max(shares))


class _Runs:
    """The file's real operators on the model's values."""

    def __init__(self, subject: Subject, pieces: Sequence[Piece]) -> None:
        self._subject, self._file = subject, subject.file.in_form(Form.REAL)
        # What a quantized input loses is no node's doing.
        self._sample = dict(subject.sample)
        for cut in subject.interface.inputs:
            if (grid := self._file.grid(cut.tensor)) and self._sample[cut.value].dtype.kind == "f":
                self._sample[cut.value] = grid.snapped(self._sample[cut.value])
        frozen = Values(self._file, subject.interface.feed(self._sample, self._file))
        self._frozen: Tensors = frozen.fetch(index for piece in pieces for index in piece.file.frozen)

    def evidence(self, pieces: Sequence[Piece]) -> Iterator[tuple[Piece, Evidence]]:
        values = Values(self._subject.model, self._sample)
        for piece in values.each(pieces, Piece.values, lambda piece: piece.model.steps):
            arrays = [values.known.get(name) for name in piece.values()]
            random = any(self._subject.model.flow.steps[step].erratic for step in piece.model.steps)
            if random or any(array is None or array.dtype.kind not in "fiub" for array in arrays):
                continue
            cut, feed = piece.output, {name: values.known[name] for name in piece.values()[1:]}
            try:
                results = self._file.evaluate(piece.file, piece.to_file(feed, self._frozen, self._file))
            except CannotRun:
                continue
            expected = cut.comparable(values.known[cut.value], self._file)
            actual = unclamped(expected, cut.from_file(results[cut.tensor], expected, self._file))
            yield piece, Evidence(Kind.SAMPLE, feed, expected, actual)

    def with_error(self, piece: Piece, evidence: Evidence, wanted: Sequence[str]) -> Sample | None:
        actual = evidence.actual
        if actual is None or actual.shape != evidence.expected.shape:
            return None
        try:
            return self.model_gives(
                wanted, {piece.output.value: np.asarray(actual, evidence.expected.dtype, order="C")}
            )
        except CannotRun:
            return None

    def model_gives(self, wanted: Sequence[str], forced: dict[str, Array]) -> Sample:
        return Values(self._subject.model, self._sample | forced).fetch(wanted)
