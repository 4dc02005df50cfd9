"""NonMaxSuppression."""

from __future__ import annotations

import numpy as np

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._errors import InvalidModelError


def NonMaxSuppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_boxes_per_class: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    if (boxes.rank, scores.rank) != (3, 3) or center_point_box not in (0, 1):
        raise InvalidModelError(f"{boxes} and {scores} are not boxes of format {center_point_box} and their scores")
    batches, classes = c.same_size(boxes.shape[0], scores.shape[0]), scores.shape[1]
    count = c.same_size(boxes.shape[1], scores.shape[2])
    boxes = c.reshape(boxes, [batches, count, c.same_size(boxes.shape[2], 4)])
    if max_output_boxes_per_class is None or 0 in (batches, classes, count):
        return c.full([0, 3], 0, c.I64)
    # The kernel allocates as many entries as the limit, and exporters write INT64_MAX for none.
    limit = c.cast(c.clip(c.reshape(max_output_boxes_per_class, []), 0, count), c.I32)
    overlap = _just_above(c.constant(0.0) if iou_threshold is None else c.reshape(iou_threshold, []))
    corners = _corners(boxes) if center_point_box else boxes
    order, ranks = _ranked(c.reshape(scores, [batches * classes, count]), score_threshold)

    def select(pair: Tensor) -> Tensor:
        batch, label = pair / classes, pair % classes
        candidates = c.gather(order, pair, 0)
        operands = [c.gather(c.gather(corners, batch, 0), candidates, 0), c.gather(ranks, pair, 0), limit, overlap]
        kept = c.gather(candidates, c.emit("SuppressOverlaps", operands, [None], c.I32), 0)
        return c.stack([c.expand(batch, kept.shape), c.expand(label, kept.shape), kept], 1)

    return c.cast(c.concat([select(c.constant(pair, c.I32)) for pair in range(batches * classes)], 0), c.I64)


def _just_above(threshold: Tensor) -> Tensor:
    """The next float32. ONNX suppresses above the threshold, and the kernel from it on."""
    if threshold.const is not None and not 0 <= threshold.const <= 1:
        raise InvalidModelError("its iou_threshold must be between 0 and 1")
    floats = np.finfo(np.float32)
    return c.maximum(threshold + threshold * (0.75 * float(floats.eps)), float(floats.tiny))


def _corners(boxes: Tensor) -> Tensor:
    # A box of negative size overlaps nothing. The kernel would swap its corners.
    centers, halves = boxes[..., :2], c.relu(boxes[..., 2:]) * 0.5
    return c.concat([centers - halves, centers + halves], -1)


def _ranked(scores: Tensor, threshold: Tensor | None) -> tuple[Tensor, Tensor]:
    """The boxes of each row from best to worst, and distinct scores for them: positive, or 0 to leave one out.

    Of equal scores ONNX takes the first, and the kernel any.
    """
    count = scores.shape[1]
    ordered, order = c.top_k(c.where(c.is_nan(scores), -np.inf, scores), count)
    ranks = c.cast(c.as_tensor(count, c.I32) - c.arange(count), c.F32)
    if threshold is None:
        return order, c.expand(ranks, scores.shape)
    return order, c.where(ordered > c.reshape(threshold, []), ranks, 0)
