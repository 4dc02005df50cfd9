import numpy as np
import pytest

from converting import Graph, normal
from pytest_onnx2tf import assert_parity, check_parity
from pytest_onnx2tf._source.references import ONNXRUNTIME
from tampering import foreign

X, K = normal(2, 3, 3, 3), np.float32([0.1, 0.5, -1])
BY_CHANNEL = K[:, None, None]


@pytest.mark.parametrize(
    ("opset", "build", "expected"),
    [
        (6, lambda g, x: g.Add(x, K, broadcast=1, axis=1), X + BY_CHANNEL),
        (6, lambda g, x: g.Div(x, K, broadcast=1, axis=-2), X / K[:, None]),
        (6, lambda g, x: g.Mul(x, K, broadcast=1), X * K),
        (6, lambda g, x: g.Less(x, X[0, 0], broadcast=1, axis=1), X[0, 0][..., None] > X),
        (6, lambda g, x: g.PRelu(x, K), np.where(X < 0, X * BY_CHANNEL, X)),
        (6, lambda g, x: g.BatchNormalization(x, K, K, K, K**2, is_test=1, epsilon=0.0), None),
        (6, lambda g, x: g.Dropout(x, is_test=1), X),
        (1, lambda g, x: g.Reshape(g.Relu(x, consumed_inputs=[0]), shape=[2, -1]), X.clip(0).reshape(2, -1)),
        (1, lambda g, x: g.Concat(x, x), np.concatenate([X, X], 1)),
        (1, lambda g, x: g.Upsample(x, height_scale=2.0, width_scale=1.0), X.repeat(2, 2)),
    ],
)
def test_old_opsets_have_a_right_reference(opset, build, expected):
    if expected is None:
        expected = (X - BY_CHANNEL) * np.sign(BY_CHANNEL) + BY_CHANNEL
    g = Graph(opset)
    output = build(g, g.input(X, dynamic=[0]))
    np.testing.assert_allclose(ONNXRUNTIME.evaluate(g.model(output), g.feeds)[output], expected, atol=1e-5)


def test_an_old_broadcast_on_the_wrong_axis_is_a_mismatch():
    def adding(axis):
        g = Graph(6)
        return g.model(g.Add(g.input(X), K, broadcast=1, axis=axis))

    assert assert_parity(adding(1)).reference == "ONNX Runtime"
    assert check_parity(adding(1), tflite=foreign(adding(3))).outcome == "mismatch"


def test_onnx_runtime_is_not_believed_about_a_dilated_pool_with_same_padding():
    g = Graph()
    model = g.model(
        g.MaxPool(g.input(normal(1, 2, 9, 9)), kernel_shape=[3, 3], dilations=[2, 2], auto_pad="SAME_UPPER")
    )
    assert assert_parity(model).reference == "onnx.reference"
