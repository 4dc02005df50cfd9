"""Graphs of the fuzzer's generator, and whether they are what it believes them to be."""

import random

import numpy as np
import onnx

from pytest_onnx2tf._source.references import ONNXRUNTIME
from pytest_onnx2tf.strategies._graphs import make_space
from pytest_onnx2tf.strategies._recipe import Grown, Recipe, grow
from pytest_onnx2tf.strategies._sketch import Sketch
from pytest_onnx2tf.strategies._values import Fill

DATA_DEPENDENT = ("NonZero", "NonMaxSuppression", "Unique")
# The bounds of masked scores say -100, which to a softmax is as good as any lower fill.
MASKED = -100


def grown_graphs(count, **restrictions):
    space = make_space(**restrictions)
    return [grow(space, Recipe.sample(space, random.Random(seed))) for seed in range(count)]


def single_steps(add, row, count, opset=18):
    """Graphs of one block, or of one operator on an extreme input."""
    space, found = make_space(), []
    for seed in range(count):
        g = Sketch(space, opset, "float32", space.longest_side, symbolic=seed % 5 == 4)
        g.rng.seed(seed)
        if g.attempt(lambda g=g: add(g, row)):
            found.append(Grown(tuple(g.nodes), opset, space))
    return found


def assert_as_foretold(grown, kept=None):
    """The graph is valid, and each tensor has the shape, the dtype and the bounds that the generator believes.

    Some bounds follow from a block as a whole, so those of a part of a graph are not held.
    """
    case = grown.case(range(len(grown)) if kept is None else kept)
    onnx.checker.check_model(case.model, full_check=True)
    nodes = [node for position, node in enumerate(grown.nodes) if kept is None or position in kept]
    del case.model.graph.output[:]
    case.model.graph.output.extend(onnx.ValueInfoProto(name=y.name) for node in nodes for y in node.outputs)
    values = ONNXRUNTIME.evaluate(case.model, case.inputs)
    for node in nodes:
        for tensor in node.outputs:
            value, (low, high), slack = values[tensor.name], tensor.bounds, max(1, tensor.magnitude) / 100
            assert value.dtype == tensor.dtype, case
            assert value.shape == tensor.shape or node.op_type in DATA_DEPENDENT, case
            numbers = value.astype(float)
            if any(x.fill is Fill.NON_FINITE for x in node.reads()):
                numbers = numbers[np.isfinite(numbers)]
            if node.op_type in ("Add", "Mul", "Where", "Trilu"):
                numbers = np.maximum(numbers, min(low, MASKED))
            if node.op_type == "Pad":
                numbers = numbers[(numbers > MASKED) | (numbers >= low)]
            assert kept is not None or np.all((low - slack <= numbers) & (numbers <= high + slack)), case
