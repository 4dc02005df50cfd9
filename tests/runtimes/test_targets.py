"""The runtimes that ship on devices: each passes a right file and fails a wrong one, and tells its limits."""

import os
import sys

import numpy as np
import pytest

from converting import Graph, normal
from onnx2tf_converter import convert
from pytest_onnx2tf import assert_parity, check_parity
from pytest_onnx2tf._candidate.runtimes import resolve
from tampering import Editable, net

QUICK = {"samples": 2, "find_culprit": False}


@pytest.mark.parametrize("name", ["micro", "litert_js", "tflite_runtime", "arm"])
def test_a_right_file_passes_and_a_wrong_one_fails(name, request):
    runtime = request.getfixturevalue(name)
    assert assert_parity(net(), runtime=runtime, **QUICK).relative_error < 1e-5
    wrong = Editable.of(net()).scale_weights(1).bytes
    record = check_parity(net(), tflite=wrong, runtime=runtime, **QUICK)
    assert (record.outcome, record.outputs[0].passed) == ("mismatch", False)


@pytest.mark.parametrize("name", ["micro", "litert_js", "tflite_runtime"])
def test_tensors_keep_the_files_order_whatever_the_signatures(name, request):
    g = Graph()
    a, b = g.input(normal(3, 2).T), g.input(normal())
    file = Editable.of(g.model(g.Sub(a, b), g.Mul(b, b)))
    file.model.signatureDefs[0].inputs.reverse()
    file.model.signatureDefs[0].outputs.reverse()
    x, y = g.feeds.values()
    difference, square = resolve(request.getfixturevalue(name)).load(file.bytes)([x, y])
    np.testing.assert_array_equal(difference, x - y, strict=True)
    np.testing.assert_array_equal(square, y * y, strict=True)


def test_arm_in_float16_loses_small_weights_unless_they_are_rescaled(arm_fp16):
    g = Graph()
    weights = normal(8, 8, 3, 3) * np.float32(2.0**-17)
    assert np.abs(weights).max() < 2.0**-14
    model = g.model(g.Conv(g.input(normal(1, 8, 4, 4) * 1000), weights))
    assert_parity(model, inputs=g.feeds)
    record = check_parity(model, inputs=g.feeds, runtime=arm_fp16)
    assert record.outcome == "mismatch"
    assert record.outputs[0].snr_db < 1
    assert_parity(model, inputs=g.feeds, runtime=arm_fp16, convert_options={"quantize": "float16"})


def test_an_old_runtime_says_which_operator_is_too_new(tflite_runtime):
    file = Editable.of(net())
    file.model.operatorCodes[file.operators("CONV_2D")[0].opcodeIndex].version = 8
    record = check_parity(net(), tflite=file.bytes, runtime=tflite_runtime, **QUICK)
    assert record.outcome == "runtime_error"
    assert "too old for the file's CONV_2D" in record.message


@pytest.mark.parametrize(
    ("shape", "dynamic"), [((2, 5, 16), ()), ((2, 5, 16), (0,)), ((2, 5, 16), (0, 1)), ((16,), ())]
)
def test_an_int16_dense_layer_is_right_on_an_old_runtime_at_any_rank(shape, dynamic, tflite_runtime):
    g = Graph()
    model = g.model(g.MatMul(g.input(normal(*shape), dynamic), normal(16, 8)))
    file = convert(model, quantize="int16", calibration=[g.feeds]).tflite
    assert_parity(model, tflite=file, inputs=g.feeds, runtime=tflite_runtime, min_snr=35)
    assert assert_parity(model, tflite=file, inputs=g.feeds).coverage.share == 1


def test_micro_names_a_missing_operator_and_the_advice_works(micro):
    g = Graph()
    model = g.model(g.Gelu(g.input(normal(1, 8))))
    record = check_parity(model, runtime=micro, **QUICK)
    assert record.outcome == "runtime_error"
    assert "'GELU'" in record.message.splitlines()[0]
    assert '{"avoid": ["GELU"]}' in record.message
    assert_parity(model, runtime=micro, convert_options={"avoid": ["GELU"]}, **QUICK)


def test_micro_refuses_weights_that_it_would_not_read(micro):
    file = Editable.of(net())
    buffer = file.model.buffers[file.graph.tensors[file.operators("CONV_2D")[0].inputs[1]].buffer]
    weights, buffer.data, buffer.offset, buffer.size = buffer.data.tobytes(), None, 1 << 14, len(buffer.data)
    data = file.bytes.ljust(buffer.offset, b"\0") + weights
    assert_parity(net(), tflite=data, **QUICK)
    assert "after its FlatBuffer" in check_parity(net(), tflite=data, runtime=micro, **QUICK).message


@pytest.mark.parametrize("name", ["micro", "litert_js"])
@pytest.mark.parametrize("axes", [[0], [0, 2]])
def test_open_sizes_are_refused_and_the_advice_works(name, axes, request):
    runtime, model = request.getfixturevalue(name), net(dynamic=axes)
    record = check_parity(model, runtime=runtime, inputs=normal(2, 4, 6, 8))
    assert record.outcome == "runtime_error"
    assert "Set input_shapes" in record.message
    assert_parity(model, runtime=runtime, input_shapes={"x0": (2, 4, 6, 8)}, **QUICK)


def test_litert_js_refuses_int64_and_the_advice_works(litert_js):
    g = Graph()
    model = g.model(g.Gather(normal(5, 3), g.input(np.array([4, 0, 2]))))
    record = check_parity(model, runtime=litert_js, inputs=g.feeds)
    assert record.outcome == "runtime_error"
    assert """'x0' is int64. Set convert_options={"io_dtype": "int32"}""" in record.message
    assert_parity(model, runtime=litert_js, inputs=g.feeds, convert_options={"io_dtype": "int32"})


def test_litert_js_refuses_int8_and_the_advice_works(litert_js):
    options = {"quantize": "int8", "calibration": [{"x0": normal(1, 4, 6, 8, seed=seed)} for seed in range(8)]}
    record = check_parity(net(), tflite=convert(net(), **options).tflite, runtime=litert_js, **QUICK)
    assert '{"io_dtype": "float32"}' in record.message
    assert_parity(net(), tflite=convert(net(), io_dtype="float32", **options).tflite, runtime=litert_js, **QUICK)


@pytest.mark.usefixtures("litert_js")
@pytest.mark.parametrize(("variable", "advice"), [("NODE_PATH", "npm install @litertjs/core"), ("PATH", "Node.js")])
def test_without_node_or_its_package_the_check_says_what_to_install(variable, advice, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(variable, str(tmp_path))
    record = check_parity(net(), runtime="litert_js", **QUICK)
    assert record.outcome == "inconclusive"
    assert advice in record.message


def test_another_python_needs_nothing_of_this_package_but_needs_litert(tmp_path):
    assert_parity(net(dynamic=[0]), runtime=f"python:{sys.executable}", **QUICK)
    bare = tmp_path / "bare python"
    bare.write_text(f'#!/bin/sh\nexec "{os.path.realpath(sys.executable)}" -S "$@"\n')
    bare.chmod(0o755)
    record = check_parity(net(), runtime=f"python:{bare}", **QUICK)
    assert record.outcome == "inconclusive"
    assert "Install ai-edge-litert or tflite-runtime" in record.message
