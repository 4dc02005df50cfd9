"""Reshapes and transposes that together are one operator of TFLite, or nearly so."""

from __future__ import annotations

from pytest_onnx2tf.strategies._blocks.entry import Block
from pytest_onnx2tf.strategies._blocks.layers import conv
from pytest_onnx2tf.strategies._blocks.writer import Miss, Writer
from pytest_onnx2tf.strategies._tensor import DrawnTensor, is_static, resized


def _with_channels(b: Writer, x: DrawnTensor, channels: int) -> DrawnTensor:
    if b.g.allows("Conv") and b.g.chance(0.6):
        return conv(b, x, channels)
    return b.fresh(*resized(x.shape, 1, channels))


def _in_tiles(b: Writer, x: DrawnTensor, rows: int, columns: int) -> DrawnTensor:
    """`x`, if tiles of this size cover it, or else an image that they do cover."""
    if is_static(*x.shape[1:]) and x.shape[2] % rows == 0 and x.shape[3] % columns == 0:
        return x
    return b.fresh(x.shape[0], b.g.between(1, 3), rows * b.g.between(1, 3), columns * b.g.between(1, 3))


def _factors(b: Writer) -> tuple[int, int]:
    factor = b.g.choose(2, 2, 2, 3)
    return factor, b.g.choose(1, factor + 1) if b.misses(Miss.CONSTANT) else factor


def pixel_shuffle(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """With the channels outermost, as in PyTorch, or innermost, as in TensorFlow."""
    (rows, columns), channels = _factors(b), b.g.between(1, 3)
    x = _with_channels(b, x, channels * rows * columns)
    batch, _, height, width = x.shape
    if b.g.chance(0.65):
        moved = b.transpose(b.reshape(x, batch, channels, rows, columns, height, width), 0, 1, 4, 2, 5, 3)
    else:
        moved = b.transpose(b.reshape(x, batch, rows, columns, channels, height, width), 0, 3, 4, 1, 5, 2)
    return b.reshape(moved, batch, channels, height * rows, width * columns)


def pixel_unshuffle(b: Writer, x: DrawnTensor) -> DrawnTensor:
    rows, columns = _factors(b)
    x = _in_tiles(b, x, rows, columns)
    batch, channels, height, width = x.shape
    tiles = b.reshape(x, batch, channels, height // rows, rows, width // columns, columns)
    moved = b.transpose(tiles, *b.g.choose((0, 1, 3, 5, 2, 4), (0, 3, 5, 1, 2, 4)))
    return b.reshape(moved, batch, channels * rows * columns, height // rows, width // columns)


def channel_shuffle(b: Writer, x: DrawnTensor) -> DrawnTensor:
    groups, each = b.g.choose(2, 2, 3), b.g.choose(2, 3, 4)
    x = _with_channels(b, x, groups * each)
    grouped = b.reshape(x, *resized(x.shape, 1, groups, each))
    shuffled = b.reshape(b.transpose(grouped, 0, 2, 1, *range(3, grouped.rank)), *x.shape)
    after = b.g.choose("nothing", "conv", "conv", "split")
    if after == "split":
        return b.g.one_of(b.split(shuffled, 1, each, (groups - 1) * each))
    if after == "conv":
        return conv(b, shuffled, groups * each, b.g.choose(1, 3), groups=b.g.choose(1, groups, groups * each))
    return shuffled


def strided_slices(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """Space to depth by four slices. YOLOv5 takes them by columns, and the operator by rows."""
    x = _in_tiles(b, x, 2, 2)
    corners = b.g.choose(((0, 0), (1, 0), (0, 1), (1, 1)), ((0, 0), (0, 1), (1, 0), (1, 1)))
    return b.concat([b.slice(x, {2: slice(top, None, 2), 3: slice(left, None, 2)}) for top, left in corners], 1)


def window_partition(b: Writer, x: DrawnTensor) -> DrawnTensor:
    rows, columns = _factors(b)
    x = _in_tiles(b, x, rows, columns)
    batch, channels, height, width = x.shape
    tiles = b.reshape(b.transpose(x, 0, 2, 3, 1), batch, height // rows, rows, width // columns, columns, channels)
    windows = b.transpose(tiles, 0, 1, 3, 2, 4, 5)
    return b.reshape(windows, batch * height * width // (rows * columns), rows * columns, channels)


def roll(b: Writer, x: DrawnTensor) -> DrawnTensor:
    axis = b.g.axis(x)
    shift = b.g.between(1, x.shape[axis] - 1)
    return b.concat([b.slice(x, {axis: slice(-shift, None)}), b.slice(x, {axis: slice(0, -shift)})], axis)


BLOCKS = [
    Block(pixel_shuffle, (4,), 3),
    Block(pixel_unshuffle, (4,), 2),
    Block(channel_shuffle, (4, 4, 4, 3), 3),
    Block(strided_slices, (4,), 1.2),
    Block(window_partition, (4,), 0.8),
    Block(roll, weight=0.6),
]
