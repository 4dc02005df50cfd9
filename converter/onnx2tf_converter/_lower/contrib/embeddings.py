"""BERT's embedding layer, and rotary embeddings."""

from __future__ import annotations

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._errors import InvalidModelError
from onnx2tf_converter._lower.contrib.common import refuse_features
from onnx2tf_converter._lower.ops import attention, normalization, quantization


def _rows(table: Tensor, ids: Tensor, name: str) -> Tensor:
    return c.gather(c.with_shape(table, [None, None], name), c.cast(ids, c.I32), 0)


def _positions(ids: Tensor) -> Tensor:
    return c.arange(c.with_shape(ids, [None, None], "input_ids").shape[1])


def _lengths(ids: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return c.full(ids.shape[:1], 0, c.I32)
    return c.reduce_sum(c.cast(c.equal(c.with_shape(mask, ids.shape, "mask"), 1), c.I32), [1], keepdims=False)


def EmbedLayerNormalization(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Tensor]:
    """`mask_index_type` only guides ONNX Runtime's shape inference."""
    counted = _positions(ids)
    total = _rows(words, ids, "word_embedding")
    total += _rows(positions, counted if position_ids is None else position_ids, "position_embedding")
    if segments is None and segment_ids is not None:
        raise InvalidModelError("its segment_ids need a segment_embedding")
    if segments is not None:
        chosen = c.constant([0], c.I32) if segment_ids is None else c.with_shape(segment_ids, ids.shape, "segment_ids")
        total += _rows(segments, chosen, "segment_embedding")
    total = c.with_shape(total, [*ids.shape, None], "position_ids")
    return [normalization.LayerNormalization(total, gamma, beta, epsilon=epsilon)[0], _lengths(ids, mask), total]


def QEmbedLayerNormalization(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None,
    *parameters: Tensor | None,
    epsilon: float = 1e-12,
) -> list[Tensor]:
    """`parameters` are the five scales and then the five zero points. Only the rows that are read are dequantized."""

    def real(levels: Tensor, slot: int) -> Tensor:
        scale = parameters[slot] if len(parameters) == 10 else None
        if scale is None:
            raise InvalidModelError("a scale or zero point of its tables is missing")
        return quantization.DequantizeLinear(levels, scale, parameters[5 + slot])

    total = real(_rows(words, ids, "word_embedding"), 0) + real(
        _rows(positions, _positions(ids), "position_embedding"), 1
    )
    if segments is not None and segment_ids is not None:
        total += real(_rows(segments, c.with_shape(segment_ids, ids.shape, "segment_ids"), "segment_embedding"), 2)
    normalized = normalization.LayerNormalization(total, real(gamma, 3), real(beta, 4), epsilon=epsilon)[0]
    return [normalized, _lengths(ids, mask)]


def _as_rows(table: Tensor, width: int) -> Tensor:
    rows = c.with_shape(table, [None, None], "cos_cache or sin_cache").shape[0]
    return table if table.shape[1] == width else c.reshape(c.flatten(table)[: rows * width], [rows, width])


def RotaryEmbedding(
    x: Tensor,
    position_ids: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """A single position is that of the first token. ONNX Runtime's kernels do not read `scale`."""
    refuse_features(is_packed_batching=is_packed_batching)
    if x.rank not in (3, 4) or cos.rank != 2 or cos.shape[1] == 0:
        raise InvalidModelError(f"it cannot rotate {x} by a cos_cache of shape {list(cos.shape)}")
    if rotary_embedding_dim:
        # Tables may be as wide as a whole head. The kernel then still reads them as rows of the width that it needs.
        cos, sin = (_as_rows(table, rotary_embedding_dim // 2) for table in (cos, sin))
    if position_ids.rank < 2:
        position_ids = c.cast(c.reshape(position_ids, [1, 1]), c.I32) + c.arange(x.shape[-2])
    if x.rank == 3 and not rotary_embedding_dim:
        # Whole heads turn, so the tables give their size, whatever `num_heads` says.
        size = 2 * cos.shape[1]
        heads = c.reshape(x, [*x.shape[:2], x.shape[2] // size, size])
        cos, sin = (attention.at_positions(table, position_ids)[:, :, None] for table in (cos, sin))
        return c.reshape(attention.rotate(heads, cos, sin, interleaved == 1), x.shape)
    return attention.RotaryEmbedding(
        x,
        cos,
        sin,
        position_ids,
        interleaved=interleaved == 1,
        num_heads=num_heads,
        rotary_embedding_dim=rotary_embedding_dim,
    )
