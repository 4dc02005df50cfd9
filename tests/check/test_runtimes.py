import importlib.util
import re

import numpy as np
import pytest

from converting import Graph, normal
from pytest_onnx2tf import assert_parity, check_parity
from pytest_onnx2tf._candidate.runtimes import RUNTIMES
from pytest_onnx2tf._options.runtime_spec import BUILT_IN
from tampering import Editable, net, unary

needs_compiled_model = pytest.mark.skipif(
    importlib.util.find_spec("ai_edge_litert.options") is None, reason="this LiteRT has no compilation options"
)


def test_the_option_lists_every_runtime():
    assert tuple(RUNTIMES) == BUILT_IN


def test_the_builtin_kernels_are_not_xnnpacks():
    g = Graph()
    model = g.model(g.Mul(g.input(normal(2)), 2.0))
    inputs = np.array([np.inf, 1], np.float32)  # Only the builtin kernel clamps infinity.
    assert_parity(model, inputs=inputs)
    assert check_parity(model, inputs=inputs, runtime="builtin").outcome == "mismatch"
    assert_parity(net(), runtime="builtin")


@needs_compiled_model
def test_float16_arithmetic_passes_a_tame_model_at_several_sizes():
    record = assert_parity(net(dynamic=(0, 2)), runtime="fp16")
    assert len(record.input_shapes) == 2
    if record.relative_error < 1e-5:
        pytest.skip("XNNPACK has no float16 arithmetic on this CPU")
    g = Graph()
    x = g.input(normal(4))
    record = check_parity(g.model(g.Mul(x, x)), inputs=np.full(4, 300, np.float32), runtime="fp16")
    assert record.outcome == "mismatch"
    assert "overflow" in str(record)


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


@needs_compiled_model
def test_without_a_driver_the_gpu_check_says_that_it_could_not_run(monkeypatch, tmp_path):
    for variable in ("VK_ICD_FILENAMES", "VK_DRIVER_FILES"):
        monkeypatch.setenv(variable, str(tmp_path / "none.json"))
    record = check_parity(net(), runtime="gpu")
    if record.passed:
        pytest.skip("this platform's GPU does not go through Vulkan")
    assert record.outcome == "inconclusive"
    assert "could not run" in record.message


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


def test_a_transpose_budget_says_what_forces_each():
    g = Graph()
    record = check_parity(g.model(g.Conv(g.input(normal(1, 2, 4, 5)), normal(3, 2, 2, 2))), max_transposes=0)
    assert "between the input 'x0' and Conv 'conv0'" in str(record)
