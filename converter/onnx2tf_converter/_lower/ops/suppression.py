"""NonMaxSuppression."""

from __future__ import annotations

import numpy as np

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._errors import InvalidModelError

_FLOATS = np.finfo(np.float32)
# With more pairs of a batch and a class than this, the file loops over them.
_MAX_UNROLLED = 2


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
    floor = None if score_threshold is None else c.reshape(score_threshold, [])
    corners = _corners(boxes) if center_point_box else boxes
    rows = c.reshape(scores, [batches * classes, count])

    def select(pair: Tensor, selected: list[Tensor]) -> c.Iteration:
        batch, label = pair / classes, pair % classes
        order = _best_first(c.gather(rows, pair, 0), floor)
        kept = c.gather(order, _survivors(c.gather(c.gather(corners, batch, 0), order, 0), limit, overlap), 0)
        triples = c.stack([c.expand(batch, kept.shape), c.expand(label, kept.shape), kept], 1)
        return c.Iteration([c.concat([*selected, triples], 0)])

    (selected,), _ = c.repeat(select, [c.full([0, 3], 0, c.I32)], batches * classes, _MAX_UNROLLED)
    return c.cast(selected, c.I64)


def _just_above(threshold: Tensor) -> Tensor:
    """The next float32. ONNX suppresses above the threshold, and the kernel from it on."""
    if threshold.const is not None and not 0 <= threshold.const <= 1:
        raise InvalidModelError("its iou_threshold must be between 0 and 1")
    return c.maximum(threshold + threshold * (0.75 * float(_FLOATS.eps)), float(_FLOATS.tiny))


def _corners(boxes: Tensor) -> Tensor:
    # A box of negative size overlaps nothing. The kernel would swap its corners.
    centers, halves = boxes[..., :2], c.relu(boxes[..., 2:]) * 0.5
    return c.concat([centers - halves, centers + halves], -1)


def _best_first(scores: Tensor, floor: Tensor | None) -> Tensor:
    """The positions of the scores above `floor`. Of equal scores ONNX takes the first, and the kernel any."""
    if floor is None:
        return c.top_k(c.where(c.is_nan(scores), -np.inf, scores), scores.size)[1]
    above = c.true_positions(scores > floor)
    return c.gather(above, c.top_k(c.gather(scores, above, 0), above.size)[1], 0)


def _survivors(boxes: Tensor, limit: Tensor, overlap: Tensor) -> Tensor:
    """The positions of the first `limit` boxes that no earlier survivor suppresses."""
    count = boxes.shape[0]
    area = abs(c.reduce("ReduceProd", boxes[:, 2:] - boxes[:, :2], [1], keepdims=False))
    # The kernel selects a box again and again unless it suppresses itself. One that does not suppresses no other
    # either, so it goes around the kernel.
    contested = (area > 0) & (area < float(_FLOATS.max) / 2) & (overlap <= 1)
    ranks = c.where(contested, c.as_tensor(count, c.F32) - c.arange(count, c.F32), 0)
    winners = c.emit("SuppressOverlaps", [boxes, ranks, limit, overlap], [None], c.I32)
    wins = c.segment("SegmentSum", c.full(winners.shape, 1, c.I32), winners, count)
    (most,) = c.dims_of(limit)
    return c.true_positions((wins > 0) | ~contested)[: c.as_size(most)]
