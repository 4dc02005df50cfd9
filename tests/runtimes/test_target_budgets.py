"""The budgets that a target sets: Micro's arena, an Ethos-U NPU, and the oldest runtime."""

import pytest

from converting import Graph, normal
from onnx2tf_converter import convert
from pytest_onnx2tf import Record, UsageError, assert_parity, check_parity
from tampering import Editable, net, unary

NPU = "ethos-u55-128"


def broken(record):
    assert record.outcome == "pass"
    (violation,) = record.violations
    return f"{violation.rule}: {violation.message}"


@pytest.fixture
def _vela():
    pytest.importorskip("ethosu")


@pytest.mark.usefixtures("micro")
def test_the_arena_holds_two_tensors_at_once_and_is_a_budget_to_the_byte():
    model, _ = unary("Tanh", normal(1, 10_000))
    record = assert_parity(model, max_arena="1MB")
    arena = record.target.arena
    assert 80_000 < arena < 83_000
    assert Record.from_dict(record.to_dict()).target == record.target
    assert_parity(model, max_arena=arena)
    assert broken(check_parity(model, max_arena=arena - 1)).startswith(f"max_arena: TFLite Micro needs {arena:,} bytes")


@pytest.mark.usefixtures("micro")
def test_an_arena_that_cannot_be_measured_is_not_met():
    assert "needs fixed sizes" in broken(check_parity(net(dynamic=[2]), max_arena="1GB"))
    assert "Micro" not in broken(check_parity(net(), converter="optimize", max_arena="1GB"))


@pytest.mark.usefixtures("_vela")
def test_an_int8_file_lands_on_the_npu_but_for_a_node_in_float():
    samples = [{"x0": normal(1, 4, 6, 8, seed=seed)} for seed in range(8)]
    options = {"quantize": "int8", "calibration": samples, "io_layout": "channels_last"}
    record = assert_parity(net(), tflite=convert(net(), **options).tflite, npu=NPU)
    assert record.target.cpu_operators == ()
    message = broken(check_parity(net(), tflite=convert(net(), keep_float=["tanh3"], **options).tflite, npu=NPU))
    assert message.startswith("npu: Vela leaves 3 operators on the CPU")
    assert "TANH in the node 'tanh3': Operation has tensor with unsupported DataType Float32" in message


@pytest.mark.usefixtures("_vela")
def test_a_file_that_vela_cannot_compile_is_over_the_budget():
    assert "Vela cannot compile the file" in broken(check_parity(unary("HardSwish", normal(1, 4))[0], npu=NPU))
    with pytest.raises(UsageError, match=NPU):
        check_parity(net(), npu="u55")


def test_the_oldest_runtime_names_the_operator_and_its_node():
    model, _ = unary("Gelu", normal(1, 4))
    assert_parity(model, oldest_runtime="2.9")
    assert_parity(model, oldest_runtime="2.10.1")
    message = broken(check_parity(model, oldest_runtime="2.8"))
    assert message.splitlines()[1:] == ["  GELU version 1, first in the node 'gelu0': since 2.9"]
    with pytest.raises(UsageError, match="as text"):
        check_parity(model, oldest_runtime=2.10)


def test_the_oldest_runtime_follows_what_an_operator_needs_and_not_what_the_file_declares():
    g = Graph()
    model = g.model(g.Conv(g.input(normal(1, 4, 5, 5)), normal(4, 2, 3, 3), group=2))
    file = Editable.of(model).foreign()
    for code in file.model.operatorCodes:
        code.version = 1
    assert "CONV_2D version 6, first writing" in broken(check_parity(model, tflite=file.bytes, oldest_runtime="2.8"))
