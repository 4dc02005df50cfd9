"""What a language model computes around its attention: positions, masks, caches and the choice of experts."""

from __future__ import annotations

from pytest_onnx2tf.strategies._blocks.entry import Block
from pytest_onnx2tf.strategies._blocks.layers import dense
from pytest_onnx2tf.strategies._blocks.transformers import MASK_FILLS, padding_mask, rotary_embedding
from pytest_onnx2tf.strategies._blocks.writer import Miss, Writer
from pytest_onnx2tf.strategies._operators import indexing, unary
from pytest_onnx2tf.strategies._tensor import DrawnTensor, derived, is_static, require, resized


def _positions(b: Writer, x: DrawnTensor, axis: int) -> DrawnTensor:
    """`arange(x.size(axis))`."""
    g, length = b.g, x.shape[axis]
    sizes = g.op("Shape", x, out=DrawnTensor.of_sizes(x.shape), final=True)
    limit = g.op("Gather", sizes, g.literal(axis), out=DrawnTensor.of_sizes(length), final=True)
    out = DrawnTensor((length,), "int64", (0, length), spread=False)
    return g.op("Range", g.literal(0), limit, g.literal(1), out=out)


def computed_mask(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """A causal mask that the model makes for itself, by Trilu or by comparing positions."""
    g, length = b.g, x.shape[-2]
    require(g.opset >= 14)
    scores, fill = b.fresh(*x.shape[:-1], length), g.one_of(MASK_FILLS)
    out = scores.computed(scores.shape, (-100, scores.bounds[1]))
    if g.chance(0.5):
        require(is_static(length))
        # The diagonal stays visible in the near misses too, so no row is masked whole.
        k = 2 if b.misses(Miss.CONSTANT) else 1
        upper, k = (0, -k) if b.misses(Miss.ORDER) else (1, k)
        fills = g.literal([[fill] * length] * length, x.dtype)
        bias = g.op("Trilu", fills, out=x.computed(fills.shape, (-100, 0)), k=k, upper=upper)
        masked = g.op("Add", scores, bias, out=out)
        b.hidden.append(bias)
    else:
        positions = _positions(b, scores, x.rank - 1)
        op_type = "Less" if b.misses(Miss.ORDER) else "Greater"
        later = DrawnTensor((length, length), "bool", (0, 1))
        g.op(op_type, positions, b.unsqueeze(positions, 1), out=later)
        masked = g.op("Where", later, g.literal(fill, x.dtype), scores, out=out)
    b.hidden.append(masked)
    return g.op("Softmax", masked, out=x.computed(scores.shape, (0, 1)), axis=-1)


def sinusoids(b: Writer, x: DrawnTensor) -> DrawnTensor:
    g = b.g
    require(x.shape[1] <= 16)
    positions = b.unsqueeze(unary.cast_to(g, _positions(b, x, 1), x.dtype), 1)
    angles = b.mul(positions, g.literal([100.0 ** (-n / 3) for n in range(3)], x.dtype))
    table = b.concat([b.curve("Sin", angles), b.curve("Cos", angles)], 1)
    return b.add(b.fresh(x.shape[0], *table.shape), table)


def positions_from_a_mask(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """Padding does not count, so each token's position is the number of tokens up to it."""
    g, (batch, length, width) = b.g, x.shape
    mask = padding_mask(b, batch, length)
    counts = DrawnTensor(mask.shape, "int64", (0, length), spread=False)
    g.op("CumSum", mask, g.literal(1), out=counts, exclusive=1 if b.misses(Miss.CONSTANT) else None)
    # Padding at the left gets -1, which is the table's last row.
    positions = g.op("Sub", counts, g.literal(1), out=counts.computed(mask.shape, (-1, length - 1)))
    table = g.constant([length + 1, width], x.dtype)
    return b.add(x, g.op("Gather", table, positions, out=table.moved(x.shape)))


def bounded_cache(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """A cache that keeps its size: the oldest positions drop out, or one is overwritten."""
    g, axis = b.g, x.rank - 2
    require(is_static(*x.shape) and x.shape[axis] > 1)
    length = x.shape[axis]
    if g.chance(0.6):
        joined = b.concat([x, b.fresh(*resized(x.shape, axis, g.between(1, 2)))], axis)
        return b.slice(joined, {axis: slice(0, length) if b.misses(Miss.CONSTANT) else slice(-length, None)})
    new = b.fresh(*resized(x.shape, axis, 1))
    position = g.input((1,), "int64", (-length, length - 1))
    places = g.op("Expand", position, g.literal(new.shape), out=position.moved(new.shape))
    return g.op("ScatterElements", x, places, new, out=x.moved(x.shape, new), axis=g.written(axis, x.rank))


def partial_rotary_embedding(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """Only the first features of each head are turned."""
    turned, rest = b.split(b.fresh(*x.shape[:-1], 6), x.rank - 1, *b.g.choose((4, 2), (2, 4)))
    return b.concat([rotary_embedding(b, turned), rest], -1)


def last_token(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """A head that reads one position. Picking it first is cheaper, unless something between mixes positions."""
    g = b.g
    hidden = dense(b, x, g.side())
    if b.misses(Miss.OPERATOR):
        hidden = b.softmax(hidden, 1)
    axis = b.axis(hidden, 1)
    index = g.literal(g.choose(0, -1) if g.opset >= 11 else 0)
    return g.op("Gather", hidden, index, out=hidden.moved(resized(hidden.shape, axis)), axis=axis)


def shifted_tokens(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """Each position less the one before it, at any length."""
    g, length = b.g, x.shape[1]
    require(g.opset >= 11 and length > 1)
    shape = resized(x.shape, 1, derived(length - 1, length))
    later, earlier = (
        g.op("Slice", x, out=x.moved(shape), starts=[start], ends=[end], axes=[1])
        for start, end in ((1, 2**63 - 1), (0, -1))
    )
    return b.sub(later, earlier)


def routed_experts(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """The best scores become shares, and their indices pick rows of a table."""
    g = b.g
    best = indexing.top_k(g, b.fresh(g.between(1, 4), g.between(3, 6)))
    chosen = g.nodes[-1].outputs[1]
    table = g.constant([int(chosen.bounds[1]) + 1, g.side()], x.dtype)
    rows = g.op("Gather", table, chosen, out=table.moved([*chosen.shape, table.shape[1]]))
    return b.reduce("ReduceSum", b.mul(rows, b.unsqueeze(b.softmax(best, -1), 2)), [1], keep=False)


BLOCKS = [
    Block(computed_mask, (4, 3), 1.5),
    Block(sinusoids, (3,), 0.5),
    Block(positions_from_a_mask, (3,), 0.5),
    Block(bounded_cache, (4, 4, 3), 1.2),
    Block(partial_rotary_embedding, (4,), 0.5),
    Block(last_token, (3,), 0.8),
    Block(shifted_tokens, (3, 2), 0.5),
    Block(routed_experts, (2,), 0.5),
]
