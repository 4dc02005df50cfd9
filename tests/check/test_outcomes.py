import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema

from converting import Graph, normal
from onnx2tf_converter import ModelFileError, convert
from pytest_onnx2tf import Record, UsageError, assert_parity, check_parity
from tampering import Editable, foreign, net, unary


def test_a_right_conversion_passes_as_path_bytes_and_proto(tmp_path):
    model = net()
    onnx.save(model, tmp_path / "net.onnx")
    for source in (model, model.SerializeToString(), tmp_path / "net.onnx", str(tmp_path / "net.onnx")):
        record = assert_parity(source)
        assert (record.outcome, record.culprit, record.samples, record.seed) == ("pass", None, 3, 0)
    assert record.facts.operators["CONV_2D"] == 3
    assert (record.facts.max_rank, record.facts.precision) == (4, "float32")
    assert [(port.name, port.shape) for port in record.facts.inputs] == [("x0", (1, 4, 6, 8))]
    assert record.versions["onnx"] == onnx.__version__


def test_a_changed_weight_is_a_mismatch_that_is_explained():
    file = Editable.of(net())
    file.constant(file.operators("CONV_2D")[2], 1)[1, 1, 1, 0] += 0.05
    with pytest.raises(AssertionError) as raised:
        assert_parity(net(), tflite=file.bytes, seed=7)
    for part in (
        "mismatch",
        "output 'conv4_0'",
        "of 192 values are off",
        "worst at [0,1,",
        "atol=",
        "seed=7",
        "'conv4'",
    ):
        assert part in str(raised.value)


@pytest.mark.parametrize("io_layout", [None, "onnx", "channels_last", "either"])
def test_swapped_axes_are_a_mismatch_when_all_sizes_are_equal(io_layout):
    g = Graph()
    swapped = g.model(g.Transpose(g.Relu(g.input(normal(1, 4, 4, 4))), perm=[0, 1, 3, 2]))
    record = check_parity(unary("Relu", normal(1, 4, 4, 4))[0], tflite=foreign(swapped), io_layout=io_layout)
    assert (record.outcome, record.passed, bool(record)) == ("mismatch", False, False)
    assert "permuted copy" in str(record)


@pytest.mark.parametrize("shape", [(6, 4), (1, 4, 6), (24,)])
def test_a_wrong_output_shape_is_a_mismatch_even_with_the_right_values(shape):
    g = Graph()
    reshaped = g.model(g.Reshape(g.Relu(g.input(normal(4, 6))), shape))
    record = check_parity(unary("Relu", normal(4, 6))[0], tflite=foreign(reshaped), atol=1e9)
    assert (record.outcome, record.outputs[0].actual_shape) == ("mismatch", shape)
    assert "not [4,6]" in str(record)


@pytest.mark.parametrize("options", [{}, {"atol": 1e30}, {"min_cosine": 0.0}, {"min_snr": -100}, {"top_k": 1}])
def test_a_nan_is_a_mismatch_by_any_criterion(options):
    g = Graph()
    model = g.model(g.Add(g.input(normal(3, 5)), normal(5)))
    file = Editable.of(model)
    file.constant(file.operators("ADD")[0], 1).flat[2] = np.nan
    record = check_parity(model, tflite=file.bytes, runtime="builtin", **options)
    if np.isfinite(record.outputs[0].max_abs_error):  # The kernel's clamp may swallow the NaN; XNNPACK's does not.
        record = check_parity(model, tflite=file.bytes, **options)
    assert record.outcome == "mismatch"
    assert "3 NaN where the model has a number" in str(record)
    assert (
        Record.from_dict(json.loads(json.dumps(record.to_dict(), allow_nan=False))).outputs[0].max_abs_error == np.inf
    )


def test_an_unknown_custom_operator_is_a_runtime_error():
    model, _ = unary("Tanh", normal(3))
    file = Editable.of(model)
    code = file.model.operatorCodes[0]
    code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.CUSTOM
    code.customCode = "MyKernel"
    record = check_parity(model, tflite=file.bytes)
    assert (record.outcome, record.facts.custom_ops) == ("runtime_error", ("MyKernel",))
    assert "MyKernel" in record.message


def test_a_kernel_that_aborts_fails_one_check_only():
    g = Graph()
    model = g.model(g.Add(g.input(np.ones(4, np.int8)), g.input(np.ones(4, np.int8))))
    g = Graph()
    file = Editable.of(g.model(g.Add(g.input(np.ones(4, np.int32)), g.input(np.ones(4, np.int32))))).foreign()
    for tensor in file.graph.tensors:  # LiteRT aborts on int8 ADD without quantization parameters.
        tensor.type = schema.TensorType.INT8
    record = check_parity(model, tflite=file.bytes)
    assert record.outcome == "runtime_error"
    assert "crashed with SIG" in record.message
    assert check_parity(net()).passed


def test_a_kernel_that_hangs_is_stopped():
    body = Graph()
    keep_going, state = body.input(np.array(True)), body.input(normal(2))
    counter = onnx.helper.make_tensor_value_info("i", onnx.TensorProto.INT64, [])
    graph = body.model(body.Identity(keep_going), body.Neg(state)).graph
    graph.input.insert(0, counter)
    g = Graph()
    g.inputs.append(onnx.helper.make_tensor_value_info("start", onnx.TensorProto.FLOAT, [2]))
    endless = g.model(g.Loop(np.array(2**31 - 1), np.array(True), "start", body=graph))
    record = check_parity(unary("Neg", normal(2))[0], tflite=foreign(endless), timeout=0.5)
    assert record.outcome == "runtime_error"
    assert "timed out after 0.5 s" in record.message


def test_a_converter_that_dies_is_a_conversion_error_with_its_log(capfd):
    def dies(model):
        os.write(2, b"native last words\n")
        os.abort()

    record = check_parity(net(), converter=dies)
    assert (record.outcome, record.refused) == ("conversion_error", False)
    assert "SIGABRT" in record.message
    assert "native last words" in record.message
    assert capfd.readouterr() == ("", "")


def test_a_refusal_is_told_from_a_crash():
    model, _ = unary("Relu", normal(3))
    model.graph.node[0].op_type = "NoSuchOperator"
    record = check_parity(model)
    assert (record.outcome, record.refused) == ("conversion_error", True)
    assert "NoSuchOperator" in record.message


def test_a_model_that_no_reference_runs_is_inconclusive():
    model, _ = unary("Relu", normal(3))
    file = foreign(model)
    model.graph.node[0].op_type = "NoSuchOperator"
    record = check_parity(model, tflite=file)
    assert (record.outcome, record.passed) == ("inconclusive", False)
    assert "No reference can run the model" in record.message


@pytest.mark.parametrize("op_type", ["Relu", "Gemm"])
def test_the_newest_opset_and_ir_version_still_have_a_reference(op_type):
    g = Graph(onnx.defs.onnx_opset_version())
    x = g.input(normal(3, 3))
    model = g.model(g.Relu(x) if op_type == "Relu" else g.Gemm(x, normal(3, 4)))
    model.ir_version = onnx.IR_VERSION
    record = assert_parity(model)
    assert op_type != "Relu" or record.reference == "ONNX Runtime"


def test_a_broken_budget_fails_a_check_whose_numbers_agree(tmp_path):
    convert(net()).save(tmp_path / "earlier.tflite")
    record = check_parity(net(), max_size=100, latency_against=tmp_path / "earlier.tflite", max_latency_ratio=1e6)
    assert (record.outcome, record.passed, [v.rule for v in record.violations]) == ("pass", False, ["max_size"])
    assert record.latency.ratio > 0
    assert str(record).startswith("failed")


def test_the_worker_follows_the_environment_and_the_working_directory(tmp_path, monkeypatch):
    def tells(model):
        raise ValueError(f"{os.environ.get('CHECK_FLAVOUR')} in {os.getcwd()}")

    assert "None in" in check_parity(net(), converter=tells).message
    monkeypatch.setenv("CHECK_FLAVOUR", "plum")
    monkeypatch.chdir(tmp_path)
    assert f"plum in {tmp_path.resolve()}" in check_parity(net(), converter=tells).message


def test_a_script_needs_no_main_guard_and_the_package_imports_nothing_heavy(tmp_path):
    onnx.save(net(), tmp_path / "net.onnx")
    (tmp_path / "script.py").write_text(
        "import sys, pytest_onnx2tf\n"
        "print({'numpy', 'onnx'} & sys.modules.keys(), pytest_onnx2tf.check_parity('net.onnx').outcome)\n"
    )
    done = subprocess.run([sys.executable, "-W", "error", "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("set() pass\n", "")


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (None, "does not exist"),
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\x08\x0a\x12\x00 and so on", "looks like an ONNX model"),
        (b"\x1c\x00\x00\x00TFL3\x14\x00", "truncated or damaged"),
    ],
)
def test_an_unreadable_tflite_file_is_named(tmp_path, content, complaint):
    if content is not None:
        (tmp_path / "m.tflite").write_bytes(content)
    with pytest.raises(UsageError, match=rf"m\.tflite .*{complaint}"):
        check_parity(net(), tflite=tmp_path / "m.tflite")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"atoll": 1}, "Did you mean 'atol'"),
        ({"atol": -1}, "atol must be a number of 0 or more"),
        ({"atol": float("nan")}, "atol must be"),
        ({"atol": {"conv4": 1}}, "Did you mean 'conv4_0'"),
        ({"io_layout": "channel_last"}, "Did you mean 'channels_last'"),
        ({"io_layout": {"x": "onnx"}}, "not an input or output"),
        ({"runtime": "gpus"}, "Did you mean 'gpu'"),
        ({"max_size": "3 parsecs"}, "a size such as"),
        ({"samples": 0}, "1 or more"),
        ({"shapes": {"x0": (1, 5, 6, 8)}}, r"not \[1,4,6,8\]"),
        ({"tflite": "a.tflite", "converter": "bundled"}, "nothing to convert"),
    ],
)
def test_a_bad_option_is_named(options, complaint):
    with pytest.raises(UsageError, match=complaint):
        check_parity(net(), **options)


def test_an_unreadable_model_raises(tmp_path):
    with pytest.raises(ModelFileError, match=r"absent\.onnx"):
        check_parity(tmp_path / "absent.onnx")


def test_a_record_survives_json():
    record = check_parity(net(), tflite=Editable.of(net()).scale_weights(1).bytes, max_size=1)
    assert Record.from_dict(json.loads(json.dumps(record.to_dict(), allow_nan=False))) == record


def test_a_version_1_record_still_opens():
    data = json.loads((Path(__file__).parent / "data" / "record-v1.json").read_text())
    record = Record.from_dict(data)
    assert (record.outcome, record.culprit, record.facts.inputs[0].shape) == ("mismatch", "conv2", (1, 4, 2, 3))
    with pytest.raises(ValueError, match="format version 2"):
        Record.from_dict(data | {"format_version": 2})
