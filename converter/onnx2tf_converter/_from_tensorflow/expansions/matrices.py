"""The diagonals of matrices."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx2tf_converter._from_tensorflow.expansions.common import Tensor, known, size, sizes
from onnx2tf_converter._tf import tf

# The operators that came before the attribute `align`.
_LEFT = "LEFT_LEFT"


@dataclass(frozen=True)
class _Band:
    """The diagonals from `low` to `high`, packed as rows of one length, the highest first."""

    low: int
    high: int
    align: str
    """To which side the short diagonals above the main one are moved in their rows, and those below it."""

    @classmethod
    def of(cls, k: Tensor, align: str) -> _Band:
        offsets = np.ravel(known(k, "diagonals")).tolist()
        return cls(offsets[0], offsets[-1], align)

    def longest(self, rows: Any, columns: Any) -> Tensor:
        return tf.minimum(rows + min(self.high, 0), columns - max(self.low, 0))

    def lengths(self, offsets: Tensor, rows: Any, columns: Any) -> Tensor:
        return tf.minimum(rows + tf.minimum(offsets, 0), columns - tf.maximum(offsets, 0))

    def starts(self, offsets: Tensor, rows: Any, columns: Any) -> Tensor:
        """Where in its row each diagonal starts."""
        spare = self.longest(rows, columns) - self.lengths(offsets, rows, columns)
        above, below = (spare if side == "RIGHT" else 0 for side in self.align.split("_"))
        return tf.where(offsets >= 0, above, below)

    def unpack(self, packed: Tensor, rows: Any, columns: Any, others: Tensor) -> Tensor:
        row, column = tf.range(rows)[:, None], tf.range(columns)
        offsets = column - row
        inside = (offsets >= self.low) & (offsets <= self.high)
        places = tf.minimum(row, column) + self.starts(offsets, rows, columns)
        positions = (self.high - offsets) * size(packed, -1) + places
        flat = packed if self.low == self.high else _merge_last_two(packed)
        return tf.where(inside, tf.gather(flat, tf.where(inside, positions, 0), axis=-1), others)


def _merge_last_two(x: Tensor) -> Tensor:
    *batch, rows, columns = sizes(x)
    return tf.reshape(x, [*batch, rows * columns])


def MatrixDiagV3(
    diagonals: Tensor, k: Tensor = 0, rows: Tensor = -1, columns: Tensor = -1, fill: Tensor = 0, *, align: str = _LEFT
) -> Tensor:
    band = _Band.of(tf.convert_to_tensor(k), align)
    least_rows, least_columns = size(diagonals, -1) - min(band.high, 0), size(diagonals, -1) + max(band.low, 0)
    # With neither size given the matrix is square, and with one given the other is as small as it can be.
    square = tf.where(tf.maximum(rows, columns) < 0, tf.maximum(least_rows, least_columns), 0)
    rows = tf.maximum(tf.maximum(rows, least_rows), square)
    columns = tf.maximum(tf.maximum(columns, least_columns), square)
    return band.unpack(diagonals, rows, columns, tf.cast(fill, diagonals.dtype))


def MatrixSetDiagV3(x: Tensor, diagonals: Tensor, k: Tensor = 0, *, align: str = _LEFT) -> Tensor:
    return _Band.of(tf.convert_to_tensor(k), align).unpack(diagonals, size(x, -2), size(x, -1), x)


def MatrixDiagPartV3(x: Tensor, k: Tensor = 0, fill: Tensor = 0, *, align: str = _LEFT) -> Tensor:
    band = _Band.of(tf.convert_to_tensor(k), align)
    rows, columns = sizes(x)[-2:]
    offsets = tf.constant(band.low) if band.low == band.high else tf.range(band.high, band.low - 1, -1)[:, None]
    places = tf.range(band.longest(rows, columns)) - band.starts(offsets, rows, columns)
    inside = (places >= 0) & (places < band.lengths(offsets, rows, columns))
    positions = (places + tf.maximum(-offsets, 0)) * columns + places + tf.maximum(offsets, 0)
    entries = tf.gather(_merge_last_two(x), tf.where(inside, positions, 0), axis=-1)
    return entries if band.low == band.high else tf.where(inside, entries, tf.cast(fill, x.dtype))


def Diag(x: Tensor) -> Tensor:
    return tf.reshape(MatrixDiagV3(tf.reshape(x, [-1])), sizes(x) * 2)


def DiagPart(x: Tensor) -> Tensor:
    shape = sizes(x)[: x.shape.rank // 2]
    return tf.reshape(MatrixDiagPartV3(tf.reshape(x, [math.prod(shape)] * 2)), shape)


OTHERS = {
    **dict.fromkeys(("MatrixDiag", "MatrixDiagV2"), MatrixDiagV3),
    **dict.fromkeys(("MatrixDiagPart", "MatrixDiagPartV2"), MatrixDiagPartV3),
    **dict.fromkeys(("MatrixSetDiag", "MatrixSetDiagV2"), MatrixSetDiagV3),
}
