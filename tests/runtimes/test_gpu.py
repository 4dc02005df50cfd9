"""LiteRT's GPU accelerator, and the preset that keeps the converter to what it gets right."""

import re

import numpy as np
import pytest

from converting import Graph, normal
from pytest_onnx2tf import assert_parity, check_parity
from tampering import Editable, net, unary


@pytest.fixture(scope="module")
def _gpu():
    record = check_parity(unary("Relu", normal(1, 2, 2, 4))[0], runtime="gpu")
    if record.outcome == "inconclusive":
        pytest.skip(record.message)


@pytest.mark.usefixtures("_gpu")
def test_a_model_runs_on_the_gpu_accelerator():
    assert assert_parity(net(), runtime="gpu", io_layout="channels_last").relative_error < 1e-5
    assert_parity(net(), runtime="gpu_fp16", io_layout="channels_last")
    assert check_parity(net(), tflite=Editable.of(net()).scale_weights(1).bytes, runtime="gpu").culprit == "conv2"


@pytest.mark.usefixtures("_gpu")
def test_operators_that_the_gpu_refuses_are_named():
    g = Graph()
    record = check_parity(g.model(g.Conv(g.input(normal(1, 2, 3, 4, 5)), normal(2, 2, 2, 2, 2))), runtime="gpu")
    assert record.outcome == "runtime_error"
    assert re.search(r"refuses these operators:\n  [A-Z_0-9]+: ", record.message)


@pytest.mark.usefixtures("_gpu")
def test_the_gpu_takes_a_dtype_that_its_python_buffers_lack():
    g = Graph()
    model = g.model(g.Cast(g.input(np.arange(8, dtype=np.int16).reshape(1, 2, 1, 4)), to=1))
    assert_parity(model, inputs=g.feeds, runtime="gpu")


def output_with_a_reader(g, x):
    return [y := g.Conv(x, normal(3, 4, 3, 3)), g.Mul(y, 2.0)]


def padded(g, x, fill):
    return g.Pad(x, [0, 0, 1, 2, 0, 0, 2, 0], fill)


# Each gets an image of [1, 4, 5, 6].
GPU_FAULTS = {
    "mean with padding": lambda g, x: g.AveragePool(x, kernel_shape=[3, 3], pads=[1, 1, 1, 1], count_include_pad=1),
    "cropped upsampling": lambda g, x: g.Relu(g.ConvTranspose(x, normal(4, 2, 3, 3), strides=[2, 2], pads=[1] * 4)),
    "upsampling an odd size": lambda g, x: g.ConvTranspose(
        x, normal(4, 2, 3, 3), strides=[2, 2], auto_pad="SAME_UPPER"
    ),
    "slope off the channels": lambda g, x: g.PRelu(x, normal(6)),
    "slope on the channels": lambda g, x: g.PRelu(x, normal(4, 1, 1)),
    "steep leak": lambda g, x: [g.LeakyRelu(x, alpha=2.0), g.LeakyRelu(x, alpha=-0.5)],
    "column addend": lambda g, x: g.Gemm(g.Reshape(x, [20, 6]), normal(6, 4), normal(20, 1)),
    "constant vector": lambda g, x: g.Sub(g.Reshape(x, [-1]), normal(120)),
    "constant of higher rank": lambda g, x: g.Sub(g.ReduceMax(x, [0, 1, 2], keepdims=0), normal(2, 3, 4, 6)),
    "widening factor": lambda g, x: g.MatMul(g.Mul(normal(3), g.Reshape(x, [4, 5, 6, 1])), normal(3, 2)),
    "integer constant": lambda g, x: g.Hardmax(x, axis=2),
    "constant mask": lambda g, x: g.Trilu(x),
    "padded batch": lambda g, x: g.Pad(x, [1, 0, 1, 0, 2, 1, 0, 0], 2.0),
    "padded low ranks": lambda g, x: [g.Pad(g.Reshape(x, s), [1] * 2 * len(s)) for s in ([120], [20, 6], [4, 5, 6])],
    "fill before a convolution": lambda g, x: g.Conv(padded(g, x, 2.0), normal(3, 4, 3, 3)),
    "zeros before a pool": lambda g, x: g.AveragePool(padded(g, x, 0.0), kernel_shape=[3, 3]),
    "softmax of a vector": lambda g, x: g.Softmax(g.Reshape(x, [-1])),
    "running sums": lambda g, x: [g.CumSum(x, 2, exclusive=1), g.CumSum(g.Reshape(x, [20, 6]), 1)],
    "depth multiplier": lambda g, x: g.Conv(x, normal(8, 1, 1, 1), group=4),
    "run-time groups": lambda g, x: g.Conv(x, g.input(normal(2, 2, 3, 3)), group=2),
    "run-time bias": lambda g, x: g.Conv(x, normal(3, 4, 3, 3), g.input(normal(3))),
    "clamp above zero": lambda g, x: g.Clip(g.Conv(x, normal(3, 4, 3, 3)), 0.5, 2.0),
    "square of a matrix": lambda g, x: g.MatMul(y := g.input(normal(1, 4, 4, 4)), y),
    "output with a reader": output_with_a_reader,
}


@pytest.mark.parametrize("runtime", ["gpu", "xnnpack"])
@pytest.mark.parametrize("name", GPU_FAULTS)
def test_the_gpu_preset_steers_clear_of_the_accelerators_faults(name, runtime, request):
    if runtime == "gpu":
        request.getfixturevalue("_gpu")
    g = Graph()
    outputs = GPU_FAULTS[name](g, g.input(normal(1, 4, 5, 6)))
    model = g.model(*outputs) if isinstance(outputs, list) else g.model(outputs)
    for layout in ("onnx", "channels_last"):
        assert_parity(model, inputs=g.feeds, runtime=runtime, io_layout=layout, convert_options={"preset": "gpu"})


def test_the_gpu_preset_takes_dynamic_sizes():
    g = Graph()
    x = g.input(normal(2, 4, 5, 6), dynamic=range(4))
    mean = g.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1)
    g.check(mean, g.Pad(x, [1] * 8), g.CumSum(x, 1, exclusive=1), g.Add(x, normal(2, 1, 1, 6)), preset="gpu")
