"""Sequences and optionals, which exist only while lowering."""

import numpy as np
import pytest
from onnx import helper

from converting import Graph, normal
from nesting import branch, loop, subgraph
from onnx2tf_converter import ConversionError, convert


def test_editing_a_sequence():
    g = Graph()
    a, b, d = (g.input(normal(rows, 3)) for rows in (1, 2, 4))
    items = g.SequenceInsert(g.SequenceInsert(g.SequenceConstruct(a, b), d, -1), a)
    items = g.SequenceErase(g.SequenceErase(g.SequenceInsert(items, b, 4), 0))
    g.check(g.ConcatFromSequence(items, axis=0), g.SequenceAt(items, -2), g.SequenceLength(items))


@pytest.mark.parametrize("position", [0, 1, 2, -1])
@pytest.mark.parametrize("split", [2, [1, 3, 2]])
def test_position_known_at_run_time(position, split):
    g = Graph()
    g.check(g.SequenceAt(g.SplitToSequence(g.input(normal(2, 6)), split, axis=1), g.input(position)))


@pytest.mark.parametrize(("split", "keepdims"), [(None, 0), (None, 1), (1, 1)])
@pytest.mark.parametrize("dynamic", [(), (1,)])
@pytest.mark.parametrize("new_axis", [0, 1])
def test_split_and_join(split, keepdims, dynamic, new_axis):
    g = Graph()
    items = g.SplitToSequence(g.input(normal(2, 4, 3), dynamic), split, axis=-2, keepdims=keepdims)
    g.check(g.ConcatFromSequence(items, axis=-1, new_axis=new_axis), g.SequenceAt(items, -1), g.SequenceLength(items))


def test_last_chunk_is_shorter():
    g = Graph()
    g.check(g.SequenceAt(g.SplitToSequence(g.input(normal(7)), 3), 2))


@pytest.mark.parametrize("dynamic", [(), (0,), (0, 1)])
@pytest.mark.parametrize("empty", [True, False])
def test_loop_appends_to_a_sequence(dynamic, empty):
    g = Graph()
    x = g.input(normal(4, 3), dynamic)

    def body(i, go, items, total):
        total = g.Add(total, g.Gather(x, i))
        return [go, g.SequenceInsert(g.SequenceInsert(items, total), g.Neg(total)), total]

    first = g.Gather(x, 0)
    start = g.SequenceEmpty() if empty else g.SequenceConstruct(first)
    items, total = loop(g, g.Gather(g.Shape(x), 0), True, [start, first], body, 2, [list, np.float32])
    g.check(g.ConcatFromSequence(items, axis=1, new_axis=1), g.ConcatFromSequence(items, axis=0), total)


def test_loop_that_reads_its_sequence_needs_a_trip_count():
    def build(g, trips):
        def body(i, go, items):
            return [go, g.SequenceInsert(items, g.Sin(g.SequenceAt(items, -1)))]

        items = loop(g, trips, None, [g.SequenceConstruct(g.input(normal(2)))], body, types=[list])
        return g.ConcatFromSequence(items, axis=0)

    g = Graph()
    g.check(build(g, 3))
    with pytest.raises(ConversionError, match="only append"):
        convert(g.model(build(g, g.input(3))))


@pytest.mark.parametrize("flag", [True, False])
@pytest.mark.parametrize("count", [1, 2])
def test_branches_give_sequences(flag, count):
    g = Graph()
    x = g.input(normal(2))
    items = branch(
        g, g.input(flag), lambda: [g.SequenceConstruct(*[x] * count)], lambda: [g.SequenceConstruct(g.Neg(x))]
    )
    g.check(g.ConcatFromSequence(items, axis=0))


def test_sequence_map():
    g = Graph()
    items = g.SplitToSequence(g.input(normal(5, 2)), [2, 3])
    body = subgraph(g, lambda a, b: [g.Mul(a, b)], np.float32, np.float32)
    g.check(g.ConcatFromSequence(g.SequenceMap(items, g.input(normal(2)), body=body), axis=0))


@pytest.mark.parametrize("flag", [True, False])
def test_optional_that_depends_on_a_branch(flag):
    g = Graph()
    x = g.input(normal(2))
    empty = helper.make_tensor_type_proto(1, [2])
    maybe = branch(g, g.input(flag), lambda: [g.Optional(g.Neg(x))], lambda: [g.Optional(type=empty)])
    g.check(branch(g, g.OptionalHasElement(maybe), lambda: [g.OptionalGetElement(maybe)], lambda: [x]))


def test_sequence_is_no_output():
    g = Graph()
    with pytest.raises(ConversionError, match="not a tensor"):
        convert(g.model(g.SequenceConstruct(g.input(normal(2)))))


def test_empty_part_of_a_dynamic_tensor():
    g = Graph()
    g.check(g.SequenceAt(g.SplitToSequence(g.input(normal(2, 3), (1,)), [0, 2]), 0))
