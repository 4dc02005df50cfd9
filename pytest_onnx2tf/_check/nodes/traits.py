"""What decides how a piece is tried and judged."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from onnx import TensorProto, helper

import pytest_onnx2tf._check.nodes.operators as operators
from pytest_onnx2tf._check.nodes.grids import Grid
from pytest_onnx2tf._check.nodes.pieces import Piece
from pytest_onnx2tf._check.nodes.subject import Subject
from pytest_onnx2tf._source.graph import attribute, walk
from pytest_onnx2tf._source.model import Array


@dataclass(frozen=True)
class Traits:
    """Of a piece's nodes, and of the file's tensors there."""

    op_types: frozenset[str]
    narrow: bool
    """The file has quantized or float16 tensors here."""
    integer_kernels: bool
    """Some of those are quantized activations."""
    half: bool
    """The model itself computes in float16 here."""
    double: bool
    """Or in float64, which holds integers that the float32 of any TFLite file does not."""
    clamps_each_step: bool
    """It has a recurrent layer with a clip, or with hard gates."""

    @property
    def is_linear(self) -> bool:
        return self.op_types <= operators.LINEAR

    @property
    def amplifies(self) -> bool:
        return not self.op_types.isdisjoint(operators.RECURRENT)

    @classmethod
    def of(cls, piece: Piece, subject: Subject, arrays: Iterable[Array]) -> Traits:
        file, nodes = subject.file.graph, subject.model.nodes(piece.model)
        narrow = [tensor for tensor in file.tensors_of(piece.file.steps) if file.is_narrow(tensor)]
        types = {attribute(node, "to") for node in walk(nodes) if node.op_type == "Cast"}
        types |= {helper.np_dtype_to_tensor_dtype(array.dtype) for array in arrays}
        return cls(
            frozenset(subject.model.op_types(nodes)),
            narrow=bool(narrow),
            integer_kernels=any(Grid.of(tensor) and not file.content(tensor).size for tensor in narrow),
            half=TensorProto.FLOAT16 in types,
            double=TensorProto.DOUBLE in types,
            clamps_each_step=any(
                attribute(n, "clip") or b"HardSigmoid" in attribute(n, "activations", ()) for n in nodes
            ),
        )
