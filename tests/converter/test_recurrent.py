"""RNN, GRU and LSTM."""

import numpy as np
import pytest

from converting import Graph, normal, run_onnx
from onnx2tf_converter import ConversionError, convert

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
each_operator = pytest.mark.parametrize("op_type", GATES)


def layer(op_type, *, steps=6, hidden=4, dynamic=False, stored=True, lengths=None, full=True, **attributes):
    """A graph and the outputs of its one node. With `full`, the node has every optional weight and state."""
    g = Graph()
    passes, width = 1 + (attributes.get("direction") == "bidirectional"), GATES[op_type] * hidden
    weight = g.constant if stored else g.input

    def batched(array, axes):
        return g.input(array.swapaxes(0, attributes.get("layout", 0)), axes * dynamic)

    operands = [batched(normal(steps, 3, 5), (0, 1))]
    operands += [weight(normal(passes, width, 5) / 2), weight(normal(passes, width, hidden) / 2)]
    operands.append(weight(normal(passes, 2 * width)) if full else None)
    operands.append(None if lengths is None else g.input(np.int32(lengths), (0,) * dynamic))
    states = 1 + (op_type == "LSTM")
    if full:
        operands += [batched(normal(passes, 3, hidden, seed=seed), (0, 1)) for seed in range(states)]
        operands += [weight(normal(passes, 3 * hidden))] * (op_type == "LSTM")
    return g, getattr(g, op_type)(*operands, hidden_size=hidden, outputs=1 + states, **attributes)


def check(op_type, **settings):
    g, outputs = layer(op_type, **settings)
    return g.check(*outputs, tolerance=1e-4)


@each_operator
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("lengths", [None, [6, 0, 3]])
def test_directions_and_lengths(op_type, direction, dynamic, lengths):
    check(op_type, direction=direction, dynamic=dynamic, lengths=lengths)


@each_operator
@pytest.mark.parametrize("settings", [{"full": False, "dynamic": True}, {"stored": False}, {"clip": 0.4}], ids=str)
def test_shared_settings(op_type, settings):
    check(op_type, **settings)


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("GRU", {"linear_before_reset": 1}),
        ("LSTM", {"input_forget": 1}),
        ("RNN", {"activations": ["Relu", "Softsign"]}),
        ("GRU", {"activations": ["HardSigmoid", "Elu", "Sigmoid", "LeakyRelu"]}),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "Softplus", "ScaledTanh", "Sigmoid", "ThresholdedRelu", "Affine"],
                "activation_alpha": [0.3, 0.9, 0.1, 0.5],
                "activation_beta": [0.4, 0.7, 0.2],
            },
        ),
    ],
)
def test_own_attributes(op_type, attributes):
    check(op_type, direction="bidirectional", **attributes)


@each_operator
def test_batch_first_layout(op_type):
    g, outputs = layer(op_type, direction="bidirectional")
    y, *states = run_onnx(g.model(*outputs), g.feeds)
    g, outputs = layer(op_type, direction="bidirectional", layout=1, dynamic=True)
    g.check(*outputs, expected=[y.transpose(2, 0, 1, 3), *(s.swapaxes(0, 1) for s in states)], tolerance=1e-4)


@pytest.mark.parametrize(("steps", "options", "loops"), [(2, {}, 0), (9, {}, 1), (9, {"avoid": ["WHILE"]}, 0)])
def test_unrolling_stores_the_weights_once(steps, options, loops):
    g, outputs = layer("GRU", steps=steps, hidden=160)
    conversion = g.check(*outputs, tolerance=1e-2, **options)
    assert conversion.operators.get("WHILE", 0) == loops
    assert len(conversion.tflite) < 1.2 * g.model(*outputs).ByteSize()


@pytest.mark.parametrize("attributes", [{"direction": "sideways"}, {"activations": ["Swish"]}])
def test_invalid_attributes_are_refused(attributes):
    g, outputs = layer("RNN", **attributes)
    with pytest.raises(ConversionError, match="is not a"):
        convert(g.model(*outputs))


def test_disputed_default_is_refused():
    g, outputs = layer("RNN", activations=["ThresholdedRelu"])
    with pytest.raises(ConversionError, match="activation_alpha"):
        convert(g.model(*outputs))
