"""Tell a faint fault from a mispaired cut, by what the next piece makes of the difference.

If the tensor holds something else than the value by design, the file's next operators make up for that. If it is
meant to hold the value, they treat the difference as the model would.
"""

from __future__ import annotations

import math

import numpy as np

from pytest_onnx2tf._check.nodes.cuts import Cut
from pytest_onnx2tf._check.nodes.judging import Evidence
from pytest_onnx2tf._check.nodes.pieces import Piece
from pytest_onnx2tf._check.nodes.subject import Subject
from pytest_onnx2tf._check.nodes.values import CannotRun, Values
from pytest_onnx2tf._source.model import Sample

_SHARE_PASSED_ON = (0.7, 1.3)
_DEVIATIONS = 8
_RESOLUTION = 1e-5


def passes_on(subject: Subject, sample: Sample, after: Piece, cut: Cut, evidence: Evidence) -> bool:
    """Whether the difference that ``evidence`` shows at ``cut`` is still there after the piece that reads it."""
    file, output = subject.file, after.output
    if evidence.actual is None or evidence.actual.shape != evidence.expected.shape or evidence.actual.dtype.kind != "f":
        return False
    try:
        names = after.values()[1:]
        natural = Values(subject.model, sample).fetch(names)
        frozen = Values(file, subject.interface.feed(sample, file)).fetch(after.file.frozen)
        feed = {name: evidence.feed.get(name, natural[name]) for name in names}
        right, wrong = (
            feed | {cut.value: np.asarray(array, feed[cut.value].dtype, order="C")}
            for array in (evidence.expected, evidence.actual)
        )
        run = subject.model.load([after.model], [right])
        expected, predicted = (output.comparable(run([each])[0][output.value], file) for each in (right, wrong))
        tensors = after.to_file(wrong, frozen, file)
        actual = output.from_file(file.load([after.file], [tensors])([tensors])[0][output.tensor], expected, file)
    except CannotRun:
        return False
    if not expected.shape == predicted.shape == actual.shape or expected.dtype.kind != "f":
        return False
    effect, error = (array.astype(np.float64).ravel() - expected.ravel() for array in (predicted, actual))
    size = np.linalg.norm(effect)
    # Rounding spreads over all directions, so little of it falls along the effect.
    noise = np.linalg.norm(error - effect) / math.sqrt(max(effect.size, 1))
    if not size > max(_DEVIATIONS * noise, _RESOLUTION * np.linalg.norm(expected.ravel())):
        return False
    return bool(_SHARE_PASSED_ON[0] < error @ effect / size**2 < _SHARE_PASSED_ON[1])
