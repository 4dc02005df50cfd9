"""The top-1 accuracy of the file and of the reference, against the user's labels."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pytest_onnx2tf._check.compared import ComparedSample
from pytest_onnx2tf._check.scores.score import Remark, Score
from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._inputs.labels import Labels
from pytest_onnx2tf._source.model import Array, is_float
from pytest_onnx2tf._text import shape_text

_NO_CLASS = -1
# Shares of counts are rounded, and a drop of exactly the allowed size must pass.
_ROUNDING = 1e-12
# An accuracy within this share of the way from guessing to 100% suggests labels that count the classes differently.
_NEAR_CHANCE = 0.15
# Beside such labels, a file that picks other classes this often may be anything.
_MOST_DIFFERING = 0.25


@dataclass
class Accuracy:
    output: str
    labels: Labels
    max_drop: float
    class_axis: int = -1
    rows: int = 0
    right_in_reference: int = 0
    right_in_file: int = 0
    differing: int = 0
    chance: float = 0.0
    """The accuracy of guessing, if the number of classes is known."""

    def add(self, sample: ComparedSample) -> Remark | None:
        expected, actual = sample.example.expected[self.output], sample.outputs[self.output].actual
        theirs = self._classes(expected)
        classes = expected.shape[self.class_axis] if is_float(expected.dtype) else None
        labels = self.labels.of(sample.example.sample, theirs.size, classes)
        comparable = actual is not None and actual.shape == expected.shape
        ours = self._classes(actual) if actual is not None and comparable else np.full_like(theirs, _NO_CLASS)
        self.rows += labels.size
        self.right_in_reference += int(np.count_nonzero(theirs == labels))
        self.right_in_file += int(np.count_nonzero(ours == labels))
        self.differing += int(np.count_nonzero(ours != theirs))
        self.chance = 1 / classes if classes else 0.0
        lost = np.count_nonzero((theirs == labels) & (ours != labels))
        if not lost:
            return None
        if labels.size == 1:
            return Remark(1, f"the file gives class {ours[0]}, and the label and the reference {labels[0]}")
        return Remark(
            lost / labels.size, f"the file is wrong in {lost} of {labels.size} rows that the reference has right"
        )

    def _classes(self, output: Array) -> Array:
        """One for each row. An output of whole numbers holds the classes themselves."""
        if not is_float(output.dtype):
            return output.astype(np.int64).ravel()
        if not -output.ndim <= self.class_axis < output.ndim or output.shape[self.class_axis] < 2:
            raise UsageError(
                f"labels needs a score for each class, and axis {self.class_axis} of the output {self.output!r} "
                f"{shape_text(output.shape)} has none. Set class_axis={{OUTPUT: AXIS}}, or give a metric."
            )
        return np.where(np.isnan(output).any(self.class_axis), _NO_CLASS, output.argmax(self.class_axis)).ravel()

    def score(self) -> Score:
        warnings = self.labels.finish()
        ours, theirs = (right / max(self.rows, 1) for right in (self.right_in_file, self.right_in_reference))
        shortfall = doubt = ""
        if theirs - ours > self.max_drop + _ROUNDING:
            shortfall = (
                f"the accuracy over {self.rows} labels is {ours:.1%}, and the reference's is {theirs:.1%}: "
                f"a drop of more than max_accuracy_drop={self.max_drop:g}"
            )
        elif theirs <= self.max_drop:
            doubt = (
                f"The reference's own accuracy is {theirs:.1%}, so no file could lose more than "
                f"max_accuracy_drop={self.max_drop:g}. Check the labels and the preprocessing."
            )
        elif theirs < self.chance + _NEAR_CHANCE * (1 - self.chance):
            remark = f"The reference's own accuracy is {theirs:.1%}, little better than guessing."
            advice = "Check the labels and the preprocessing."
            if (share := self.differing / self.rows) > max(self.max_drop, _MOST_DIFFERING):
                doubt = f"{remark} The file picks another class in {share:.0%} of the rows. {advice}"
            else:
                warnings.append(f"{remark} {advice}")
        return Score("accuracy", ours, [self.output], theirs, shortfall, doubt, warnings)
