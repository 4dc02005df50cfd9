"""The bytes of a TFLite file, from LiteRT's own schema classes.

The weights never pass through the FlatBuffers builder, which would copy them several times and align them to only 4
bytes. They follow the tables, and each buffer's table is pointed at its data afterwards. A reference in a FlatBuffer
may point anywhere forward, so that is an ordinary file. Only past 2 GB does it need `Buffer.offset` and `size`.
"""

from __future__ import annotations

import io
import struct
from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np

from onnx2tf_converter._graph import Array

_ALIGNMENT = 16
_MAX_FLATBUFFER_BYTES = 2**31 - 2**27


class _Buffer:
    """Takes the place of the schema's BufferT, and remembers where its fields went."""

    def __init__(self, data: Array | None, outside: bool) -> None:
        self.data, self.outside = data, outside
        self.field_from_end = 0

    def Pack(self, builder: Any) -> int:
        builder.StartObject(3)
        if self.data is not None and self.outside:
            builder.PrependUint64Slot(2, self.data.nbytes, 0)
            builder.PrependUint64Slot(1, 1, 0)
        elif self.data is not None:
            builder.PrependUint32Slot(0, 1, 0)
        self.field_from_end = builder.Offset()
        return builder.EndObject()


def serialize(model: Any, weights: Sequence[Array | None]) -> bytes:
    """`model` is a ModelT, and `weights` are the contents of its buffers."""
    outside = sum(data.nbytes + 2 * _ALIGNMENT for data in weights if data is not None) > _MAX_FLATBUFFER_BYTES
    model.buffers = buffers = [_Buffer(data, outside) for data in weights]
    builder = flatbuffers.Builder(4096)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    tables = bytearray(builder.Output())
    placed, end = [], len(tables)
    for buffer in buffers:
        if buffer.data is None:
            continue
        # The data of a vector follows its 4-byte length.
        start = -(-(end + 4) // _ALIGNMENT) * _ALIGNMENT
        field = len(tables) - buffer.field_from_end
        struct.pack_into("<Q" if outside else "<I", tables, field, start if outside else start - 4 - field)
        placed.append((start, buffer.data))
        end = start + buffer.data.nbytes
    # XNNPACK may read a few bytes past the end of a tensor.
    end += _ALIGNMENT
    file = io.BytesIO()
    file.seek(end - 1)
    file.write(b"\0")
    with file.getbuffer() as view:
        view[: len(tables)] = tables
        for start, data in placed:
            struct.pack_into("<I", view, start - 4, 0 if outside else data.nbytes)
            _copy(data, np.ndarray(data.shape, data.dtype.newbyteorder("<"), view, start))
    return file.getvalue()


def _copy(source: Array, target: Array) -> None:
    """A transposed matrix goes in bands that fit the cache, which is several times faster than in one go."""
    if source.ndim == 2 and not source.flags.c_contiguous:
        for column in range(0, source.shape[1], 64):
            target[:, column : column + 64] = source[:, column : column + 64]
    else:
        target[...] = source
