"""Graphs that LiteRT 2.1.2 gets wrong when they are written the plain way. tox's `lowest` environment has it."""

import pytest
from ai_edge_litert.interpreter import Interpreter

from converting import Graph, normal


@pytest.mark.parametrize("group", [1, 4])
@pytest.mark.parametrize(("padding", "dynamic"), [({"pads": [0, 1, 0, 1]}, ()), ({"auto_pad": "SAME_UPPER"}, (2, 3))])
def test_same_convolution_whose_stride_exceeds_its_kernel(group, padding, dynamic):
    g = Graph()
    x = g.input(normal(2, 4, 8, 12), dynamic)
    g.check(g.Conv(x, normal(4, 4 // group, 1, 4), strides=[2, 2], group=group, **padding))


@pytest.mark.parametrize(
    "clamp", [lambda g, x: g.Clip(x, 0.25, 8.0), lambda g, x: g.Clip(x, -3.0, -1.0), lambda g, x: g.Max(0.25, x)]
)
def test_clamp_that_excludes_zero_after_a_convolution(clamp):
    g = Graph()
    g.check(clamp(g, g.Conv(g.input(normal(1, 4, 6, 6)), normal(4, 4, 3, 3))), io_layout="channels_last")


def test_tile_of_int16():
    g = Graph()
    g.check(g.Tile(g.input((normal(2, 3) * 99).astype("int16")), [2, 1]))


@pytest.mark.parametrize(("op_type", "rank"), [("Mul", 5), ("Sub", 6)])
def test_a_broadcast_stays_within_the_rank_of_tflite_runtime_2_14(op_type, rank):
    g = Graph()
    result = getattr(g, op_type)(g.input(normal(*[2] * rank)), g.input(normal(2, 1, 2)))
    interpreter = Interpreter(model_content=g.check(result).tflite)
    shapes = {detail["index"]: detail["shape"] for detail in interpreter.get_tensor_details()}
    (kernel,) = (op for op in interpreter._get_ops_details() if op["op_name"] == op_type.upper())
    assert len(shapes[kernel["outputs"][0]]) < rank
