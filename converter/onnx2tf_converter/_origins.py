"""The mapping from a TFLite file back to its ONNX model, kept in the file's own metadata."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ai_edge_litert import schema_py_generated as schema

METADATA_NAME = "onnx2tf_origins"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Origins:
    """Permutations are such that the file's tensor is `onnx_value.transpose(permutation)`."""

    layouts: Mapping[str, tuple[int, ...]]
    """By input and output name."""
    tensors: Mapping[int, tuple[str, tuple[int, ...]]]
    """The ONNX value behind a tensor of the main subgraph, by index."""
    operators: Sequence[str]
    """The ONNX node behind each operator of the main subgraph."""

    def to_bytes(self) -> bytes:
        fields = {"version": FORMAT_VERSION, **vars(self)}
        return json.dumps(fields, separators=(",", ":")).encode()


def read_origins(tflite: bytes) -> Origins | None:
    """None for a file from another converter, or with a record that this release cannot read."""
    model = schema.Model.GetRootAs(tflite)
    for entry in map(model.Metadata, range(model.MetadataLength())):
        if entry.Name() != METADATA_NAME.encode():
            continue
        buffer = model.Buffers(entry.Buffer())
        outside = tflite[buffer.Offset() : buffer.Offset() + buffer.Size()]
        try:
            fields = json.loads(buffer.DataAsNumpy().tobytes() if buffer.DataLength() else outside)
            if fields["version"] != FORMAT_VERSION:
                return None
            return Origins(
                {name: tuple(perm) for name, perm in fields["layouts"].items()},
                {int(index): (name, tuple(perm)) for index, (name, perm) in fields["tensors"].items()},
                tuple(fields["operators"]),
            )
        except (ValueError, KeyError, TypeError):
            return None
    return None
