"""LiteRT's generated readers, on FlatBuffer tables that are several times as quick.

The library's table looks up its vtable and validates a number for each field that is read, which came to a fifth of
the check of a small model. Only the tables of which a file has many are replaced.
"""

from __future__ import annotations

import struct
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers.table import Table

_SIGNED, _UNSIGNED, _SHORT = (struct.Struct(code).unpack_from for code in ("<i", "<I", "<H"))
# Where the schema has these fields in their vtables.
_SUBGRAPHS, _BUFFERS, _OPERATOR_CODES = 8, 12, 6
_TENSORS, _OPERATORS = 4, 10


class _QuickTable(Table):  # type: ignore[misc]
    __slots__ = ("_vtable",)

    def __init__(self, data: bytes, position: int) -> None:
        self.Bytes, self.Pos = data, position  # type: ignore[misc]  # These slots are the untyped base's.
        start = position - _SIGNED(data, position)[0]
        if start < 0:
            raise ValueError("A table's vtable lies before the start of the file.")
        self._vtable = struct.unpack_from(f"<{_SHORT(data, start)[0] // 2}H", data, start)

    def Offset(self, field: int) -> int:
        return self._vtable[field // 2] if field < 2 * len(self._vtable) else 0

    def Get(self, flags: Any, position: int) -> Any:
        return flags.packer_type.unpack_from(self.Bytes, position)[0]

    def Indirect(self, position: int) -> int:
        return position + _UNSIGNED(self.Bytes, position)[0]

    def Vector(self, offset: int) -> int:
        return self.Indirect(self.Pos + offset) + 4

    def VectorLen(self, offset: int) -> int:
        return _UNSIGNED(self.Bytes, self.Indirect(self.Pos + offset))[0]

    def GetVectorAsNumpy(self, flags: Any, offset: int) -> Any:
        dtype = np.dtype(flags.packer_type.format)
        return np.frombuffer(self.Bytes, dtype, self.VectorLen(offset), self.Vector(offset))


def _reader(kind: type, data: bytes, position: int) -> Any:
    reader = kind()
    reader._tab = _QuickTable(data, position)
    return reader


def _element(table: _QuickTable, field: int, index: int, kind: type) -> Any:
    """Of a vector of tables. None if there is no such vector."""
    offset = table.Offset(field)
    return _reader(kind, table.Bytes, table.Indirect(table.Vector(offset) + 4 * int(index))) if offset else None


class _SubGraph(schema.SubGraph):  # type: ignore[misc]
    def Tensors(self, index: int) -> Any:
        return _element(self._tab, _TENSORS, index, schema.Tensor)

    def Operators(self, index: int) -> Any:
        return _element(self._tab, _OPERATORS, index, schema.Operator)


class _Model(schema.Model):  # type: ignore[misc]
    def Subgraphs(self, index: int) -> Any:
        return _element(self._tab, _SUBGRAPHS, index, _SubGraph)

    def Buffers(self, index: int) -> Any:
        return _element(self._tab, _BUFFERS, index, schema.Buffer)

    def OperatorCodes(self, index: int) -> Any:
        return _element(self._tab, _OPERATOR_CODES, index, schema.OperatorCode)


def root(data: bytes) -> Any:
    """The file's model table, which is read lazily."""
    return _reader(_Model, data, _UNSIGNED(data, 0)[0])
