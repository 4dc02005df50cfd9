"""Attention with its projections or its biases fused in, as ONNX Runtime's transformer optimizer writes it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._errors import ConversionError, InvalidModelError
from onnx2tf_converter._lower.contrib import quantized
from onnx2tf_converter._lower.contrib.common import plus_bias, refuse_features
from onnx2tf_converter._lower.ops import attention
from onnx2tf_converter._lower.ops.attention import split_heads, with_past


@dataclass(frozen=True)
class _Settings:
    """The attributes that these operators share."""

    heads: int
    unidirectional: int
    """Only 1 turns it on."""
    scale: float
    """0 is the usual one."""
    padding_score: float
    """What is added to the score of a padded key. It is finite, so a row of nothing but padding ignores the mask."""

    def attend(
        self, queries: Tensor, keys: Tensor, values: Tensor, past: c.Dim, mask: Tensor | None, bias: Tensor | None
    ) -> Tensor:
        """The first `past` of the keys come before the first query."""
        scores = attention.scaled_scores(queries, keys, self.scale or None)
        batch, _, length, total = scores.shape
        if mask is not None:
            scores += c.where(_unpadded(mask, batch, length, total), 0, self.padding_score)
        offset: c.Operand = past
        causal = self.unidirectional == 1
        if causal and total != past + length:
            # With keys of another length, ONNX Runtime still lets the last query see them all.
            offset = c.where(c.equal(c.arange(length)[:, None], length - 1), c.as_tensor(total, c.I32), past)
        conditions = attention.within_window(scores, offset, -1, 0 if causal else -1)
        weights, factor = attention.Mask(conditions, bias).softmax(
            c.reshape(scores, [batch, self.heads, length, total])
        )
        return attention.merge_heads(attention.blend(weights, factor, values))

    def self_attend(
        self, parts: Sequence[Tensor], mask: Tensor | None, past: Tensor | None, bias: Tensor | None
    ) -> list[Tensor | None]:
        """From the projected queries, keys and values. The past and the present have keys and values stacked."""
        queries, keys, values = (split_heads(part, self.heads) for part in parts)
        if past is not None:
            past = c.with_shape(past, [2, *keys.shape[:2], None, keys.shape[3]], "past")
            keys, values = with_past(past[0], keys), with_past(past[1], values)
        result = self.attend(queries, keys, values, 0 if past is None else past.shape[3], mask, bias)
        return [result, c.stack([keys, values], 0) if keys.shape == values.shape else None]


def _unpadded(mask: Tensor, batch: c.Dim, length: c.Dim, total: c.Dim) -> Tensor:
    """Which keys are no padding, from a mask of ones and zeros or from positions."""
    if mask.rank == 1:
        return _between_positions(c.cast(mask, c.I32), batch, total)
    if mask.rank == 2:
        # It may have one row or one column for all.
        return mask[:, None, None] > 0
    if mask.rank == 3:
        return c.with_shape(mask, [batch, length, total], "mask")[:, None] > 0
    raise ConversionError(f"a mask of rank {mask.rank} is not supported", hint="Give it as [batch, queries, keys].")


def _between_positions(positions: Tensor, batch: c.Dim, total: c.Dim) -> Tensor:
    """The first `batch` positions are where the sequences end. Exactly as many more are where they start."""
    count = positions.size
    if c.is_static([count, batch]) and count not in (batch, 2 * batch, 3 * batch + 2):
        raise InvalidModelError(f"a mask of {count} positions does not fit a batch of {batch}")
    keys = c.arange(total)
    inside = keys < c.reshape(c.narrow(positions, 0, 0, batch), [batch, 1, 1, 1])
    has_starts = c.equal(c.as_tensor(count, c.I32), 2 * batch)
    if count == batch or c.is_splat(has_starts, False):
        return inside
    starts = c.narrow(c.concat([positions, positions], 0), 0, batch, batch) * c.cast(has_starts, c.I32)
    return inside & (keys >= c.reshape(starts, [batch, 1, 1, 1]))


def Attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask_index: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Tensor | None]:
    """`past_sequence_length` and `rotary_embedding_dim` matter only to the two features that are refused."""
    refuse_features(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    width = c.with_shape(weights, [None, None], "weights").shape[1]
    sizes = qkv_hidden_sizes or [int(width) // 3] * 3
    if len(sizes) != 3:
        raise InvalidModelError(f"it has {len(sizes)} qkv_hidden_sizes, not 3")
    # Three products of stored weights need no split at run time.
    if weights.const is None:
        parts = c.split(plus_bias(x @ weights, bias), sizes, -1)
    else:
        biases = [None] * 3 if bias is None else c.split(bias, sizes, 0)
        parts = [plus_bias(x @ own, added) for own, added in zip(c.split(weights, sizes, 1), biases)]
    settings = _Settings(num_heads, unidirectional, scale, mask_filter_value)
    return settings.self_attend(parts, mask_index, past, attention_bias)


def QAttention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    w_scale: Tensor,
    mask_index: Tensor | None = None,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Tensor | None]:
    refuse_features(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    projected = quantized.MatMulIntegerToFloat(x, weights, x_scale, w_scale, x_zero, w_zero, bias)
    parts = c.split(projected, [projected.shape[-1] // 3] * 3, -1)
    return _Settings(num_heads, unidirectional, scale, mask_filter_value).self_attend(parts, mask_index, past, None)


def _unpacked(packed: Tensor, count: int) -> list[Tensor]:
    """From [batch, sequence, heads, count, size] to `count` of [batch, sequence, heads * size]."""
    batch, length, heads, _, size = c.with_shape(packed, [None, None, None, count, None], "query or key").shape
    parts = c.split(c.reshape(packed, [batch, length, heads, count * size]), [size] * count, -1)
    return [c.reshape(part, [batch, length, heads * size]) for part in parts]


def MultiHeadAttention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    key_padding_mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Tensor]:
    refuse_features(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    if (past_key is None) != (past_value is None):
        raise InvalidModelError("it needs both of past_key and past_value, or neither")
    if key is None:
        query, key, value = _unpacked(query, 3)
    elif value is None:
        key, value = _unpacked(key, 2)
    width = c.with_shape(query, [None] * 3, "query").shape[2]
    biases = [None] * 3 if bias is None else c.split(bias, [width, width, bias.size - 2 * width], 0)
    # Keys and values that are already split into heads come from a cache, and have their biases.
    queries, keys, values = (
        part if part.rank == 4 else split_heads(plus_bias(part, added), num_heads)
        for part, added in zip((query, key, value), biases)
    )
    keys, values = with_past(past_key, keys), with_past(past_value, values)
    settings = _Settings(num_heads, unidirectional, scale, mask_filter_value)
    past = 0 if past_key is None else past_key.shape[2]
    return [settings.attend(queries, keys, values, past, key_padding_mask, attention_bias), keys, values]
