"""The passes that trade one slow kernel of XNNPACK for several fast ones."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from converting import Graph, normal, run_onnx
from onnx2tf_converter import convert
from onnx2tf_converter._origins import read_origins

dynamic_or_not = pytest.mark.parametrize("dynamic", [[], [0, 2, 3]], ids=["fixed", "dynamic"])


def depthwise(g, kernel=(7, 7), channels=8, multiplier=1, size=(9, 10), dynamic=(), **window):
    x, filters = g.input(normal(2, channels, *size), dynamic), channels * multiplier
    return g.Relu(g.Conv(x, normal(filters, 1, *kernel), normal(filters), group=channels, **window))


@dynamic_or_not
@pytest.mark.parametrize(
    ("settings", "parts"),
    [
        ({"pads": [3] * 4}, 3),
        ({"pads": [3] * 4, "size": (1, 2)}, 3),
        ({}, 3),
        ({"pads": [1, 3, 2, 0], "strides": [2, 3]}, 3),
        ({"pads": [6] * 4, "dilations": [2, 2]}, 3),
        ({"kernel": (1, 31), "pads": [0, 30, 0, 0]}, 2),
        ({"kernel": (13, 13), "pads": [6] * 4}, 13),
        ({"kernel": (3, 3), "multiplier": 3, "pads": [1] * 4}, 3),
        ({"multiplier": 2, "pads": [3] * 4, "strides": [2, 2]}, 6),
    ],
)
def test_a_depthwise_kernel_is_split(settings, parts, dynamic):
    g = Graph()
    assert g.check(depthwise(g, dynamic=dynamic, **settings)).operators["DEPTHWISE_CONV_2D"] == parts


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({"kernel": (5, 5)}, {}),
        ({"channels": 7}, {}),
        ({"kernel": (3, 3), "multiplier": 5}, {}),
        ({}, {"disable": ["split_depthwise"]}),
        ({}, {"preset": "gpu"}),
        ({}, {"avoid": ["SLICE"]}),
        ({}, {"quantize": "float16"}),
        ({}, {"quantize": "dynamic_int8"}),
    ],
)
def test_it_stays_whole_where_that_does_not_pay(settings, options):
    g = Graph()
    assert convert(g.model(depthwise(g, **settings)), **options).operators["DEPTHWISE_CONV_2D"] == 1


def test_the_order_of_a_multipliers_channels_folds_into_the_next_layer():
    g = Graph()
    result = g.Conv(depthwise(g, (3, 3), multiplier=2), normal(4, 16, 1, 1))
    assert "GATHER" not in g.check(result).operators


@dynamic_or_not
@pytest.mark.parametrize(
    ("kernel", "outputs", "window"),
    [
        ((2, 2), 12, {"strides": [2, 2]}),
        ((4, 4), 12, {"strides": [2, 2], "pads": [1] * 4}),
        ((3, 3), 3, {"strides": [2, 2], "pads": [1] * 4, "output_padding": [1, 1]}),
        ((3, 5), 1, {"strides": [3, 3], "pads": [0, 4, 0, 3], "output_padding": [2, 0]}),
        ((2, 2), 2, {"strides": [2, 2], "pads": [0, 1, 3, 0]}),
        ((3, 4), 12, {"strides": [1, 2], "pads": [1, 1, 2, 0], "output_padding": [0, 1]}),
    ],
)
def test_a_transposed_convolution_is_widened(kernel, outputs, window, dynamic):
    g = Graph()
    result = g.ConvTranspose(
        g.input(normal(2, 8, 4, 5), dynamic), normal(8, outputs, *kernel), normal(outputs), **window
    )
    assert "TRANSPOSE_CONV" not in g.check(g.Relu(result)).operators


@pytest.mark.parametrize("dynamic", [[], [1], [0, 1]])
@pytest.mark.parametrize(("kernel", "stride", "pads"), [(16, 8, [4, 4]), (4, 4, [0, 0]), (5, 3, [0, 2])])
def test_a_transposed_convolution_of_a_signal_is_widened_without_transposes(kernel, stride, pads, dynamic):
    g = Graph()
    x = g.Transpose(g.input(normal(2, 5, 8), dynamic), perm=[0, 2, 1])
    result = g.ConvTranspose(x, normal(8, 6, kernel), normal(6), strides=[stride], pads=pads)
    assert not {"TRANSPOSE_CONV", "TRANSPOSE"} & set(g.check(g.Transpose(result, perm=[0, 2, 1])).operators)


def test_convolutions_of_one_volume_share_its_images():
    g = Graph()
    x = g.input(normal(1, 2, 4, 5, 6))
    results = [g.Conv(x, normal(filters, 2, 3, 3, 3), pads=[1] * 6) for filters in (3, 4)]
    assert g.check(*results).operators["CONCATENATION"] == 1


@pytest.mark.parametrize(("shape", "strides"), [((8, 9, 3, 3), [2, 2]), ((7, 2, 2, 2), [2, 2]), ((8, 2, 2, 2), [2, 1])])
def test_other_transposed_convolutions_stay(shape, strides):
    g = Graph()
    result = g.ConvTranspose(g.input(normal(1, shape[0], 4, 5)), normal(*shape), strides=strides)
    assert g.check(result).operators["TRANSPOSE_CONV"] == 1


@pytest.mark.parametrize("batch", [2, 0])
@pytest.mark.parametrize("pads", [[0, 0, 1, 1] * 2, [0, 2, 0, 6, 0, 0, 3, 5]])
def test_reflecting_padding_is_made_of_strips(pads, batch):
    g = Graph()
    result = g.Pad(g.input(normal(batch, 3, 4, 7), [0]), pads, mode="reflect")
    expected = np.pad(g.feeds["x0"], np.reshape(pads, (2, -1)).T, "reflect")
    conversion = g.check(result, expected=[expected], io_layout="channels_last")
    assert not {"MIRROR_PAD", "TRANSPOSE"} & set(conversion.operators)
    assert not conversion.notes
    assert "must not be empty" in convert(g.model(result), disable=["split_reflection"]).notes[0]


def test_each_recorded_origin_still_holds_its_value():
    g = Graph()
    hidden = g.Tanh(depthwise(g, multiplier=2, pads=[3] * 4))
    hidden = g.Sigmoid(
        g.ConvTranspose(g.Conv(hidden, normal(8, 1, 7, 7).repeat(16, 1)), normal(8, 2, 2, 2), strides=[2, 2])
    )
    tflite = convert(g.model(hidden)).tflite
    interpreter = Interpreter(model_content=tflite, experimental_preserve_all_tensors=True)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], g.feeds["x0"])
    interpreter.invoke()
    recorded = {index: origin for index, origin in read_origins(tflite).tensors.items() if origin[0] != "x0"}
    assert len(recorded) >= 3
    for index, (name, perm) in recorded.items():
        (expected,) = run_onnx(g.model(name), g.feeds)
        np.testing.assert_allclose(interpreter.get_tensor(index), expected.transpose(perm), atol=2e-3)
