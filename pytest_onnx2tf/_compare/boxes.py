"""A metric for detectors: match the two sides' boxes as sets, by class and overlap."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from pytest_onnx2tf._errors import UsageError, suggest
from pytest_onnx2tf._source.model import Array

Outputs: TypeAlias = Mapping[str, Array]
Pick: TypeAlias = str | Callable[[Outputs], Array]
"""An output's name, or a function that computes the array from one side's outputs."""

_FORMATS = ("xyxy", "xywh", "cxcywh")


class NothingToMatch(float):
    """The metric of a sample on which neither side detects anything. A data set of only those proves nothing."""


@dataclass(frozen=True)
class _Detections:
    corners: Array
    scores: Array
    classes: Array


@dataclass(frozen=True, kw_only=True)
class BoxAgreement:
    """A ``metric``: the share of both sides' clear detections that the other side has too.

    A detection is clear if its score is at least ``threshold + margin``. Its partner needs only ``threshold - margin``,
    so a score that rounding moves across the threshold costs nothing. Each box has at most one partner.

    Args:
        boxes: Shape ``[boxes, 4]``, or ``[images, boxes, 4]``.
        scores: One for each box, or with a last axis of classes, of which the highest counts.
        classes: One for each box. Without it, they come from ``scores``, or else all boxes are of one class.
        box_format: Two corners, in either order of x and y; a corner and a size; or the centre and a size.
        min_iou: The intersection over union from which two boxes are the same.
    """

    boxes: Pick = "boxes"
    scores: Pick = "scores"
    classes: Pick | None = None
    box_format: Literal["xyxy", "xywh", "cxcywh"] = "xyxy"
    threshold: float = 0.5
    margin: float = 0.05
    min_iou: float = 0.5

    def __post_init__(self) -> None:
        if self.box_format not in _FORMATS:
            raise UsageError(f"box_format cannot be {self.box_format!r}. {suggest(self.box_format, _FORMATS)}")
        if not (self.margin >= 0 and 0 < self.min_iou <= 1):
            raise UsageError("margin must be 0 or more, and min_iou above 0 and at most 1.")

    def __call__(self, inputs: Outputs, expected: Outputs, actual: Outputs) -> float:
        theirs, ours = self._by_image(expected), self._by_image(actual)
        if len(theirs) != len(ours) or _has_nan(ours) > _has_nan(theirs):
            return 0.0
        counts = [self._matched(*pair) for pair in zip(theirs, ours)]
        clear = sum(total for _, total in counts)
        return sum(matched for matched, _ in counts) / clear if clear else NothingToMatch(1.0)

    def _by_image(self, outputs: Outputs) -> list[_Detections]:
        boxes, scores = (np.asarray(_picked(pick, outputs), np.float64) for pick in (self.boxes, self.scores))
        places = boxes.shape[:-1]
        if boxes.ndim not in (2, 3) or boxes.shape[-1] != 4 or places not in (scores.shape, scores.shape[:-1]):
            raise UsageError(f"boxes {list(boxes.shape)} and scores {list(scores.shape)} are not one row for each box.")
        classes = np.zeros(places, np.int64)
        if scores.shape != places:
            scores, classes = scores.max(axis=-1), scores.argmax(axis=-1)
        if self.classes is not None:  # A quantized file gives classes as real numbers.
            classes = np.rint(_picked(self.classes, outputs)).reshape(places)
        corners = self._corners(boxes)
        images = zip(corners, scores, classes) if boxes.ndim == 3 else [(corners, scores, classes)]
        return [_Detections(*image) for image in images]

    def _corners(self, boxes: Array) -> Array:
        first, second = boxes[..., :2], boxes[..., 2:]
        if self.box_format == "xywh":
            second = first + second
        elif self.box_format == "cxcywh":
            first, second = first - second / 2, first + second / 2
        return np.concatenate([np.minimum(first, second), np.maximum(first, second)], axis=-1)

    def _matched(self, theirs: _Detections, ours: _Detections) -> tuple[int, int]:
        """How many clear detections have a partner, and how many there are. Those that overlap most pair first."""
        left, right = (np.flatnonzero(side.scores >= self.threshold - self.margin) for side in (theirs, ours))
        left_clear = theirs.scores[left] >= self.threshold + self.margin
        right_clear = ours.scores[right] >= self.threshold + self.margin
        overlap = _iou(theirs.corners[left], ours.corners[right])
        possible = (overlap >= self.min_iou) & (theirs.classes[left, None] == ours.classes[None, right])
        rows, columns = np.nonzero(possible & (left_clear[:, None] | right_clear[None, :]))
        left_paired, right_paired = np.zeros(left.size, bool), np.zeros(right.size, bool)
        for pair in np.argsort(-overlap[rows, columns], kind="stable"):
            if not left_paired[rows[pair]] and not right_paired[columns[pair]]:
                left_paired[rows[pair]] = right_paired[columns[pair]] = True
        clear, paired = np.concatenate([left_clear, right_clear]), np.concatenate([left_paired, right_paired])
        return int(np.count_nonzero(clear & paired)), int(np.count_nonzero(clear))


def _picked(pick: Pick, outputs: Outputs) -> Array:
    if callable(pick):
        return np.asarray(pick(outputs))
    if pick not in outputs:
        raise UsageError(f"The model has no output {pick!r}. {suggest(pick, outputs)}")
    return outputs[pick]


def _has_nan(images: list[_Detections]) -> bool:
    return any(np.isnan(image.scores).any() or np.isnan(image.corners).any() for image in images)


def _iou(left: Array, right: Array) -> Array:
    """Of each box of ``left`` with each of ``right``. Equal boxes overlap wholly, even if they have no area."""
    a, b = left[:, None], right[None, :]
    shared = np.clip(np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2]), 0, None).prod(axis=-1)
    union = (a[..., 2:] - a[..., :2]).prod(axis=-1) + (b[..., 2:] - b[..., :2]).prod(axis=-1) - shared
    equal = (a == b).all(axis=-1).astype(np.float64)
    return np.divide(shared, union, out=equal, where=union > 0)
