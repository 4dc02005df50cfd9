"""ONNX Runtime's attention and embedding operators, against ONNX Runtime."""

import numpy as np
import onnxruntime as ort
import pytest

from converting import Graph, normal, run_onnx
from onnx2tf_converter import ConversionError, convert

dynamic_or_not = pytest.mark.parametrize("dynamic", [False, True], ids=["fixed", "dynamic"])
ORT_VERSION = tuple(map(int, ort.__version__.split(".")[:2]))


def ints(data):
    return np.array(data, np.int32)


def mask_of(kind, length, total):
    """For a batch of 2. Under a causal mask, the first query of a sequence with left padding sees only padding."""
    return {
        "none": None,
        "ends": ints([total, 2]),
        "nothing": ints([0, 1]),
        "ends_and_starts": ints([total, total - 1, 1, 0]),
        "keys": ints([[0] + [1] * (total - 1), [1] * (total - 2) + [0, 0]]),
        "queries_and_keys": ints(normal(2, length, total) > -0.5),
    }[kind]


MASKS = ["none", "ends", "nothing", "ends_and_starts", "keys", "queries_and_keys"]
# A score that has -10000 added keeps three decimals.
PADDED = 2e-3


def fed(g, data, dynamic_axes=()):
    return None if data is None else g.input(data, dynamic_axes)


@dynamic_or_not
@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize(("causal", "past"), [(0, 0), (1, 0), (1, 2)])
def test_attention(causal, past, mask, dynamic):
    g = Graph(13)
    x = g.input(normal(2, 3, 6), [0, 1] * dynamic)
    padding = fed(g, mask_of(mask, 3, past + 3), [0, 1, 2] * dynamic)
    cache = g.input(normal(2, 2, 2, past, 4), [1, 3] * dynamic) if past else None
    operands = x, normal(6, 24) / 2, normal(24), padding, cache
    results = g.contrib("Attention", *operands, num_heads=2, unidirectional=causal, outputs=2 if past else 1)
    g.check(*results if past else [results], tolerance=PADDED if mask in MASKS[2:] else 1e-5)


@pytest.mark.parametrize("bias_shape", [(2, 2, 3, 3), (1, 1, 3, 3)])
def test_attention_with_other_sizes_a_bias_and_run_time_weights(bias_shape):
    g = Graph(13)
    operands = (
        g.input(normal(2, 3, 6)),
        g.input(normal(6, 14)),
        normal(14),
        ints([3, 2]),
        None,
        g.input(normal(*bias_shape)),
    )
    g.check(
        g.contrib("Attention", *operands, num_heads=2, qkv_hidden_sizes=[4, 4, 6], scale=0.3, mask_filter_value=-2.0)
    )


@pytest.mark.parametrize("per_column", [False, True])
def test_quantized_attention(per_column):
    g = Graph(13)
    rng = np.random.default_rng(0)
    x, weights = g.input(rng.integers(0, 256, (2, 3, 8), np.uint8), [0, 1]), rng.integers(-60, 60, (8, 24), np.int8)
    scales = abs(normal(24)) / 100 if per_column else np.float32(0.01)
    zeros = np.uint8(120), np.zeros(scales.shape, np.int8)
    operands = x, weights, normal(24), 0.01, scales, ints([5, 4]), *zeros, g.input(normal(2, 2, 2, 2, 4))
    g.check(*g.contrib("QAttention", *operands, num_heads=2, unidirectional=1, outputs=2))


@dynamic_or_not
@pytest.mark.parametrize("mask", ["none", "ends", "keys", "queries_and_keys"])
@pytest.mark.parametrize(
    ("length", "keys", "past", "causal"), [(3, 5, 0, 0), (3, 3, 2, 1), (1, 1, 4, 1), (1, 4, 0, 1), (2, 4, 0, 1)]
)
def test_multi_head_attention(length, keys, past, causal, mask, dynamic):
    g = Graph(13)
    shapes = (2, length, 8), (2, keys, 8), (2, keys, 8 if past else 6)
    q, k, v = (g.input(normal(*shape, seed=at), [0, 1] * dynamic) for at, shape in enumerate(shapes))
    padding = fed(g, mask_of(mask, length, past + keys), [0, 1, 2] * dynamic)
    bias = g.input(normal(1, 2, length, past + keys), [2, 3] * dynamic)
    cache = [g.input(normal(2, 2, past, 4, seed=at), [0, 2] * dynamic) for at in range(2 if past else 0)]
    operands = q, k, v, normal(16 + shapes[2][2]), padding, bias, *cache
    results = g.contrib("MultiHeadAttention", *operands, num_heads=2, unidirectional=causal, outputs=3 if past else 1)
    g.check(*results if past else [results], tolerance=PADDED if mask in MASKS[2:] else 1e-5)


def test_cross_attention_on_cached_keys_adds_only_the_bias_of_the_queries():
    g = Graph(13)
    k, v = (g.input(normal(2, 2, 5, 4, seed=seed), [2]) for seed in range(2))
    g.check(g.contrib("MultiHeadAttention", g.input(normal(2, 3, 8)), k, v, normal(24), num_heads=2, scale=0.7))


@pytest.mark.parametrize("packed", [2, 3], ids=["kv", "qkv"])
def test_packed_multi_head_attention(packed):
    """ONNX Runtime takes these forms only on GPUs."""
    parts = [normal(2, 3, 2, 4, seed=seed) for seed in range(3)]
    plain, g = Graph(13), Graph(13)
    flat = [part.reshape(2, 3, 8) for part in parts]
    model = plain.model(plain.contrib("MultiHeadAttention", *map(plain.input, flat), normal(24), num_heads=2))
    given = [*map(g.input, [*flat[: 3 - packed], np.stack(parts[3 - packed :], 3)]), *[None] * (packed - 1)]
    g.check(g.contrib("MultiHeadAttention", *given, normal(24), num_heads=2), expected=run_onnx(model, plain.feeds))


# The new tokens, the length of the past cache, and each sequence's length with the new tokens.
STEPS = {
    "prompt": (4, None, [4, 4]),
    "prompt_with_an_empty_cache": (4, 0, [4, 4]),
    "padded_prompt": (4, 0, [4, 2]),
    "prompt_into_a_longer_cache": (3, 7, [3, 3]),
    "next_token": (1, 4, [5, 3]),
    "next_token_into_a_longer_cache": (1, 8, [5, 3]),
    "next_chunk": (3, 2, [5]),
}


def grouped(g, step, *, dynamic=False, packed=False, extra=(), **attributes):
    length, held, ends = STEPS[step]
    batch = len(ends)
    parts = [normal(batch, length, 16 * heads, seed=seed) for seed, heads in enumerate([4, 2, 2])]
    parts = [np.concatenate(parts, 2), None, None] if packed else parts
    cache = [None if held is None else normal(batch, 2, held, 16, seed=seed) for seed in range(2)]
    operands = [*(fed(g, x, [0, 1] * dynamic) for x in parts), *(fed(g, x, [0, 2] * dynamic) for x in cache)]
    operands += [g.input(ints(ends) - 1, [0] * dynamic), g.input(np.int32(max(ends))), *extra]
    return g.contrib("GroupQueryAttention", *operands, num_heads=4, kv_num_heads=2, outputs=3, **attributes)


@dynamic_or_not
@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"packed": True, "do_rotary": 1, "extra": [normal(9, 8), normal(9, 8, seed=1)], "scale": 0.4},
        {"do_rotary": 1, "rotary_interleaved": 1, "extra": [normal(9, 8), normal(9, 8, seed=1)], "softcap": 1.5},
        {"local_window_size": 2, "smooth_softmax": 1},
        {"local_window_size": 2},
    ],
    ids=["plain", "packed_rotary", "interleaved_softcap", "window_smooth", "window"],
)
def test_group_query_attention(settings, step, dynamic):
    g = Graph(13)
    result, *present = grouped(g, step, dynamic=dynamic, **settings)
    if step == "padded_prompt" and ORT_VERSION < (1, 32):
        # There, the results for padding differ from run to run.
        result = g.Slice(result, [0], [2], [1])
    g.check(result, *present)


@pytest.mark.parametrize("step", ["prompt", "next_token", "next_token_into_a_longer_cache", "next_chunk"])
def test_group_query_attention_with_positions_a_bias_and_sinks(step):
    g = Graph(13)
    length, _, ends = STEPS[step]
    positions = np.arange(len(ends) * length).reshape(-1, length) + 1
    extra = normal(9, 8), normal(9, 8, seed=1), g.input(positions), g.input(normal(1, 4, length, max(ends))), normal(4)
    g.check(*grouped(g, step, extra=extra, do_rotary=1))


def test_group_query_attention_normalizes_its_queries_and_keys():
    """ONNX Runtime does so only on GPUs, so it gets them normalized."""
    plain, g = Graph(13), Graph(13)
    weights = normal(16), normal(16, seed=1)
    model = plain.model(*grouped(plain, "next_token"))
    for name, weight, epsilon in zip(["x0", "x1"], weights, [0.5, 0.1]):
        heads = plain.feeds[name].reshape(-1, 16)
        normalized = heads / np.sqrt((heads**2).mean(1, keepdims=True) + epsilon) * weight
        plain.feeds[name] = normalized.reshape(plain.feeds[name].shape)
    results = grouped(g, "next_token", extra=[*[None] * 7, *weights], qk_norm_epsilon=0.5, k_norm_epsilon=0.1)
    g.check(*results, expected=run_onnx(model, plain.feeds))


@pytest.mark.skipif(ORT_VERSION < (1, 32), reason="ONNX Runtime lacks these attributes")
@pytest.mark.parametrize("step", ["padded_prompt", "next_chunk"])
def test_group_query_attention_in_both_directions(step):
    g = Graph(13)
    g.check(*grouped(g, step, causal=0))


def test_rotary_embedding_takes_the_size_of_a_head_from_its_tables():
    g = Graph(13)
    g.check(g.contrib("RotaryEmbedding", g.input(normal(2, 3, 16), [0, 1, 2]), [1], normal(6, 4), normal(6, 4, seed=1)))


def test_without_segment_ids_every_token_is_in_the_first_segment():
    g = Graph(13)
    tables = normal(5, 8), normal(4, 8), normal(2, 8), normal(8), normal(8, seed=1)
    g.check(g.contrib("EmbedLayerNormalization", g.input(ints([[4, 0, 2]])), None, *tables, outputs=2)[0])


def test_an_output_of_no_declared_type_keeps_the_models_float16():
    g = Graph(13)
    x = g.input(normal(2, 3, 8).astype(np.float16))
    g.check(g.contrib("MultiHeadAttention", x, x, x, num_heads=2), tolerance=5e-3)


@dynamic_or_not
@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [[2], [[0, 4, 1], [5, 5, 2]]], ids=["offset", "each"])
@pytest.mark.parametrize(
    ("shape", "pairs", "attributes"),
    [
        ((2, 3, 16), 4, {}),
        ((2, 2, 3, 8), 4, {}),
        ((2, 3, 16), 2, {"num_heads": 2, "rotary_embedding_dim": 4}),
        ((2, 3, 16), 4, {"num_heads": 2, "rotary_embedding_dim": 4, "scale": 0.5}),
    ],
)
def test_rotary_embedding(shape, pairs, attributes, positions, interleaved, dynamic):
    g = Graph(13)
    operands = g.input(normal(*shape), [0, len(shape) - 2] * dynamic), g.input(positions, [1] * dynamic)
    tables = normal(6, pairs), normal(6, pairs, seed=1)
    g.check(g.contrib("RotaryEmbedding", *operands, *tables, interleaved=interleaved, **attributes))


@dynamic_or_not
@pytest.mark.parametrize(
    ("segments", "mask", "positions"), [(1, 1, None), (0, 0, [[2, 0, 1]]), (0, 1, [[2, 0, 1], [3, 3, 0]])]
)
def test_embed_layer_normalization(segments, mask, positions, dynamic):
    g = Graph(13)

    def ids(data, given=True):
        return g.input(ints(data), [0, 1] * dynamic) if given else None

    tables = normal(7, 8), normal(4, 8), normal(2, 8) if segments else None, normal(8), normal(8, seed=1)
    tokens = ids([[6, 0, 3], [1, 1, 5]]), ids([[0, 1, 1], [0, 0, 1]], segments)
    optional = ids([[1, 1, 0], [1, 0, 0]], mask), ids(positions, positions)
    g.check(*g.contrib("EmbedLayerNormalization", *tokens, *tables, *optional, outputs=3))


def test_quantized_embed_layer_normalization():
    g = Graph(13)
    rng = np.random.default_rng(0)
    tables = [rng.integers(0, 256, shape, np.uint8) for shape in [(7, 8), (4, 8), (2, 8), 8, 8]]
    tokens = [g.input(ints(data)) for data in ([[6, 0, 3]], [[0, 1, 1]], [[1, 1, 0]])]
    parameters = *np.float32([0.01, 0.02, 0.03, 0.005, 0.004]), *np.uint8([128, 100, 3, 50, 200])
    g.check(*g.contrib("QEmbedLayerNormalization", *tokens[:2], *tables, tokens[2], *parameters, outputs=2))


@pytest.mark.parametrize(
    ("build", "feature"),
    [
        (lambda g: grouped(g, "prompt", qk_output=1)[0], "qk_output"),
        (lambda g: grouped(g, "prompt", k_quant_type="PER_TENSOR")[0], "k_quant_type"),
        (lambda g: grouped(g, "prompt", sliding_window_cache=1)[0], "sliding_window_cache"),
        (
            lambda g: g.contrib("Attention", g.input(normal(1, 2, 4)), normal(4, 12), num_heads=1, do_rotary=1),
            "do_rotary",
        ),
    ],
)
def test_a_feature_without_a_lowering_is_refused_by_name(build, feature):
    g = Graph(13)
    with pytest.raises(ConversionError, match=f"its {feature} is not supported"):
        convert(g.model(build(g)))
