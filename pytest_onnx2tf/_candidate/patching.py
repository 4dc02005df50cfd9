"""Change what a TFLite file takes for its entry point or its outputs, without packing it again.

Only a few offsets change, so this is quick at any size, and weights that are stored after the FlatBuffer stay put.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence

from pytest_onnx2tf._candidate.quick_tables import root

# Where the schema's tables keep these fields.
_MODEL_SUBGRAPHS, _MODEL_SIGNATURES, _SIGNATURE_SUBGRAPH, _SUBGRAPH_OUTPUTS = 8, 18, 12, 8
_WORD = struct.Struct("<I")


def with_main_signature(data: bytes, position: int) -> bytes:
    """The file, of the same size, with that signature as its only one and as the subgraph that runtimes run."""
    model, changed = root(data), bytearray(data)
    signature = model.SignatureDefs(position)
    if subgraph := signature.SubgraphIndex():
        subgraphs = model._tab.Vector(model._tab.Offset(_MODEL_SUBGRAPHS))
        _point(changed, subgraphs, model.Subgraphs(subgraph)._tab.Pos)
        _point(changed, subgraphs + subgraph * _WORD.size, model.Subgraphs(0)._tab.Pos)
        _WORD.pack_into(changed, signature._tab.Pos + signature._tab.Offset(_SIGNATURE_SUBGRAPH), 0)
    signatures = model._tab.Vector(model._tab.Offset(_MODEL_SIGNATURES))
    _point(changed, signatures, signature._tab.Pos)
    _set_length(changed, signatures, 1)
    return bytes(changed)


def with_outputs(data: bytes, tensors: Sequence[int]) -> bytes:
    """The file with these tensors of its main graph as its outputs, and with no signature."""
    model, changed = root(data), bytearray(data)
    changed += bytes(-len(changed) % _WORD.size)
    graph = model.Subgraphs(0)._tab
    _point(changed, graph.Pos + graph.Offset(_SUBGRAPH_OUTPUTS), len(changed))
    changed += b"".join(map(_WORD.pack, [len(tensors), *tensors]))
    if model.SignatureDefsLength():
        _set_length(changed, model._tab.Vector(model._tab.Offset(_MODEL_SIGNATURES)), 0)
    return bytes(changed)


def _point(data: bytearray, slot: int, target: int) -> None:
    _WORD.pack_into(data, slot, target - slot)


def _set_length(data: bytearray, vector: int, length: int) -> None:
    _WORD.pack_into(data, vector - _WORD.size, length)
