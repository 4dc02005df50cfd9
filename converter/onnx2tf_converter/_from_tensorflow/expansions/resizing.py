"""Resizing and cropping. ONNX's Resize has other edges and kernels than these, so each is a weighted sum of rows."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from onnx2tf_converter._from_tensorflow.expansions import common
from onnx2tf_converter._from_tensorflow.expansions.common import Tensor, floats, zero_unless
from onnx2tf_converter._tf import tf

# The bicubic kernel is read from a table with this many steps between two pixels.
_CUBIC_STEPS = 1024


def _resample(images: Tensor, size: Tensor, taps: Callable[[int, Tensor, Tensor], tuple[Tensor, Tensor]]) -> Tensor:
    """`taps(axis, old size, new size)` gives, for each new pixel, the positions that it reads and their weights."""
    x = floats(images)
    for axis in (1, 2):
        old = common.size(x, axis)
        positions, weights = taps(axis, floats(old), size[axis - 1])
        rows = tf.gather(x, tf.clip_by_value(tf.cast(positions, tf.int32), 0, old - 1), axis=axis)
        x = tf.reduce_sum(rows * weights[(..., *[None] * (3 - axis))], axis + 1)
    return x


def _column(count: Tensor) -> Tensor:
    return floats(tf.range(count))[:, None]


def _row(count: Tensor) -> Tensor:
    return floats(tf.range(tf.cast(count, tf.int32)))


def _step(old: Tensor, new: Tensor, align_corners: bool) -> Tensor:
    new = floats(new)
    return tf.where(new > 1, (old - 1) / tf.maximum(new - 1, 1), old) if align_corners else old / new


def _normalized(weights: Tensor) -> Tensor:
    return tf.math.divide_no_nan(weights, tf.reduce_sum(weights, 1, keepdims=True))


def _cubic(x: Tensor, a: float = -0.5) -> Tensor:
    near = ((a + 2) * x - (a + 3)) * x * x + 1
    far = ((a * x - 5 * a) * x + 8 * a) * x - 4 * a
    return zero_unless(x < 2, tf.where(x < 1, near, far))


def _mitchell(x: Tensor) -> Tensor:
    near = (7 / 6 * x - 2) * x * x + 8 / 9
    far = ((2 - 7 / 18 * x) * x - 10 / 3) * x + 16 / 9
    return zero_unless(x < 2, tf.where(x < 1, near, far))


def _lanczos(radius: int, x: Tensor) -> Tensor:
    angle = math.pi * tf.maximum(x, 1e-3)
    wave = radius * tf.sin(angle) * tf.sin(angle / radius) / (angle * angle)
    return zero_unless(x <= radius, tf.where(x <= 1e-3, 1.0, wave))


# The radius of each kernel, and its weight at a distance.
_KERNELS: dict[str, tuple[float, Callable[[Tensor], Tensor]]] = {
    **{f"lanczos{radius}": (radius, functools.partial(_lanczos, radius)) for radius in (1, 3, 5)},
    "box": (1, lambda x: (tf.sign(0.5 - x) + 1) / 2),
    "gaussian": (1.5, lambda x: zero_unless(x < 1.5, tf.exp(-2 * x * x))),
    "keyscubic": (2, _cubic),
    "mitchellcubic": (2, _mitchell),
    "triangle": (1, lambda x: tf.maximum(1 - x, 0)),
}


def ResizeBicubic(images: Tensor, size: Tensor, *, align_corners: bool, half_pixel_centers: bool) -> Tensor:
    def taps(axis: int, old: Tensor, new: Tensor) -> tuple[Tensor, Tensor]:
        shift = 0.5 if half_pixel_centers else 0.0
        centers = (_column(new) + shift) * _step(old, new, align_corners) - shift
        before = tf.floor(centers)
        offsets = tf.constant([-1.0, 0.0, 1.0, 2.0])
        distances = tf.abs(tf.round((centers - before) * _CUBIC_STEPS) / _CUBIC_STEPS - offsets)
        positions = before + offsets
        if not half_pixel_centers:
            return positions, _cubic(distances, -0.75)
        return positions, _normalized(zero_unless((positions >= 0) & (positions < old), _cubic(distances)))

    return _resample(images, size, taps)


def ResizeArea(images: Tensor, size: Tensor, *, align_corners: bool) -> Tensor:
    def taps(axis: int, old: Tensor, new: Tensor) -> tuple[Tensor, Tensor]:
        step = _step(old, new, align_corners)
        start, stop = _column(new) * step, (_column(new) + 1) * step
        positions = tf.floor(start) + _row(tf.math.ceil(step) + 1)
        return positions, tf.maximum(tf.minimum(positions + 1, stop) - tf.maximum(positions, start), 0) / step

    return _resample(images, size, taps)


def ScaleAndTranslate(
    images: Tensor, size: Tensor, scale: Tensor, translation: Tensor, *, kernel_type: str, antialias: bool
) -> Tensor:
    radius, kernel = _KERNELS[kernel_type.lower()]

    def taps(axis: int, old: Tensor, new: Tensor) -> tuple[Tensor, Tensor]:
        step = 1 / scale[axis - 1]
        width = tf.maximum(step, 1) if antialias else tf.constant(1.0)
        centers = (_column(new) + 0.5) * step - step * translation[axis - 1]
        positions = tf.math.ceil(centers - radius * width - 0.5) + _row(tf.floor(2 * radius * width) + 1)
        weights = kernel(tf.abs((positions + 0.5 - centers) * (1 / width)))
        inside = (positions >= 0) & (positions < old) & (centers >= 0) & (centers <= old)
        return positions, _normalized(zero_unless(inside, weights))

    return _resample(images, size, taps)


def CropAndResize(
    images: Tensor, boxes: Tensor, box_images: Tensor, crop_size: Tensor, *, method: str, extrapolation_value: float
) -> Tensor:
    _, height, width, channels = common.sizes(images)
    pixels = tf.reshape(floats(images), [-1, channels])
    y, y_inside = _crop_positions(boxes[:, 0:1], boxes[:, 2:3], height, crop_size[0])
    x, x_inside = _crop_positions(boxes[:, 1:2], boxes[:, 3:4], width, crop_size[1])

    def read(rows: Tensor, columns: Tensor) -> Tensor:
        starts = (box_images[:, None] * height + tf.cast(rows, tf.int32)) * width
        return tf.gather(pixels, starts[:, :, None] + tf.cast(columns, tf.int32)[:, None, :])

    def read_between_columns(rows: Tensor) -> Tensor:
        left, right = read(rows, tf.floor(x)), read(rows, tf.math.ceil(x))
        return left + (right - left) * (x - tf.floor(x))[:, None, :, None]

    if method == "nearest":
        crops = read(tf.floor(y + 0.5), tf.floor(x + 0.5))
    else:
        top, bottom = read_between_columns(tf.floor(y)), read_between_columns(tf.math.ceil(y))
        crops = top + (bottom - top) * (y - tf.floor(y))[:, :, None, None]
    return tf.where(y_inside[:, :, None, None] & x_inside[:, None, :, None], crops, extrapolation_value)


def _crop_positions(start: Tensor, stop: Tensor, extent: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
    """Where each box is sampled, and whether that is in the image. The order of the steps decides that at the edge."""
    last = floats(extent - 1)
    step = (stop - start) * last / floats(tf.maximum(count - 1, 1))
    positions = tf.where(count > 1, start * last + _row(count) * step, 0.5 * (start + stop) * last)
    inside = (positions >= 0) & (positions <= last)
    return zero_unless(inside, positions), inside


def ImageProjectiveTransformV3(
    images: Tensor, transforms: Tensor, size: Tensor, fill: Tensor = 0.0, *, interpolation: str, fill_mode: str
) -> Tensor:
    batch, height, width, channels = common.sizes(images)
    pixels = tf.reshape(floats(images), [-1, channels])
    row, column = _column(size[0]), _row(size[1])
    a0, a1, a2, b0, b1, b2, c0, c1 = tf.unstack(transforms[:, :, None, None], 8, 1)
    depth = c0 * column + c1 * row + 1
    x = _brought_inside(tf.math.divide_no_nan(a0 * column + a1 * row + a2, depth), floats(width), fill_mode)
    y = _brought_inside(tf.math.divide_no_nan(b0 * column + b1 * row + b2, depth), floats(height), fill_mode)

    def read(rows: Tensor, columns: Tensor) -> Tensor:
        inside = (rows >= 0) & (rows < floats(height)) & (columns >= 0) & (columns < floats(width)) & (depth != 0)
        rows, columns = (tf.cast(zero_unless(inside, position), tf.int32) for position in (rows, columns))
        found = tf.gather(pixels, (tf.range(batch)[:, None, None] * height + rows) * width + columns)
        return tf.where(inside[..., None], found, fill)

    if interpolation == "NEAREST":
        return read(*(tf.sign(position) * tf.floor(tf.abs(position) + 0.5) for position in (y, x)))
    top, left = tf.floor(y), tf.floor(x)
    down, right = (y - top)[..., None], (x - left)[..., None]
    upper, lower = ((1 - right) * read(rows, left) + right * read(rows, left + 1) for rows in (top, top + 1))
    return (1 - down) * upper + down * lower


def _brought_inside(position: Tensor, extent: Tensor, fill_mode: str) -> Tensor:
    if fill_mode == "CONSTANT":
        return position
    outside = (position < 0) | (position > extent - 1)
    if fill_mode == "WRAP":
        # TensorFlow counts whole turns as if the image were a pixel shorter.
        turns = tf.floor(tf.math.divide_no_nan(tf.abs(position), extent - 1))
        position += zero_unless(outside, extent * tf.where(position < 0, turns + 1, -turns))
    elif fill_mode == "REFLECT":
        phase = position % (2 * extent)
        position = tf.where(outside, tf.where(phase < extent, phase, 2 * extent - 1 - phase), position)
    return tf.clip_by_value(position, 0, extent - 1)


OTHERS = {"ImageProjectiveTransformV2": ImageProjectiveTransformV3}
