"""The error of each value that a file shares with its model, in one whole run. Runs in the worker."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from pytest_onnx2tf._check.nodes.cuts import Cut
from pytest_onnx2tf._check.nodes.excerpt import Form
from pytest_onnx2tf._check.nodes.grids import dtype_of
from pytest_onnx2tf._check.nodes.pieces import Piece, split
from pytest_onnx2tf._check.nodes.settling import find_cuts
from pytest_onnx2tf._check.nodes.subject import Subject, SubjectSpec
from pytest_onnx2tf._check.nodes.values import Values
from pytest_onnx2tf._compare.criteria import default_criterion
from pytest_onnx2tf._compare.measures import compare
from pytest_onnx2tf._compare.precision import Precision
from pytest_onnx2tf._record.record import Layer
from pytest_onnx2tf._source.graph import name_of
from pytest_onnx2tf._source.model import Array, Sample

_CLAMPED_INFINITY = 1e37


def measure_layers(
    request: SubjectSpec, sample: Sample, cuts: Sequence[Cut] | None, precision: Precision
) -> tuple[Layer, ...]:
    """In graph order. Without ``cuts``, they are found first."""
    subject = request.open(sample)
    with np.errstate(all="ignore"):
        cuts = find_cuts(subject, sample)[0] if cuts is None else cuts
        pieces = split(subject.model.flow, subject.file.flow, subject.interface, cuts)
        layers = (_layer(subject, *compared, precision) for compared in side_by_side(subject, sample, pieces))
        return tuple({layer.value: layer for layer in layers}.values())


def side_by_side(subject: Subject, sample: Sample, pieces: Sequence[Piece]) -> Iterator[tuple[Cut, Array, Array]]:
    """The result of each piece in a whole run of the model, and in one of the file, both in the model's terms."""
    file = subject.file.in_form(Form.REAL)
    values, tensors = Values(subject.model, sample), Values(file, subject.interface.feed(sample, file))
    in_model = values.each(pieces, Piece.values, lambda piece: piece.model.steps)
    in_file = tensors.each(pieces, Piece.tensors, lambda piece: piece.file.steps)
    for piece, _ in zip(in_model, in_file):
        cut = piece.output
        if cut.value in values.known and values.known[cut.value].dtype.kind in "fiub":
            expected = cut.comparable(values.known[cut.value], file)
            yield cut, expected, unclamped(expected, cut.from_file(tensors.known[cut.tensor], expected, file))


def unclamped(expected: Array, actual: Array) -> Array:
    """Some kernels keep the largest float in place of an infinity, which does no harm on the way."""
    if expected.shape != actual.shape or expected.dtype.kind != "f" or not np.isinf(expected).any():
        return actual
    return np.where(np.abs(actual) > _CLAMPED_INFINITY, np.copysign(np.inf, actual), actual)


def _layer(subject: Subject, cut: Cut, expected: Array, actual: Array, precision: Precision) -> Layer:
    graph = subject.model.graph
    node = graph.nodes[graph.producer[cut.value]]
    criterion = default_criterion(graph, cut.value, expected.dtype, precision)
    # Inside a file, a flag or an index may be kept in any type.
    found = compare(cut.value, expected, actual.astype(expected.dtype, copy=False), criterion)
    dtype = str(dtype_of(subject.file.graph.tensors[cut.tensor]))
    errors = found.max_abs_error, found.relative_error, found.snr_db
    return Layer(name_of(node), node.op_type, cut.value, found.passed, expected.shape, dtype, *errors)
