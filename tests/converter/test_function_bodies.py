"""Operators that ONNX defines in terms of others, with run-time operands and sizes."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from converting import RESOLVERS, Graph, normal, run_tflite
from onnx2tf_converter import convert

dynamic_or_not = pytest.mark.parametrize("dynamic", [False, True], ids=["fixed", "dynamic"])


def check(g, *outputs):
    return g.check(*outputs, expected=ReferenceEvaluator(g.model(*outputs)).run(None, g.feeds))


@dynamic_or_not
@pytest.mark.parametrize("opset", [23, 24])
@pytest.mark.parametrize(
    ("mask", "attributes"),
    [(None, {}), (None, {"is_causal": 1, "scale": 0.3}), (bool, {"softcap": 2.0}), (np.float32, {"is_causal": 1})],
)
def test_grouped_attention_with_a_cache(mask, attributes, opset, dynamic):
    g = Graph(opset)
    shapes = [(2, 4, 3, 8), (2, 2, 3, 8), (2, 2, 3, 6), (2, 2, 5, 8), (2, 2, 5, 6)]
    q, k, v, past_k, past_v = (g.input(normal(*s, seed=at), [0, 2] * dynamic) for at, s in enumerate(shapes))
    allowed = mask and g.input((normal(3, 8) > -0.5).astype(mask), [0, 1] * dynamic)
    check(g, *g.Attention(q, k, v, allowed, past_k, past_v, outputs=3, **attributes))


@dynamic_or_not
def test_attention_on_packed_heads_with_padding(dynamic):
    g = Graph(24)
    q, k, v = (g.input(normal(2, 5, 12, seed=seed), [0, 1] * dynamic) for seed in range(3))
    check(g, g.Attention(q, k, v, None, None, None, g.input([5, 3], [0] * dynamic), q_num_heads=3, kv_num_heads=3))


@dynamic_or_not
@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(("shape", "heads", "rotated"), [((2, 3, 5, 8), None, 0), ((2, 5, 24), 3, 4)])
def test_rotary_embedding(shape, heads, rotated, interleaved, dynamic):
    g = Graph(23)
    x = g.input(normal(*shape), [0, len(shape) - 2] * dynamic)
    cos, sin = (normal(10, (rotated or 8) // 2, seed=seed) for seed in range(2))
    positions = g.input(np.arange(10)[::-1].reshape(2, 5), [0, 1] * dynamic)
    attributes = {"num_heads": heads, "rotary_embedding_dim": rotated, "interleaved": interleaved}
    check(g, g.RotaryEmbedding(x, cos, sin, positions, **attributes))


@dynamic_or_not
@pytest.mark.parametrize("op_type", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
@pytest.mark.parametrize(
    ("reduction", "ignored", "weighted"),
    [("none", None, True), ("mean", -100, False), ("mean", 9, True), ("sum", 1, False)],
)
def test_losses(op_type, reduction, ignored, weighted, dynamic):
    g = Graph()
    scores = g.input(normal(2, 4, 3), [0, 1, 2] * dynamic)
    labels = g.input([[0, 3, ignored or 2], [1, 1, 2]], [0, 1] * dynamic)
    weights = [g.input(abs(normal(4)), [0] * dynamic)] if weighted else []
    g.check(getattr(g, op_type)(scores, labels, *weights, reduction=reduction, ignore_index=ignored))


@pytest.mark.parametrize("opset", [18, onnx.defs.onnx_opset_version()])
def test_mish_is_accurate_at_every_magnitude_and_needs_no_float64(opset):
    """From opset 29 its function body computes in float64."""
    g, x = Graph(opset), np.float32([-1e9, -200, -12, -1, -1e-4, 0, 1e-4, 1, 30, 200, 1e9])
    conversion = convert(g.model(g.Mish(g.input(x))))
    assert not conversion.notes
    for runtime in RESOLVERS:
        (got,) = run_tflite(conversion.tflite, g.feeds, runtime)
        np.testing.assert_allclose(got, x * np.tanh(np.logaddexp(0, x.astype(np.float64))), rtol=1e-5, atol=1e-7)
