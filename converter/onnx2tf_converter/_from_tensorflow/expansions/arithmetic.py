"""Running products, norms, losses, and the rarer elementwise operators."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from onnx2tf_converter._from_tensorflow.expansions.common import Tensor, along, known, size, zero_unless
from onnx2tf_converter._tf import tf


def _running(combine: Callable[[Tensor, Tensor], Tensor], neutral: float) -> Callable[..., Tensor]:
    """Each round doubles the span that an element covers, so n elements take log2(n) rounds."""

    def expand(x: Tensor, axis: Tensor, *, exclusive: bool, reverse: bool) -> Tensor:
        index = known(axis, "axis") % x.shape.rank
        length = size(x, index)

        def shifted(y: Tensor, distance: Any) -> Tensor:
            sources = tf.range(length) + (distance if reverse else -distance)
            inside = (sources >= 0) & (sources < length)
            moved = tf.gather(y, tf.where(inside, sources, 0), axis=index)
            return tf.ensure_shape(
                tf.where(along(inside, index, x.shape.rank), moved, tf.cast(neutral, x.dtype)), x.shape
            )

        def double(span: Any, y: Tensor) -> tuple[Any, Tensor]:
            return span * 2, combine(y, shifted(y, span))

        span, y = 1, shifted(x, 1) if exclusive else x
        if not isinstance(length, int):
            return tf.while_loop(lambda span, _: span < length, double, (span, y))[1]
        while span < length:
            span, y = double(span, y)
        return y

    return expand


def _log_add_exp(a: Tensor, b: Tensor) -> Tensor:
    high = tf.maximum(a, b)
    return tf.where(tf.math.is_inf(high), high, high + tf.math.log1p(tf.exp(tf.minimum(a, b) - high)))


def EuclideanNorm(x: Tensor, axes: Tensor, *, keep_dims: bool) -> Tensor:
    return tf.sqrt(tf.reduce_sum(x * x, axes, keep_dims))


def ApproximateEqual(a: Tensor, b: Tensor, *, tolerance: float) -> Tensor:
    return tf.abs(a - b) < tolerance


def Cross(a: Tensor, b: Tensor) -> Tensor:
    return tf.roll(a * tf.roll(b, -1, -1) - tf.roll(a, -1, -1) * b, -1, -1)


def LinSpace(start: Tensor, stop: Tensor, count: Tensor) -> Tensor:
    step = (stop - start) / tf.cast(tf.maximum(count - 1, 1), start.dtype)
    return start + step * tf.cast(tf.range(count), start.dtype)


def _power_of_two(exponent: Tensor) -> Tensor:
    """In int64. TensorFlow holds a shift to the width of its type."""
    bits = exponent.dtype.size * 8
    powers = tf.constant([2**bit for bit in range(63)] + [-(2**63)], tf.int64)
    return tf.gather(powers, tf.clip_by_value(tf.cast(exponent, tf.int32), 0, bits - 1))


def LeftShift(x: Tensor, shift: Tensor) -> Tensor:
    return tf.cast(tf.cast(x, tf.int64) * _power_of_two(shift), x.dtype)


def RightShift(x: Tensor, shift: Tensor) -> Tensor:
    if x.dtype == tf.uint64:
        return tf.truncatediv(x, tf.cast(_power_of_two(shift), x.dtype))
    wide, divisor = tf.cast(x, tf.int64), _power_of_two(shift)
    # 2**63 has wrapped around, and leaves only the sign.
    return tf.cast(tf.where(divisor < 0, -tf.cast(wide < 0, tf.int64), wide // divisor), x.dtype)


def SoftmaxCrossEntropyWithLogits(logits: Tensor, labels: Tensor) -> list[Tensor]:
    return [-tf.reduce_sum(labels * tf.nn.log_softmax(logits), -1), tf.nn.softmax(logits) - labels]


def SparseSoftmaxCrossEntropyWithLogits(logits: Tensor, labels: Tensor) -> list[Tensor]:
    chosen = tf.one_hot(labels, size(logits, -1), dtype=logits.dtype)
    return [-tf.gather(tf.nn.log_softmax(logits), labels, batch_dims=1), tf.nn.softmax(logits) - chosen]


OTHERS: dict[str, Callable[..., Any]] = {
    "Cumprod": _running(tf.multiply, 1),
    "CumulativeLogsumexp": _running(_log_add_exp, -math.inf),
    "Inv": lambda x: 1 / x,
    "L2Loss": lambda x: tf.reduce_sum(x * x) / 2,
    "Xdivy": lambda x, y: zero_unless(x != 0, x / y),
    "Xlog1py": lambda x, y: zero_unless(x != 0, x * tf.math.log1p(y)),
    "Xlogy": lambda x, y: zero_unless(x != 0, x * tf.math.log(y)),
}
