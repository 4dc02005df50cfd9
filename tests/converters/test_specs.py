import functools
import pickle
import shlex
import sys
import threading

import onnx
import pytest

from onnx2tf_converter import convert
from onnx2tf_fixtures import channel_scale
from pytest_onnx2tf import check_parity
from pytest_onnx2tf._candidate.artifact import ConverterFailed
from pytest_onnx2tf._converters import ConverterSpecError, resolve

CASE = channel_scale()
MODEL = CASE.model.SerializeToString()
COPY = "import shutil, sys; shutil.copy(sys.argv[1], sys.argv[2]); open(sys.argv[1], 'w').close()"


def check(converter, **options):
    return check_parity(CASE.model, inputs=CASE.inputs, converter=converter, find_culprit=False, **options)


def swap_operator(model, op_type):
    model.graph.node[-1].op_type = op_type
    return model


def defined_in_this_module(model):
    return convert(swap_operator(model, "Mul")).tflite


def python(code, *arguments):
    return [sys.executable, "-I", "-S", "-c", code, *arguments]


@pytest.mark.parametrize(
    "spec",
    [None, "bundled", "optimize", "onnx2tf_converter:convert", convert, defined_in_this_module, lambda model: model],
)
def test_a_sound_converter_passes(spec):
    assert check(spec).passed


def test_a_resolved_converter_is_a_value():
    for spec in (
        None,
        "optimize",
        "onnx2tf",
        "json:loads",
        defined_in_this_module,
        python(COPY, "{input}", "{output}"),
    ):
        converter = resolve(spec)
        assert {pickle.loads(pickle.dumps(converter))} == {converter}
        assert resolve(converter) is converter


def test_a_closure_takes_its_values_to_the_worker():
    def swapping(op_type):
        return lambda model: swap_operator(model, op_type)

    assert check(swapping("Mul")).passed
    assert check(swapping("Add")).outcome == "mismatch"
    assert check(swap_operator, convert_options={"op_type": "Add"}).outcome == "mismatch"


def test_a_function_that_names_the_layout_is_given_it():
    assert resolve(convert).convert(MODEL, io_layout="channels_last").layout.general == "channels_last"
    assert (
        resolve(functools.partial(convert, io_layout="channels_last")).convert(MODEL).layout.general == "channels_last"
    )
    assert resolve(defined_in_this_module).convert(MODEL, io_layout="channels_last").layout.general is None


@pytest.mark.parametrize(("result", "complaint"), [(None, "returned NoneType"), (b"junk", "neither a TFLite nor")])
def test_a_result_that_is_no_model_is_a_conversion_error(result, complaint):
    record = check(lambda model: result)
    assert (record.outcome, record.refused) == ("conversion_error", False)
    assert complaint in record.message


def test_an_entry_point_is_found_by_its_name(tmp_path, monkeypatch):
    (tmp_path / "acme_tool.py").write_text("def run(model):\n    return model\n")
    info = tmp_path / "acme-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[pytest_onnx2tf.converters]\nacme = acme_tool:run\n")
    monkeypatch.syspath_prepend(tmp_path)
    record = check("acme")
    assert (record.passed, record.candidate) == (True, "converter 'acme'")


def test_a_command_gets_a_copy_and_no_shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = tmp_path / "a model; touch pwned.onnx"
    model.write_bytes(MODEL)
    template = shlex.join(python(COPY, "{input}", "{output}.onnx", "$(touch pwned)"))
    artifact = resolve(template).convert(model)
    assert (artifact.kind, onnx.load_from_string(artifact.data)) == ("onnx", CASE.model)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [MODEL]


def test_a_command_may_write_a_folder(tmp_path):
    tflite = tmp_path / "ready.tflite"
    tflite.write_bytes(convert(MODEL).tflite)
    code = "import os, shutil, sys; os.mkdir(sys.argv[2]); shutil.copy(sys.argv[3], sys.argv[2])"
    assert check(python(code, "{input}", "{output}", tflite)).passed


@pytest.mark.parametrize(
    ("code", "complaint"), [("raise SystemExit('no luck')", "exited with 1.\nno luck"), ("pass", "wrote nothing")]
)
def test_a_failed_command_says_why(code, complaint):
    with pytest.raises(ConverterFailed, match=complaint):
        resolve(python(code, "{input}", "{output}")).convert(MODEL)


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ("onnx2ft", "Unknown converter 'onnx2ft'. Give one of bundled"),
        ("bundled:fast", "takes nothing after a colon"),
        ("no_such_module:run", "needs a module 'no_such_module'"),
        ("a b:c", "not of the form"),
        ("onnx2tf:/no/such/python", "no Python interpreter"),
        ("no-such-program {input} {output}", "was not found"),
        ("tool {input}", "lacks {output}"),
        ("tool {input} > {output}", "without a shell"),
        ("tool '{input} {output}", "Cannot split"),
        (3, "not 3"),
        (functools.partial(print, threading.Lock()), "cannot be sent"),
    ],
)
def test_a_bad_spec_is_refused_at_once(spec, complaint):
    with pytest.raises(ConverterSpecError, match=complaint):
        resolve(spec)
