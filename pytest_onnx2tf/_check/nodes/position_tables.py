"""Tables of which a model reads as many rows as its input is long."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from pytest_onnx2tf._check.nodes.cuts import Cut
from pytest_onnx2tf._check.nodes.operators import ATTENDING, RECURRENT, WEIGHTED
from pytest_onnx2tf._check.nodes.pieces import Piece
from pytest_onnx2tf._check.nodes.subject import Subject
from pytest_onnx2tf._source.graph import attribute

LONGEST_ATTENDED = 2048
"""Attention takes memory by the square of the length."""
MOST_WORK = 1 << 31
"""For a long run: the length times the bytes of the weights that it goes through."""
_MOST_READERS = 3
_FEWEST_ROWS = 9


def rows_of(subject: Subject, step: int) -> int:
    """How many rows a node could take from a constant, if how many it takes depends on a size."""
    model = subject.model
    node = model.graph.nodes[step]
    table = model.weight(node.input[0]) if node.op_type in ("Gather", "Slice") else None
    if table is None or not table.dims or node.output[0] not in model.flow.measured:
        return 0
    if node.op_type == "Gather":
        rows = table.dims[attribute(node, "axis", 0)]
    else:
        axes = model.graph.small_constant(node.input[3]) if any(node.input[3:4]) else None
        rows = table.dims[0 if axes is None else axes.flat[0]]
    return rows if rows >= _FEWEST_ROWS else 0


def longest_input(subject: Subject) -> int:
    """The model refuses what is longer than its shortest table. 0 if it has none."""
    rows = (rows_of(subject, step) for step in range(len(subject.model.flow.steps)))
    return min(filter(None, rows), default=0)


def work(subject: Subject, steps: Iterable[int], length: int) -> int:
    nodes = subject.model.graph.nodes
    return length * subject.model.weight_bytes(step for step in steps if nodes[step].op_type in WEIGHTED | RECURRENT)


def attends(subject: Subject, steps: Iterable[int]) -> bool:
    return any(subject.model.graph.nodes[step].op_type in ATTENDING for step in steps)


def tables_read_by(subject: Subject, piece: Piece) -> set[str]:
    """The names of the tables whose rows the piece takes as given."""
    flow, nodes = subject.model.flow, subject.model.graph.nodes
    sizing = flow.behind(piece.model.frozen, flow.live)[0]
    return {nodes[step].input[0] for step in sizing if rows_of(subject, step)}


def tables_behind(subject: Subject, cuts: Iterable[Cut]) -> set[str]:
    steps = subject.model.flow.behind([cut.value for cut in cuts], ())[0]
    return {subject.model.graph.nodes[step].input[0] for step in steps if rows_of(subject, step)}


def first_readers(subject: Subject, pieces: Sequence[Piece], length: int) -> list[Cut]:
    """The first values that depend on a position table, as far as they can be afforded."""
    found: list[Cut] = []
    for piece in (piece for piece in pieces if tables_read_by(subject, piece)):
        steps = subject.model.flow.behind([piece.output.value], ())[0]
        too_long = work(subject, steps, length) > MOST_WORK or (attends(subject, steps) and length > LONGEST_ATTENDED)
        if too_long or len(found) == _MOST_READERS:
            break
        found.append(piece.output)
    return found
