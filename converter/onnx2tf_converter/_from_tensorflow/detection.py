"""Non-maximum suppression: ONNX's operator where it applies, and a loop where scores decay or overlaps are given."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from onnx2tf_converter._from_tensorflow.builder import F32, I32, I64, Expand, OnnxBuilder, Value
from onnx2tf_converter._from_tensorflow.expansions.common import Tensor, size, sizes, zero_unless
from onnx2tf_converter._tf import tf


def _suppress(g: OnnxBuilder, boxes: Value, scores: Value, limit: Value, overlap: Value, floor: Value | None) -> Value:
    """The rows (batch, class, box) of the boxes that are kept."""
    thresholds = [g.cast(x, F32) for x in (overlap, floor) if x is not None]
    operands = g.cast(boxes, F32), g.cast(scores, F32), g.cast(limit, I64), *thresholds
    return g.node("NonMaxSuppression", operands, [I64])[0].with_shape((None, 3))


def NonMaxSuppressionV3(
    g: OnnxBuilder, boxes: Value, scores: Value, limit: Value, overlap: Value, floor: Value | None = None
) -> Value:
    kept = _suppress(g, g.Unsqueeze(boxes, [0]), g.Unsqueeze(scores, [0, 1]), limit, overlap, floor)
    return g.cast(g.Gather(kept, 2, axis=1), I32).with_shape((None,))


def NonMaxSuppression(g: OnnxBuilder, boxes: Value, scores: Value, limit: Value, *, iou_threshold: float) -> Value:
    return NonMaxSuppressionV3(g, boxes, scores, limit, g.constant(np.array(iou_threshold, F32)))


def NonMaxSuppressionV4(
    g: OnnxBuilder,
    boxes: Value,
    scores: Value,
    limit: Value,
    *thresholds: Value,
    pad_to_max_output_size: bool,
    expand: Expand,
) -> list[Value]:
    kept = NonMaxSuppressionV3(g, boxes, scores, limit, *thresholds)
    return expand(functools.partial(_counted, pad_to_max_output_size), limit, kept)


def NonMaxSuppressionV5(
    g: OnnxBuilder,
    boxes: Value,
    scores: Value,
    limit: Value,
    overlap: Value,
    floor: Value,
    sigma: Value,
    *,
    pad_to_max_output_size: bool,
    expand: Expand,
) -> list[Value]:
    if sigma.const is not None and sigma.const == 0:
        kept = NonMaxSuppressionV3(g, boxes, scores, limit, overlap, floor)
        found = [kept, g.Gather(scores, kept, axis=0).with_shape((None,))]
    else:
        found = expand(_soft_suppression, boxes, scores, limit, overlap, floor, sigma)
    return expand(functools.partial(_counted, pad_to_max_output_size), limit, *found)


def NonMaxSuppressionWithOverlaps(g: OnnxBuilder, *operands: Value, expand: Expand) -> list[Value]:
    def select(overlaps: Tensor, scores: Tensor, limit: Tensor, overlap: Tensor, floor: Tensor) -> Tensor:
        return _greedy(scores, limit, floor, lambda best: (1.0, tf.gather(overlaps, best, axis=1) > overlap))[0]

    return expand(select, *operands)


def _counted(padded: bool, limit: Tensor, *vectors: Tensor) -> list[Tensor]:
    count = tf.size(vectors[0])
    return [*(tf.pad(x, [[0, limit - count]]) if padded else x for x in vectors), count]


def _soft_suppression(
    boxes: Tensor, scores: Tensor, limit: Tensor, overlap: Tensor, floor: Tensor, sigma: Tensor
) -> list[Tensor]:
    low, high = tf.minimum(boxes[:, :2], boxes[:, 2:]), tf.maximum(boxes[:, :2], boxes[:, 2:])
    areas = tf.reduce_prod(high - low, 1)
    rate = zero_unless(sigma > 0, -0.5 / sigma)

    def effect(best: Tensor) -> tuple[Tensor, Tensor]:
        sides = tf.minimum(high, tf.gather(high, best)) - tf.maximum(low, tf.gather(low, best))
        shared = tf.reduce_prod(tf.maximum(sides, 0), 1)
        iou = zero_unless(shared > 0, shared / (areas + tf.gather(areas, best) - shared))
        return tf.exp(rate * iou * iou), (sigma <= 0) & (iou > overlap)

    return _greedy(scores, limit, floor, effect)


def _greedy(
    scores: Tensor, limit: Tensor, floor: Tensor, effect: Callable[[Tensor], tuple[Any, Tensor]]
) -> list[Tensor]:
    """The positions and the scores of the boxes kept. `effect(box)` gives the others' decay, and which are dropped."""
    positions = tf.range(size(scores, 0))

    def priorities(current: Tensor, alive: Tensor) -> Tensor:
        # Decay raises a negative score, and TensorFlow leaves such a box at its old place in the queue.
        return tf.where(alive, tf.minimum(current, scores), -math.inf)

    def proceed(count: Tensor, current: Tensor, alive: Tensor, *_: Tensor) -> Tensor:
        return (count < limit) & tf.reduce_any(alive)

    def take_best(count: Tensor, current: Tensor, alive: Tensor, kept: Tensor) -> list[Tensor]:
        best = tf.argmax(priorities(current, alive), output_type=tf.int32)
        decay, dropped = effect(best)
        others = alive & (positions != best)
        current = tf.where(others, current * decay, current)
        state = current, others & ~dropped & (current > floor), tf.where(positions == count, best, kept)
        return [count + 1, *(tf.ensure_shape(x, scores.shape) for x in state)]

    start = [0, scores, scores > floor, tf.zeros_like(scores, tf.int32)]
    count, final, _, kept = tf.while_loop(proceed, take_best, start)
    return [kept[:count], tf.gather(final, kept[:count])]


def CombinedNonMaxSuppression(
    g: OnnxBuilder,
    boxes: Value,
    scores: Value,
    class_limit: Value,
    total_limit: Value,
    overlap: Value,
    floor: Value,
    *,
    pad_per_class: bool,
    clip_boxes: bool,
    expand: Expand,
) -> list[Value]:
    class_boxes, class_scores = expand(_by_class, boxes, scores)
    kept = _suppress(g, class_boxes, class_scores, class_limit, overlap, floor)

    def best_of_all_classes(boxes: Tensor, scores: Tensor, kept: Tensor, class_limit: Tensor, total: Tensor) -> Any:
        batch, count, classes = sizes(scores)
        total = tf.minimum(total, class_limit * classes) if pad_per_class else total
        rows = _by_class(boxes, scores)[1]
        is_kept = tf.scatter_nd(kept, tf.ones_like(kept[:, 0], tf.int32), tf.shape(rows, tf.int64)) > 0
        candidates = tf.reshape(tf.where(is_kept, rows, -math.inf), [batch, classes * count])
        # The padding makes up for a total that is above the number of candidates.
        best, places = tf.math.top_k(tf.pad(candidates, [[0, 0], [0, total]], constant_values=-math.inf), total)
        valid = best > -math.inf
        places = zero_unless(valid, places)
        labels, box_sets = places // count, size(boxes, 2)
        flat_boxes = tf.reshape(boxes, [batch, count * box_sets, 4])
        corners = tf.gather(flat_boxes, places % count * box_sets + labels % box_sets, batch_dims=1)
        return [
            zero_unless(valid[..., None], tf.clip_by_value(corners, 0, 1) if clip_boxes else corners),
            zero_unless(valid, best),
            tf.cast(labels, tf.float32),
            tf.reduce_sum(tf.cast(valid, tf.int32), 1),
        ]

    return expand(best_of_all_classes, boxes, scores, kept, class_limit, total_limit)


def _by_class(boxes: Tensor, scores: Tensor) -> list[Tensor]:
    """As ONNX takes them. It shares boxes between classes, so a class with boxes of its own counts as an image."""
    batch, count, box_sets, _ = sizes(boxes)
    return [
        tf.reshape(tf.transpose(boxes, [0, 2, 1, 3]), [batch * box_sets, count, 4]),
        tf.reshape(tf.transpose(scores, [0, 2, 1]), [batch * box_sets, size(scores, 2) // box_sets, count]),
    ]


OTHERS = {"NonMaxSuppressionV2": NonMaxSuppressionV3}
