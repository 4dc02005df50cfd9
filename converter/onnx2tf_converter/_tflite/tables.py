"""The schema's tensor and operator tables, packed in one piece each.

The generated code makes about fifty calls for a table, which comes to a third of a small conversion's time.
A test checks that these read back as the generated ones do.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

from ai_edge_litert import schema_py_generated as schema

# A vtable (its size, the table's size, the position of each field by its number in the schema), then the table.
# Tensor: shape, type, buffer, name, three unused, shape_signature, has_rank.
_TENSOR = struct.Struct("<11H2x iIIIIbB2x")
_TENSOR_VTABLE_BYTES = 24
# Operator: opcode_index, inputs, outputs, builtin_options_type, builtin_options.
_OPERATOR = struct.Struct("<7H2x iIIIIB3x")
_OPERATOR_VTABLE_BYTES = 16
_TABLE_BYTES = 24


def _other_defaults(entry: Any, *packed: str) -> list[tuple[str, Any]]:
    return [(field, default) for field, default in vars(entry).items() if field not in packed]


_TENSOR_DEFAULTS = _other_defaults(schema.TensorT(), "shape", "type", "buffer", "name", "shapeSignature", "hasRank")
_OPERATOR_DEFAULTS = _other_defaults(
    schema.OperatorT(), "opcodeIndex", "inputs", "outputs", "builtinOptionsType", "builtinOptions"
)


def _has_others(entry: Any, defaults: Sequence[tuple[str, Any]]) -> bool:
    """Whether a field is set that only the generated code writes."""
    fields = vars(entry)
    return any(fields[name] is not None if default is None else fields[name] != default for name, default in defaults)


def _vector(numbers: Sequence[int]) -> bytes:
    return struct.pack(f"<I{len(numbers)}i", len(numbers), *numbers)


def _place(builder: Any, block: bytes, vtable_bytes: int) -> int:
    """Write a block as the content of a byte vector, and return the offset of the table in it."""
    return builder.CreateByteVector(block) - 4 - vtable_bytes


class TensorEntry(schema.TensorT):  # type: ignore[misc]
    def Pack(self, builder: Any) -> int:
        if self.shape is None or _has_others(self, _TENSOR_DEFAULTS):
            return super().Pack(builder)
        shape, name = _vector(self.shape), self.name.encode() if isinstance(self.name, str) else self.name or b""
        signature = b"" if self.shapeSignature is None else _vector(self.shapeSignature)
        text = struct.pack("<I", len(name)) + name + bytes(4 - len(name) % 4)
        vtable = (22, _TABLE_BYTES, 4, 20, 8, 12, 0, 0, 0, 16 if signature else 0, 21)
        # A reference counts from its own position, and the vectors follow the table.
        references = (
            _TABLE_BYTES - 4,
            self.buffer,
            _TABLE_BYTES - 12 + len(shape + signature),
            _TABLE_BYTES - 16 + len(shape),
        )
        head = _TENSOR.pack(*vtable, _TENSOR_VTABLE_BYTES, *references, self.type, self.hasRank)
        return _place(builder, head + shape + signature + text, _TENSOR_VTABLE_BYTES)


class OperatorEntry(schema.OperatorT):  # type: ignore[misc]
    def Pack(self, builder: Any) -> int:
        if _has_others(self, _OPERATOR_DEFAULTS):
            return super().Pack(builder)
        options = 0 if self.builtinOptions is None else self.builtinOptions.Pack(builder)
        inputs, outputs = _vector(self.inputs), _vector(self.outputs)
        builder.Prep(4, 0)
        # The builder works from the end of the file, so the options lie past the vectors.
        to_options = _TABLE_BYTES - 16 + len(inputs + outputs) + builder.Offset() - options
        vtable = (14, _TABLE_BYTES, 4, 8, 12, 20, 16 if options else 0)
        references = (_TABLE_BYTES - 8, _TABLE_BYTES - 12 + len(inputs), to_options)
        head = _OPERATOR.pack(*vtable, _OPERATOR_VTABLE_BYTES, self.opcodeIndex, *references, self.builtinOptionsType)
        return _place(builder, head + inputs + outputs, _OPERATOR_VTABLE_BYTES)
