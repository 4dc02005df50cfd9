import re
import sys
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import gate_project
import onnx2tf_converter
from gate_project import interface, needs, operators
from pytest_onnx2tf import UsageError, assert_parity
from pytest_onnx2tf._cli import onnx2tf, onnx2tf_flags
from pytest_onnx2tf._cli.onnx2tf_flags import NOT_NEEDED
from pytest_onnx2tf.onnx2tf import convert as convert_like_onnx2tf

FILE = "saved_model/b_float32.tflite"
# By the file's suffix: its precision, and the dtype of its inputs and outputs.
PRECISIONS = {
    "float32": ("float32", "float32"),
    "float16": ("float16", "float32"),
    "dynamic_range_quant": ("dynamic_int8", "float32"),
    "integer_quant": ("int8", "float32"),
    "full_integer_quant": ("int8", "int8"),
    "integer_quant_with_int16_act": ("int16", "float32"),
    "full_integer_quant_with_int16_act": ("int16", "int16"),
}


@pytest.fixture
def requests(monkeypatch):
    """The keywords of each conversion. Quantization is left out of the conversion itself."""
    seen = []

    def convert(model, **keywords):
        seen.append(keywords)
        left_out = ("quantize", "calibration", "io_dtype", "per_channel")
        kept = {name: value for name, value in keywords.items() if name not in left_out}
        return onnx2tf_converter.convert(model, **kept)

    monkeypatch.setattr(onnx2tf, "convert", convert)
    return seen


@pytest.mark.parametrize(
    ("flags", "shapes"),
    [
        ("-coion", {"x": [-1, 8, 8, 3], "y": [-1, 6, 6, 6]}),
        ("-b 2", {"x": [2, 8, 8, 3], "y": [2, 6, 6, 6]}),
        ("--batch_size=2 --overwrite_input_shape x:4,3,8,8", {"x": [4, 8, 8, 3], "y": [4, 6, 6, 6]}),
        ("-onimc mixed", {"x": [-1, 8, 8, 3], "mixed": [-1, 8, 8, 4]}),
        ("-onimc mixed -k x", {"x": [-1, 3, 8, 8], "mixed": [-1, 8, 8, 4]}),
        ("-onimc mixed -kt x", {"x": [-1, 3, 8, 8], "mixed": [-1, 4, 8, 8]}),
        ("-onimc mixed -kat x", {"x": [-1, 3, 8, 8], "mixed": [-1, 4, 8, 8]}),
        ("-onimc mixed --io-layout mixed=onnx", {"x": [-1, 8, 8, 3], "mixed": [-1, 4, 8, 8]}),
        ("-inimc mixed -onimc grouped -b 2", {"mixed": [2, 8, 8, 4], "grouped": [2, 6, 6, 6]}),
    ],
)
def test_the_flags_shape_the_interface(command, requests, flags, shapes):
    done = command(f"onnx2tf -i models/b.onnx -cotof {flags}")
    assert (done.code, done.err) == (0, "")
    assert interface(FILE) == shapes


def test_limits_apply_and_workarounds_get_a_line_each(command, requests):
    workarounds = "-prf absent.json -nuo -nodafc 4 -nodaftc 5 --replace_argmax_to_reducemax_and_indices_is_int64"
    done = command(f"onnx2tf -i models/b.onnx --disable_group_convolution -rtpo Erf GeLU {workarounds}")
    assert done.code == 0
    assert done.out.count("is not needed") == 6
    assert ("GELU" in operators(FILE), operators(FILE).count("CONV_2D")) == (False, 3)
    assert command("onnx2tf -i models/b.onnx -b 1 -ofgd").code == 0
    assert requests[-1]["preset"] == "gpu"


def test_calibration_data_is_normalised_and_put_in_the_models_layout(command, requests, folder):
    images = np.random.default_rng(0).random((3, 8, 8, 3), np.float32)
    np.save("images.npy", images)
    assert command("onnx2tf -i net.onnx -o out -b 1 -oiqt -cotof -cind x images.npy [[[[0.1,.2,0.3]]]] 5.").code == 0
    samples = next(request["calibration"] for request in requests if request.get("quantize") == "int8")
    expected = np.moveaxis((images - [0.1, 0.2, 0.3]) / 5, -1, 1)[:, None]
    np.testing.assert_allclose([sample["x"] for sample in samples], expected, atol=1e-6)
    assert sorted(path.name for path in (folder / "out").iterdir()) == [
        f"net_{suffix}.tflite" for suffix in sorted(PRECISIONS)
    ]


def test_a_mismatch_fails_the_run_and_writes_nothing(command, folder, monkeypatch):
    faulty = onnx2tf_converter.convert(gate_project.network(faulty=True), io_layout="channels_last")
    monkeypatch.setattr(onnx2tf, "convert", lambda model, **keywords: faulty)
    done = command("onnx2tf -i net.onnx -cotof")
    assert (done.code, "mismatch" in done.out, (folder / "saved_model").exists()) == (1, True, False)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-oh6", "not supported: -oh6"),
        ("-n -oh5", "-oh5 (--output_h5) is not supported: no Keras model is built"),
        ("-ewo -ett integer_quant", "which this run does not make"),
        ("-b 0", "-b must be 1 or more"),
        ("-k image", "'image' is not an input"),
        ("-rtpo Gleu", "Did you mean 'gelu'?"),
        ("-onimc scald", "Did you mean 'scaled'?"),
        ("-inimc flat -onimc active", "No output depends on 'flat'"),
        ("-oiqt", "-oiqt needs real inputs"),
        ("-cind x", "-cind takes NAME FILE"),
        ("-cind x absent.npy", "absent.npy"),
        ("-cind x images.npy [0] [0]", "cannot normalise"),
        ("-o good.tflite", "is a file"),
    ],
)
def test_any_other_flag_or_a_bad_value_exits_2(command, folder, flags, message):
    np.save("images.npy", np.ones((2, 8, 8, 3), np.float32))
    done = command(f"onnx2tf -i net.onnx {flags}")
    assert done.code == 2
    assert message in done.err
    assert not (folder / "saved_model").exists()


def test_the_reduced_files_have_the_precision_that_their_names_say(command):
    np.save("images.npy", np.random.default_rng(0).standard_normal((8, 8, 8, 3), np.float32))
    assert command("onnx2tf -i net.onnx -o out -oiqt -cind x images.npy").code == 0
    for suffix, (precision, dtype) in PRECISIONS.items():
        facts = assert_parity("net.onnx", tflite=f"out/net_{suffix}.tflite", inputs="images.npy").facts
        assert facts.precision == precision
        assert [(port.name, port.dtype) for port in facts.inputs + facts.outputs] == [("x", dtype), ("y", dtype)]


@needs("tensorflow")
def test_the_saved_model_shares_the_folder_with_other_files(command, folder):
    assert command("onnx2tf -i net.onnx -o models -osd").code == 0
    assert {"a.onnx", "net_float32.tflite", "saved_model.pb"} <= {path.name for path in (folder / "models").iterdir()}
    assert command("convert models -o back.onnx").code == 0


def test_the_flags_for_an_edge_tpu(command):
    np.save("images.npy", np.random.default_rng(0).standard_normal((8, 8, 8, 3), np.float32))
    flags = "-oiqt -qt per-tensor -iqd uint8 -oqd float32 -cind x images.npy 0 1 -ewo -efot -ett full_integer_quant"
    assert command(f"onnx2tf -i net.onnx -o out {flags}").code == 0
    interpreter = Interpreter("out/net_full_integer_quant.tflite")
    ports = interpreter.get_input_details() + interpreter.get_output_details()
    assert [port["dtype"] for port in ports] == [np.uint8, np.float32]
    assert max(len(tensor["quantization_parameters"]["scales"]) for tensor in interpreter.get_tensor_details()) == 1


def test_every_flag_that_is_not_needed_says_why(command):
    words = [[flag.short, *([] if flag.parsing.get("action") == "store_true" else ["1"])] for flag in NOT_NEEDED]
    done = command("onnx2tf -i net.onnx", *(word for pair in words for word in pair))
    assert done.code == 0
    assert all(f"{flag.short} is not needed: {flag.text}" in done.out for flag in NOT_NEEDED)


def test_the_page_lists_every_flag():
    page = (Path(__file__).parents[2] / "docs" / "migrating.md").read_text()
    flags = (*onnx2tf_flags.WORKING, *NOT_NEEDED, *onnx2tf_flags.REFUSED)
    assert [flag.short for flag in flags if not re.search(f"`{flag.short}[` ]", page)] == []


def test_checks_take_their_tolerances_and_only_some_fail_the_run(command, folder):
    strict = "onnx2tf -i net.onnx -dms -ewo -ett float16 -eat 1e-9 -ert 0"
    reported, failed = command(strict), command(f"{strict} -efot")
    assert (reported.code, failed.code) == (0, 1)
    assert "mismatch" in reported.out
    assert not (folder / "saved_model").exists()
    assert command("onnx2tf -i models/b.onnx -n -coto -sh x:5,3,8,8 -cgdc") == (0, "", "")


def test_without_tensorflow_the_tflite_files_are_still_written(command, folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    for name in [name for name in sys.modules if re.match(r"onnx2tf_converter\._(tf$|saved_model\.[^c])", name)]:
        monkeypatch.delitem(sys.modules, name)
    done = command("onnx2tf -i net.onnx -o out -osd")
    assert (done.code, "the SavedModel is not written: this needs TensorFlow" in done.out) == (0, True)
    assert sorted(path.name for path in (folder / "out").iterdir()) == ["net_float16.tflite", "net_float32.tflite"]


def test_the_keywords_that_exporters_pass(folder, requests, capsys):
    images = np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3)).astype(np.float32)
    np.save("images.npy", images)
    written = convert_like_onnx2tf(
        input_onnx_file_path="net.onnx",
        output_folder_path="out",
        not_use_onnxsim=True,
        verbosity="error",
        output_integer_quantized_tflite=True,
        custom_input_op_name_np_data_path=[["x", folder / "images.npy", [[[[0, 0, 0]]]], [[[[255, 255, 255]]]]]],
        enable_batchmatmul_unfold=True,
        replace_to_pseudo_operators=["Erf", "GeLU"],
        tflite_backend="tf_converter",
        output_h5=False,
        batch_size=None,
    )
    assert sorted(written) == sorted(Path("out").iterdir())
    assert (len(written), capsys.readouterr().out) == (len(PRECISIONS), "")
    sample = next(request["calibration"] for request in requests if request.get("quantize") == "int8")[0]
    np.testing.assert_allclose(sample["x"], np.moveaxis(images, -1, 1) / 255)


def test_a_graph_in_memory_and_bad_keywords(folder):
    assert convert_like_onnx2tf(onnx_graph=gate_project.network())[0] == Path("saved_model/model_float32.tflite")
    with pytest.raises(TypeError, match="Did you mean 'batch_size'"):
        convert_like_onnx2tf("net.onnx", batchsize=1)
    for keywords in ({"quant_type": "per-row"}, {"batch_size": "one"}, {"output_keras_v3": True}):
        with pytest.raises(UsageError, match=next(iter(keywords))):
            convert_like_onnx2tf("net.onnx", **keywords)
