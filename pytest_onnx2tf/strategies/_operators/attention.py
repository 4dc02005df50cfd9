"""Attention and rotary position embedding."""

from __future__ import annotations

from pytest_onnx2tf.strategies._operators.entry import OperatorGenerator
from pytest_onnx2tf.strategies._sketch import Sketch
from pytest_onnx2tf.strategies._tensor import DrawnTensor, around_zero, is_static, require, resized


def _heads(g: Sketch, x: DrawnTensor) -> tuple[int, int, int]:
    """Heads, sequence length and head size of [batch, heads, sequence, size] or of [batch, sequence, hidden]."""
    require(is_static(x.shape[-1]) and (x.rank == 3 or is_static(x.shape[1])))
    if x.rank == 4:
        return x.shape[1], x.shape[2], x.shape[3]
    heads = g.one_of([count for count in range(1, 5) if x.shape[2] % count == 0])
    return heads, x.shape[1], x.shape[2] // heads


def _mask(g: Sketch, x: DrawnTensor, heads: int, queries: int, keys: int) -> DrawnTensor:
    """A bias, or booleans that say which keys take part. The first always does, so that no row is masked whole."""
    if g.chance(0.6) or not is_static(queries, keys):
        leading = g.choose((), (), (x.shape[0], 1), (1, heads), (x.shape[0], heads))
        return g.operand([*leading, queries, keys], x.dtype, run_time=0.5)
    return g.literal([[key == 0 or g.chance(0.5) for key in range(keys)] for _ in range(queries)], "bool", run_time=0.5)


def attention(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    x = g.within(x, -8, 8)
    heads, length, size = _heads(g, x)
    shared = g.one_of([count for count in range(1, heads + 1) if heads % count == 0])
    causal = g.maybe(0, 1)
    keys, value_size = length if causal else g.choose(length, g.side(1)), g.choose(size, g.side())

    def laid_out(count: int, positions: int, width: int) -> tuple[int, ...]:
        return (x.shape[0], count, positions, width) if x.rank == 4 else (x.shape[0], positions, count * width)

    key = g.operand(laid_out(shared, keys, size), x.dtype, run_time=0.8)
    value = g.operand(laid_out(shared, keys, value_size), x.dtype, run_time=0.8)
    outs, past, caches = [x.computed(laid_out(heads, length, value_size), (-2, 2))], 0, []
    if not causal and is_static(keys) and g.chance(0.3):
        past = g.side(1)
        caches = [g.input((x.shape[0], shared, past, width), x.dtype) for width in (size, value_size)]
        outs += [cache.computed(resized(cache.shape, 2, past + keys), cache.bounds) for cache in caches]
    return g.ops(
        "Attention",
        x,
        key,
        value,
        _mask(g, x, heads, length, past + keys if past else keys) if g.chance(0.5) else None,
        *caches,
        outs=outs,
        is_causal=causal,
        scale=g.maybe(0.25, 1.0),
        softcap=g.maybe(0.0, 2.0),
        q_num_heads=heads if x.rank == 3 else None,
        kv_num_heads=shared if x.rank == 3 else None,
    )[0]


def rotary_embedding(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    heads, length, size = _heads(g, x)
    require(size % 2 == 0)
    rotated = g.maybe(2 * g.between(1, size // 2))
    half, positions = (rotated or size) // 2, None
    if g.chance(0.6):
        shape = [int(length) + 2, half]
        positions = g.operand([x.shape[0], length], "int64", (0, length + 1), run_time=0.7)
    else:
        shape = [x.shape[0], length, half]
    cos, sin = (g.operand(shape, x.dtype, (-1, 1)) for _ in range(2))
    return g.op(
        "RotaryEmbedding",
        x,
        cos,
        sin,
        positions,
        out=x.computed(x.shape, around_zero(2 * x.magnitude)),
        interleaved=g.maybe(0, 1),
        rotary_embedding_dim=rotated,
        num_heads=heads if x.rank == 3 or rotated else None,
    )


OPERATORS = [
    OperatorGenerator("Attention", attention, ("float32",), (3, 4), 4),
    OperatorGenerator("RotaryEmbedding", rotary_embedding, ("float32",), (3, 4), 4),
]
