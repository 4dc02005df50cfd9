"""GroupQueryAttention, whose cache has a length of its own for each sequence of the batch."""

from __future__ import annotations

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._errors import InvalidModelError
from onnx2tf_converter._lower.contrib.common import refuse_features
from onnx2tf_converter._lower.ops import attention, normalization
from onnx2tf_converter._lower.ops.attention import split_heads


def _heads(query: Tensor, key: Tensor | None, value: Tensor | None, heads: int, kv_heads: int) -> list[Tensor]:
    """The queries, keys and values. Without the last two, the first has all three."""
    if key is None and value is None:
        return c.split(split_heads(query, heads + 2 * kv_heads), [heads, kv_heads, kv_heads], 1)
    if key is None or value is None:
        raise InvalidModelError("it needs both of key and value, or neither")
    queries = split_heads(query, heads)
    shape = [*query.shape[:2], kv_heads * queries.shape[3]]
    return [queries, *(split_heads(c.with_shape(x, shape, "key or value"), kv_heads) for x in (key, value))]


def _present(past: Tensor | None, new: Tensor, filled: Tensor, total: c.Dim) -> Tensor:
    """For each sequence, the first `filled` entries of its past, then the new ones, then zeros."""
    batch, heads, length, size = new.shape
    if past is None:
        past = c.full([batch, heads, 0, size], 0)
    past = c.with_shape(past, [batch, heads, None, size], "past_key or past_value")
    held = past.shape[2]
    # A cache that was allocated ahead keeps its length. Written so, the length is known not to be 0.
    capacity = c.max_dim(c.max_dim(held, total) - 1, 0) + 1
    sources = c.concat([past, new, c.full([batch, heads, 1, size], 0)], 2)
    slots = c.arange(capacity)
    picked = c.where(slots < filled, slots, c.minimum(slots - filled, length) + held)
    starts = c.reshape(c.arange(batch * heads) * sources.shape[2], [batch, heads, 1])
    rows = c.reshape(sources, [c.product(sources.shape[:3]), size])
    return c.gather(rows, c.reshape(starts + picked, [batch, heads, capacity]), 0)


def _positions(given: Tensor | None, filled: Tensor, length: c.Dim, is_first_prompt: Tensor) -> Tensor:
    """Of the new tokens. In a first prompt, all sequences count on from the first position that is given."""
    if given is None:
        return filled + c.arange(length)
    ids = c.cast(c.with_shape(given, [None, None], "position_ids"), c.I32)
    return c.where(is_first_prompt, ids[:1, :1] + c.arange(length), ids)


def GroupQueryAttention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    seqlens_k: Tensor,
    total_sequence_length: Tensor,
    cos_cache: Tensor | None = None,
    sin_cache: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    q_norm_weight: Tensor | None = None,
    k_norm_weight: Tensor | None = None,
    query_seqlens: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float | None = None,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    q_norm_epsilon: float | None = None,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> list[Tensor]:
    """`seqlens_k` is one less than each sequence's length, new tokens included. Only a first prompt may be padded."""
    refuse_features(
        k_quant_type=k_quant_type != "NONE",
        v_quant_type=v_quant_type != "NONE",
        k_scale=k_scale,
        v_scale=v_scale,
        qk_output=qk_output,
        query_seqlens=query_seqlens,
        sliding_window_cache=sliding_window_cache,
    )
    queries, keys, values = _heads(query, key, value, num_heads, kv_num_heads)
    batch, _, length, _ = queries.shape
    if q_norm_weight is not None:
        queries = normalization.RMSNormalization(queries, q_norm_weight, epsilon=q_norm_epsilon or qk_norm_epsilon)
    if k_norm_weight is not None:
        keys = normalization.RMSNormalization(keys, k_norm_weight, epsilon=k_norm_epsilon or qk_norm_epsilon)

    total = c.dim_of(total_sequence_length, "total_sequence_length")
    ends = c.reshape(c.cast(seqlens_k, c.I32), [batch, 1, 1]) + 1
    is_first_prompt = c.equal(c.as_tensor(total, c.I32), length)
    filled = c.where(is_first_prompt, 0, c.maximum(ends - length, 0))
    if do_rotary == 1:
        if cos_cache is None or sin_cache is None:
            raise InvalidModelError("do_rotary needs cos_cache and sin_cache")
        positions = _positions(position_ids, filled[:, 0], length, is_first_prompt)
        cos, sin = (attention.at_positions(cache, positions)[:, None] for cache in (cos_cache, sin_cache))
        queries, keys = (attention.rotate(x, cos, sin, rotary_interleaved == 1) for x in (queries, keys))
    keys, values = _present(past_key, keys, filled, total), _present(past_value, values, filled, total)

    scores = attention.capped(attention.scaled_scores(queries, keys, scale or None), softcap)
    sink = c.constant(0.0) if smooth_softmax == 1 else None
    if head_sink is not None:
        sink = c.with_shape(head_sink, [num_heads], "head_sink")[:, None, None]
    offsets = filled
    if sink is not None or softcap:
        # These take ONNX Runtime to another kernel, in which the window of padding is that of the last token.
        offsets = c.minimum(filled, ends - 1 - c.arange(length)[:, None])
    # The window counts the query's own token, so one of size 0 has no key.
    conditions = attention.within_window(scores, offsets[:, None], local_window_size - 1, 0 if causal else -1)
    conditions.append(c.arange(keys.shape[2]) < ends[:, None] * int(local_window_size != 0))
    if attention_bias is not None:
        attention_bias = attention.mask_to_length(attention_bias, keys.shape[2], 0)
    weights, factor = attention.Mask(conditions, attention_bias).softmax(scores, sink)
    return [attention.merge_heads(attention.blend(weights, factor, values)), keys, values]
