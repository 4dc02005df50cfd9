import importlib.util

import numpy as np
import pytest

from converting import Graph, normal
from pytest_onnx2tf import assert_parity, check_parity
from pytest_onnx2tf._candidate.runtimes import RUNTIMES
from pytest_onnx2tf._options.runtime_spec import BUILT_IN
from tampering import net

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


@needs_compiled_model
def test_int64_division_stays_exact_beside_float16_arithmetic():
    g = Graph()
    model = g.model(g.Div(g.input(np.int64([2**62 + 12345, -700001, 2**63 - 1])), g.input(np.int64([3, 7, -1]))))
    assert_parity(model, inputs=g.feeds, runtime="fp16")


@needs_compiled_model
@pytest.mark.parametrize("dtype", ["int16", "int64", "uint32", "float64", "bool"])
def test_float16_arithmetic_takes_every_dtype(dtype):
    g = Graph()
    model = g.model(g.Transpose(g.input((np.arange(6) % 4).reshape(2, 3).astype(dtype))))
    assert_parity(model, inputs=g.feeds, runtime="fp16")


@needs_compiled_model
def test_float16_arithmetic_takes_outputs_that_are_sized_by_values():
    g = Graph()
    model = g.model(g.NonZero(g.input(normal(4))))
    assert_parity(model, inputs=[{"x0": np.float32(row)} for row in ([1, 0, 1, 1], [0, 2, 0, 0])], runtime="fp16")


@needs_compiled_model
def test_without_a_driver_the_gpu_check_says_that_it_could_not_run(monkeypatch, tmp_path):
    for variable in ("VK_ICD_FILENAMES", "VK_DRIVER_FILES"):
        monkeypatch.setenv(variable, str(tmp_path / "none.json"))
    record = check_parity(net(), runtime="gpu")
    if record.passed:
        pytest.skip("this platform's GPU does not go through Vulkan")
    assert record.outcome == "inconclusive"
    assert "could not run" in record.message


def test_a_transpose_budget_says_what_forces_each():
    g = Graph()
    record = check_parity(g.model(g.Conv(g.input(normal(1, 2, 4, 5)), normal(3, 2, 2, 2))), max_transposes=0)
    assert "between the input 'x0' and Conv 'conv0'" in str(record)
