"""Attention and rotary embeddings. ONNX's operators and ONNX Runtime's share the steps here.

Heads are on axis 1: queries are [batch, heads, queries, size], and keys and values [batch, kv_heads, keys, size].
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._errors import InvalidModelError
from onnx2tf_converter._limits import MAX_SYMBOLIC_SIZE


def split_heads(x: Tensor, heads: int | None) -> Tensor:
    """From [batch, sequence, heads * size]."""
    if x.rank != 3 or not heads or heads < 0 or (isinstance(x.shape[2], int) and x.shape[2] % heads):
        raise InvalidModelError(f"a tensor of shape {list(x.shape)} cannot be split into {heads} heads")
    return c.transpose(c.reshape(x, [*x.shape[:2], heads, x.shape[2] // heads]), (0, 2, 1, 3))


def merge_heads(x: Tensor) -> Tensor:
    batch, heads, length, size = x.shape
    return c.reshape(c.transpose(x, (0, 2, 1, 3)), [batch, length, heads * size])


def with_past(past: Tensor | None, new: Tensor) -> Tensor:
    return new if past is None else c.concat([past, new], 2)


def _grouped_product(a: Tensor, b: Tensor) -> Tensor:
    """Where several heads of `a` share one of `b`, their rows are stacked. That saves repeating `b`."""
    batch, heads, rows, depth = c.with_shape(a, [None] * 4, "query").shape
    groups = c.with_shape(b, [None] * 4, "key or value").shape[1]
    if groups == 0 or (c.is_static([heads, groups]) and heads % groups != 0):
        raise InvalidModelError(f"{heads} heads cannot share {groups} heads of keys and values")
    stacked = c.reshape(a, [batch, groups, heads // groups * rows, depth])
    return c.reshape(stacked @ b, [batch, heads, rows, b.shape[3]])


def scaled_scores(queries: Tensor, keys: Tensor, scale: float | None) -> Tensor:
    """[batch, heads, queries, keys]"""
    factor = 1 / c.sqrt(c.as_tensor(queries.shape[-1], c.F32)) if scale is None else scale
    return _grouped_product(queries * factor, c.move_axis(keys, -1, -2))


def capped(scores: Tensor, softcap: float) -> Tensor:
    return c.tanh(scores / softcap) * softcap if softcap > 0 else scores


def within_window(scores: Tensor, offset: c.Operand, before: int, after: int) -> list[Tensor]:
    """The conditions for a key to be near its query, whose position counts from `offset`. -1 is no bound."""
    queries, keys = c.arange(scores.shape[2])[:, None] + offset, c.arange(scores.shape[3])
    conditions = []
    if 0 <= before < MAX_SYMBOLIC_SIZE:
        conditions.append(keys >= queries - before)
    if 0 <= after < MAX_SYMBOLIC_SIZE:
        conditions.append(keys <= queries + after)
    return conditions


@dataclass(frozen=True)
class Mask:
    """Which keys a query sees, and what is added to their scores. All of it broadcasts to the scores."""

    conditions: Sequence[Tensor] = ()
    bias: Tensor | None = None

    def applied(self, scores: Tensor) -> Tensor:
        """The scores with -Inf for hidden keys, as an output shows them."""
        biased = scores if self.bias is None else scores + self.bias
        return c.where(self._all(self.conditions), biased, -np.inf)

    def softmax(self, scores: Tensor, sink: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The weights, and a factor for them that is 0 for a query which sees no key and otherwise 1.

        `sink` is the score of one more key, whose value is zero. No step relies on NaN or on an infinite sum, since
        LiteRT's kernels differ on both.
        """
        finite = [] if self.bias is None else [self.bias > -np.inf]
        seen = self._all([*self.conditions, *finite])
        seen = c.unsqueeze(seen, range(scores.rank - seen.rank))
        sees_any = c.reduce_max(c.cast(seen, c.F32), [-1])
        kept = seen | c.equal(sees_any, 0)
        if self.bias is not None:
            scores += c.maximum(self.bias, float(np.finfo(c.F32).min))
        if not c.is_splat(kept, True):
            # After a bias of the lowest float, a hidden key must still be lower. A clamped sum would not be.
            hidden = c.where(kept, 0 if self.bias is None else np.inf, -np.inf)
            scores = scores + hidden if self.bias is None else c.minimum(scores, hidden)
        if sink is None:
            return c.softmax(scores, -1), sees_any
        extended = c.concat([scores, c.expand(sink, [*scores.shape[:-1], 1])], -1)
        return c.narrow(c.softmax(extended, -1), -1, 0, scores.shape[-1]), sees_any

    @staticmethod
    def _all(conditions: Sequence[Tensor]) -> Tensor:
        return functools.reduce(operator.and_, conditions) if conditions else c.constant(True)


def blend(weights: Tensor, factor: Tensor, values: Tensor) -> Tensor:
    """The weighted sum of the values, from what `Mask.softmax` gives."""
    blended = _grouped_product(weights, values)
    return blended if c.is_splat(factor, 1) else c.reshape(blended * factor, blended.shape)


def Attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    attn_mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    nonpad_kv_seqlen: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
    outputs: Sequence[bool],
) -> list[Tensor]:
    """Its function body is wrong before onnx 1.23. The softmax is in float32, whatever `softmax_precision` is."""
    if (past_key is None) != (past_value is None) or qk_matmul_output_mode not in range(4):
        raise InvalidModelError("it needs both of past_key and past_value or neither, and an output mode from 0 to 3")
    packed = queries.rank == 3
    if packed:
        queries = split_heads(queries, q_num_heads)
        keys, values = split_heads(keys, kv_num_heads), split_heads(values, kv_num_heads)
    keys, values = with_past(past_key, keys), with_past(past_value, values)
    raw = scaled_scores(queries, keys, scale)
    scores, total = capped(raw, softcap), keys.shape[2]

    offset: c.Operand = 0 if past_key is None else past_key.shape[2]
    conditions, bias = [], None
    if nonpad_kv_seqlen is not None:
        lengths = c.reshape(c.cast(nonpad_kv_seqlen, c.I32), [scores.shape[0], 1, 1, 1])
        conditions.append(c.arange(total) < lengths)
        offset = lengths - queries.shape[2] if past_key is None else offset
    conditions += within_window(scores, offset, left_window_size, 0 if is_causal else right_window_size)
    if attn_mask is not None and attn_mask.dtype == c.BOOL:
        conditions.append(mask_to_length(attn_mask, total, False))
    elif attn_mask is not None:
        bias = mask_to_length(c.cast(attn_mask, c.F32), total, -math.inf)
    mask = Mask(conditions, bias)

    weights, factor = mask.softmax(scores)
    result = blend(weights, factor, values)
    results = [merge_heads(result) if packed else result, keys, values]
    if any(outputs[3:]):
        results.append([raw, scores, mask.applied(scores), weights * factor][qk_matmul_output_mode])
    return results


def mask_to_length(mask: Tensor, total: c.Dim, fill: float) -> Tensor:
    """A mask may stop short of the last keys, and is then filled up."""
    if mask.rank == 0:
        return mask
    missing = c.max_dim(total - mask.shape[-1], 0)
    padded = c.pad(mask, [(0, 0)] * (mask.rank - 1) + [(0, missing)], fill)
    return c.with_shape(padded, [*[None] * (mask.rank - 1), total], "attn_mask")


def rotate(x: Tensor, cos: Tensor, sin: Tensor, interleaved: int) -> Tensor:
    """Turn as many pairs of the last axis as `cos` and `sin` have entries. The rest of it stays."""
    half, size = c.same_size(cos.shape[-1], sin.shape[-1]), x.shape[-1]
    if c.is_nonnegative(2 * half - size - 1):
        raise InvalidModelError(f"heads of size {size} have no {half} pairs to rotate")
    if interleaved:
        real, imaginary = x[..., 0 : 2 * half : 2], x[..., 1 : 2 * half : 2]
    else:
        real, imaginary = c.narrow(x, -1, 0, half), c.narrow(x, -1, half, half)
    turned = real * cos - imaginary * sin, real * sin + imaginary * cos
    parts = [c.reshape(part, [*x.shape[:-1], half]) for part in turned]
    if interleaved:
        parts = [c.reshape(c.stack([c.flatten(part) for part in parts], 1), [*x.shape[:-1], 2 * half])]
    return c.reshape(c.concat([*parts, c.narrow(x, -1, 2 * half, size - 2 * half)], -1), x.shape)


def at_positions(cache: Tensor, positions: Tensor) -> Tensor:
    """The rows of a table of cosines or sines, as [batch, sequence, pairs]."""
    table = c.with_shape(cache, [None, None], "cos_cache or sin_cache")
    return c.gather(table, c.cast(c.with_shape(positions, [None, None], "position_ids"), c.I32), 0)


def RotaryEmbedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    position_ids: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    if position_ids is not None:
        cos, sin = at_positions(cos, position_ids), at_positions(sin, position_ids)
    if x.rank == 3 and num_heads > 0:
        heads, heads_axis = c.reshape(x, [*x.shape[:2], num_heads, x.shape[2] // num_heads]), 2
    else:
        heads, heads_axis = c.with_shape(x, [None] * 4, "X"), 1
    pairs = (rotary_embedding_dim or heads.shape[3]) // 2
    tables = [c.with_shape(table, [None, None, pairs], "cos_cache or sin_cache") for table in (cos, sin)]
    cos, sin = (c.unsqueeze(table, [heads_axis]) for table in tables)
    return c.reshape(rotate(heads, cos, sin, interleaved), x.shape)
