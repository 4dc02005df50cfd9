"""Embeddings, attention and the other parts of a transformer, written out."""

from __future__ import annotations

import math

import numpy as np

from pytest_onnx2tf.strategies._blocks import activations
from pytest_onnx2tf.strategies._blocks.entry import Block
from pytest_onnx2tf.strategies._blocks.layers import conv, dense
from pytest_onnx2tf.strategies._blocks.writer import Miss, Writer
from pytest_onnx2tf.strategies._operators import binary, unary
from pytest_onnx2tf.strategies._tensor import DrawnTensor, around_zero, is_static, require, resized

_LOWEST = float(np.finfo(np.float32).min)
MASK_FILLS = (-1e4, -1e9, _LOWEST, -math.inf, -100.0)


def feed_forward(b: Writer, x: DrawnTensor) -> DrawnTensor:
    # A square result lets a bias fit the wrong axis.
    width = b.g.choose(b.g.side(), x.shape[-2] if is_static(x.shape[-2]) else 2)
    hidden = dense(b, x, width)
    if b.g.chance(0.6):
        hidden = activations.any_activation(b, hidden)
    return b.add(dense(b, hidden, x.shape[-1]), x) if b.g.chance(0.3) else hidden


def patch_embedding(b: Writer, x: DrawnTensor) -> DrawnTensor:
    g, patch = b.g, b.g.choose(2, 4, 4, 7, 8, 14, 16)
    image = b.fresh(x.shape[0], g.choose(1, 3), *(patch * g.between(1, 2) + g.choose(0, 0, 1) for _ in range(2)))
    patches = conv(b, image, g.between(2, 5), patch, patch)
    batch, width, rows, columns = patches.shape
    tokens = b.transpose(b.reshape(patches, batch, width, rows * columns), 0, 2, 1)
    if g.chance(0.5):
        tokens = b.concat([g.operand(resized(tokens.shape, 1, 1), x.dtype), tokens], 1)
    return b.add(tokens, g.constant((1, *tokens.shape[1:]), x.dtype))


def token_embedding(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """A row of a table for each token, by Gather or as a product with a one-hot matrix."""
    g, (batch, length, width) = b.g, x.shape
    rows = g.long_side(400) if g.chance(0.5) else g.side()
    tokens = g.input([batch, length], g.choose("int64", "int64", "int32"), (0, rows - 1))
    table = g.constant([rows, width], x.dtype)
    if g.chance(0.6):
        found = g.op("Gather", table, tokens, out=table.moved(x.shape))
    else:
        if b.misses(Miss.OPERAND):
            # OneHot gives a row of zeros for an index out of range, where Gather would fail.
            tokens = g.input(tokens.shape, "int64", (-rows - 1 if g.opset >= 11 else 0, rows + 1))
        require(tokens.dtype == "int64")
        values = g.literal([b.usually(0.0), b.usually(1.0)], x.dtype)
        out = DrawnTensor((batch, length, rows), x.dtype, values.bounds, spread=False)
        found = b.matmul(g.op("OneHot", tokens, g.literal(rows), values, out=out), table, table.bounds)
    return b.add(found, x)


def padding_mask(b: Writer, batch: int, length: int, *, last_is_empty: bool = False) -> DrawnTensor:
    """1 for a token and 0 for padding, at either end."""
    require(is_static(batch, length))
    rows = [np.arange(length) < b.g.between(1, length) for _ in range(batch)]
    rows[-1] &= not last_is_empty
    return b.g.literal([row[:: b.g.choose(1, 1, -1)] for row in rows], "int64", run_time=1)


def _masked(b: Writer, scores: DrawnTensor) -> DrawnTensor:
    """Only a Where with a finite fill masks a whole row, since runtimes differ on the softmax of any other such row."""
    require(scores.rank == 4)
    g, (batch, _, queries, keys) = b.g, scores.shape
    kind, fill = g.choose("causal", "causal", "padding", "bias"), g.one_of(MASK_FILLS)
    if kind == "bias":
        return b.add(scores, g.operand([g.choose(1, scores.shape[1]), queries, keys], scores.dtype, run_time=0.5))
    require(is_static(queries, keys))
    # Only the softmax reads the result, and to that a fill is as good as any value far below the others.
    out = scores.computed(scores.shape, (min(scores.bounds[0], 0) - 100, scores.bounds[1]))
    if kind == "padding":
        mask = padding_mask(b, batch, keys, last_is_empty=fill > -math.inf and g.chance(0.4))
        kept = unary.cast_to(g, b.unsqueeze(b.unsqueeze(mask, 1), 2), scores.dtype)
        hidden = g.op("Sub", g.literal(1.0, scores.dtype), kept, out=kept.moved(kept.shape, g.literal(0.0, kept.dtype)))
        return g.op("Where", unary.cast_to(g, hidden, "bool"), g.literal(fill, scores.dtype), scores, out=out)
    # With a cache, the diagonal starts further right.
    diagonal = max(keys - queries, 0) + (1 if b.misses(Miss.CONSTANT) else 0)
    visible = np.tri(queries, keys, diagonal, dtype=bool)
    if g.chance(0.5):
        return g.op("Add", scores, g.literal(np.where(visible, 0, fill), scores.dtype), out=out)
    return g.op("Where", g.literal(visible, "bool", run_time=0.4), scores, g.literal(fill, scores.dtype), out=out)


def _repeated_heads(b: Writer, x: DrawnTensor, times: int) -> DrawnTensor:
    """Each head of the keys serves several neighbouring heads of the queries."""
    batch, heads, length, size = x.shape
    axis = 1 if b.misses(Miss.AXIS) else 2
    spread = b.unsqueeze(x, axis)
    target = b.g.literal(resized((1,) * spread.rank, axis, times))
    copies = b.g.op("Expand", spread, target, out=spread.moved(resized(spread.shape, axis, times)))
    return b.reshape(copies, batch, heads * times, length, size)


def _cached(b: Writer, x: DrawnTensor, past: int) -> DrawnTensor:
    """The cache grows by the new positions, and is an output."""
    present = b.concat([b.fresh(*resized(x.shape, 2, past)), x], 2)
    b.outputs.append(present)
    return present


def attention(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """From the heads on: [batch, heads, positions, size]."""
    g, (batch, heads, queries, size) = b.g, x.shape
    require(is_static(heads, size) and x.magnitude <= 8)
    shared = heads // 2 if heads % 2 == 0 and g.chance(0.25) else heads
    keys = g.choose(queries, queries, size, g.side())
    key, value = (b.fresh(batch, shared, keys, size) for _ in range(2))
    if g.chance(0.2):
        past = g.side(1)
        key, value = _cached(b, key, past), _cached(b, value, past)
    if shared < heads:
        key, value = _repeated_heads(b, key, 2), _repeated_heads(b, value, 2)
    scale = g.choose(size**-0.5, size**-0.5, 0.25, 1.5)
    scaled = g.choose("divided", "divided", "scores", "query", "both", "not at all")
    key = b.transpose(key, 0, 1, 3, 2)
    if scaled == "both":
        x, key = b.mul(x, math.sqrt(scale)), b.mul(key, math.sqrt(scale))
    scores = b.matmul(b.mul(x, scale) if scaled == "query" else x, key)
    if scaled in ("divided", "scores"):
        scores = b.div(scores, 1 / scale) if scaled == "divided" else b.mul(scores, scale)
    if g.chance(0.6):
        scores = _masked(b, scores)
        b.hidden.append(scores)
        shares = g.op("Softmax", scores, out=x.computed(scores.shape, (0, 1)), axis=g.written(3, 4))
    else:
        shares = b.softmax(scores, -1)
    mixed = b.matmul(shares, value, value.bounds)
    return b.reshape(b.transpose(mixed, 0, 2, 1, 3), batch, queries, heads * size) if g.chance(0.4) else mixed


def fused_projection(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """One layer gives queries, keys and values, which are then cut apart and into heads."""
    g, (batch, length, _) = b.g, x.shape
    heads, size = g.choose(1, 2, 3), g.choose(2, 3)
    packed = dense(b, x, 3 * heads * size)
    if g.chance(0.5):
        stacked = b.transpose(b.reshape(packed, batch, length, 3, heads, size), 2, 0, 3, 1, 4)
        require(is_static(stacked.shape[0]) and stacked.shape[0] >= 2)
        query, key = (g.op("Gather", stacked, g.literal(n), out=stacked.moved(stacked.shape[1:])) for n in range(2))
        return b.matmul(query, b.transpose(key, 0, 1, 3, 2))
    query, key, _ = b.split(packed, 2, *[heads * size] * 3)
    query, key = (b.reshape(part, batch, length, heads, size) for part in (query, key))
    return b.matmul(b.transpose(query, 0, 2, 1, 3), b.transpose(key, 0, 2, 3, 1))


def rotary_embedding(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """Rotating halves, or interleaved pairs."""
    g, last = b.g, x.rank - 1
    if not is_static(x.shape[-1]) or x.shape[-1] % 2:
        x = b.fresh(*x.shape[:-1], g.choose(2, 4, 6))
    half = x.shape[-1] // 2
    if g.chance(0.65):
        first, second = b.split(x, last, half, half)
        turned = b.concat([second, b.neg(first)] if b.misses(Miss.OPERAND) else [b.neg(second), first], last)
    else:
        even, odd = (b.unsqueeze(b.slice(x, {last: slice(start, None, 2)}), x.rank) for start in (0, 1))
        turned = b.reshape(b.concat([b.neg(odd), even], x.rank), *x.shape)
    cos, sin = (g.operand(x.shape[-2:], x.dtype, (-1, 1), run_time=0.5) for _ in range(2))
    return b.add(b.mul(x, cos), b.mul(turned, sin))


def masked_mean(b: Writer, x: DrawnTensor) -> DrawnTensor:
    kept = unary.cast_to(b.g, b.unsqueeze(padding_mask(b, *x.shape[:2]), 2), x.dtype)
    total, count = (b.reduce("ReduceSum", y, [1], keep=False) for y in (b.mul(x, kept), kept))
    return b.div(total, b.clip(count, 0.5, None))


def filled_softmax(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """`x.masked_fill(mask, fill).softmax(-1)`. A row that is masked whole is uniform, unlike with an added fill."""
    g, fill = b.g, b.g.choose(-1e4, -1e4, -100.0, -1e9)
    require(x.rank == 2 or g.opset >= 13)
    require(is_static(*x.shape[-2:]))
    hidden = np.array([[g.chance(0.4) for _ in range(x.shape[-1])] for _ in range(x.shape[-2])])
    hidden[g.between(0, len(hidden) - 1)] = True
    out = x.computed(x.shape, around_zero(x.magnitude + 100))
    b.hidden.append(g.op("Where", g.literal(hidden, "bool", run_time=0.6), g.literal(fill, x.dtype), x, out=out))
    return g.op("Softmax", out, out=x.computed(x.shape, (0, 1)), axis=g.written(x.rank - 1, x.rank))


def masked_softmax(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """As BERT writes it: (1 - mask) times a large negative number is added."""
    g, fill = b.g, b.g.one_of([fill for fill in MASK_FILLS if fill > -math.inf])
    require(x.rank == 2 or g.opset >= 13)
    mask = padding_mask(b, x.shape[0], x.shape[-1])
    for _ in range(x.rank - 2):
        mask = b.unsqueeze(mask, 1)
    kept = unary.cast_to(g, mask, x.dtype)
    hidden = g.op("Sub", g.literal(1.0, x.dtype), kept, out=DrawnTensor(kept.shape, x.dtype, (0, 1), spread=False))
    bias = g.op("Mul", hidden, g.literal(fill, x.dtype), out=x.computed(kept.shape, (-100, 0)))
    scores = g.op("Add", x, bias, out=x.computed(binary.joint_shape(x, bias), around_zero(x.magnitude + 100)))
    b.hidden += [bias, scores]
    return g.op("Softmax", scores, out=x.computed(x.shape, (0, 1)), axis=g.written(x.rank - 1, x.rank))


BLOCKS = [
    Block(feed_forward, (3, 3, 3, 2, 4), 5),
    Block(patch_embedding, (4,), 1.2),
    Block(token_embedding, (3,), 2),
    Block(attention, (4,), 4.5),
    Block(fused_projection, (3,)),
    Block(rotary_embedding, (4, 4, 3), 1.5),
    Block(masked_mean, (3,), 0.4),
    Block(filled_softmax, (4, 3, 2), 0.8),
    Block(masked_softmax, weight=0.8),
]
