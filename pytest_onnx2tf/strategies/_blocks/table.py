"""All the blocks, and how one is added to a graph: exactly, or as a near miss."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from pytest_onnx2tf.strategies._blocks import (
    activations,
    decoders,
    idioms,
    layers,
    norms,
    quantized,
    rewrites,
    shuffles,
    sizes,
    transformers,
)
from pytest_onnx2tf.strategies._blocks.entry import Block
from pytest_onnx2tf.strategies._blocks.writer import DTYPE, Miss, Writer
from pytest_onnx2tf.strategies._operators import table as operators
from pytest_onnx2tf.strategies._sketch import Node, Sketch
from pytest_onnx2tf.strategies._tensor import DrawnTensor, require
from pytest_onnx2tf.strategies._values import Fill, HardValues

BLOCKS: tuple[Block, ...] = (
    *layers.BLOCKS,
    *activations.BLOCKS,
    *norms.BLOCKS,
    *transformers.BLOCKS,
    *decoders.BLOCKS,
    *shuffles.BLOCKS,
    *sizes.BLOCKS,
    *quantized.BLOCKS,
    *rewrites.BLOCKS,
    *idioms.BLOCKS,
)
_CUMULATIVE_WEIGHTS = list(itertools.accumulate(block.weight for block in BLOCKS))
_MISS_WEIGHTS = {
    Miss.CONSTANT: 4,
    Miss.AXIS: 4,
    Miss.ORDER: 2.5,
    Miss.OPERAND: 2,
    Miss.CONSTANT_SHAPE: 2,
    Miss.OPERATOR: 1.5,
}
# A block that is no near miss may still have a second reader, and any may share its weights.
_NEAR_MISS, _SECOND_READER, _SHARED_CONSTANT = 0.5, 0.5, 0.2
_LARGEST_INPUT, _LONGEST_SIDE = 32, 130
_ATTEMPTS = 8


def add_block(g: Sketch, block: Block | None = None) -> DrawnTensor | None:
    """Add `block`, or any. The restrictions may leave no way to write it."""
    require(DTYPE in g.space.dtypes)
    chosen = block or g.rng.choices(BLOCKS, cum_weights=_CUMULATIVE_WEIGHTS)[0]
    near_miss = g.chance(_NEAR_MISS)
    for attempt in range(_ATTEMPTS):
        continues = attempt < 2 and g.chance(0.5)
        if result := g.attempt(lambda: _write(g, chosen, _operand(g, chosen, continues), near_miss)):  # noqa: B023
            return result
    return None


def _operand(g: Sketch, block: Block, continues: bool) -> DrawnTensor:
    if continues and g.pool:
        x = g.pool[-1]
        if x.dtype == DTYPE and x.rank in block.ranks and x.magnitude <= _LARGEST_INPUT:
            return x
    rank = g.one_of(block.ranks)
    shape = g.long_shape(rank, _LONGEST_SIDE) if g.chance(0.1) else g.new_shape(rank)
    # Past 3 and 6, piecewise activations and their lookalikes part ways.
    return g.hard_input(shape, HardValues(DTYPE, (-8, 8), Fill.EVEN)) if g.chance(0.2) else g.input(shape, DTYPE)


def _write(g: Sketch, block: Block, x: DrawnTensor, near_miss: bool) -> DrawnTensor:
    first, undo, seed = len(g.nodes), g.checkpoint(), g.rng.getrandbits(64)
    g.rng.seed(seed)
    writer = Writer(g)
    result = block.write(writer, x)
    if near_miss and writer.places:
        # Now that the places are counted, the same choices lead to the one that is to change.
        (kind,) = g.rng.choices(list(writer.places), [_MISS_WEIGHTS[kind] for kind in writer.places])
        miss = kind, g.between(0, writer.places[kind] - 1)
        undo()
        g.rng.seed(seed)
        writer = Writer(g, miss)
        result = block.write(writer, x)
    nodes = g.nodes[first:]
    inner = [y for node in nodes for y in node.outputs if y is not result]
    for y in inner:
        y.exposed = y in writer.outputs
    shared = [y for y in inner if y in g.pool and y not in writer.hidden]
    g.pool[:] = [y for y in g.pool if y not in inner]
    if not writer.missed and shared and g.chance(_SECOND_READER):
        _read_again(g, g.shuffled(shared)[: g.between(1, len(shared))])
    if g.chance(_SHARED_CONSTANT):
        _share_constants(g, [node for node in nodes if not set(node.outputs) & set(writer.hidden)])
    g.pool.sort(key=lambda y: y is result)
    require(first < len(g.nodes) <= g.space.max_nodes)
    return result


def _read_again(g: Sketch, tensors: Sequence[DrawnTensor]) -> None:
    """A value that is needed outside the block must survive its fusion."""
    if g.chance(0.5):
        for y in tensors:
            y.exposed = True
        return
    for y in tensors[:2]:
        operators.apply(g.choose("Neg", "Abs", "Mul", "Identity") if y.dtype == DTYPE else "Identity", g, y)
        g.pool.pop()


def _share_constants(g: Sketch, nodes: Sequence[Node]) -> None:
    """Repeat a layer on a new input. Folding something into the weights of one must leave the other's alone."""
    layers_ = [node for node in nodes if node.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul")]
    if not layers_:
        return
    node = g.one_of(layers_)
    x, *others = node.inputs
    assert x is not None
    out = x.computed(node.outputs[0].shape, g.limits[x.dtype])
    g.op(node.op_type, g.input(x.shape, x.dtype, x.bounds), *others, out=out, final=True, **node.attributes)
