import numpy as np
import pytest

import gate_project
import onnx2tf_converter
from gate_project import interface, needs, operators
from pytest_onnx2tf import assert_parity
from pytest_onnx2tf._cli import onnx2tf

FILE = "saved_model/b_float32.tflite"


@pytest.fixture
def requests(monkeypatch):
    """The keywords of each conversion. Quantization, which is slow to import, is left out of the conversion itself."""
    seen = []

    def convert(model, **keywords):
        seen.append(keywords)
        kept = {name: value for name, value in keywords.items() if name not in ("quantize", "calibration")}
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
    assert (
        command("onnx2tf -i net.onnx -o out -b 1 -oiqt -cotof -cind x images.npy [[[[0.1,0.2,0.3]]]] [0.5]").code == 0
    )
    samples = next(request["calibration"] for request in requests if request.get("quantize") == "int8")
    expected = np.moveaxis((images - [0.1, 0.2, 0.3]) / 0.5, -1, 1)[:, None]
    np.testing.assert_allclose([sample["x"] for sample in samples], expected, atol=1e-6)
    assert sorted(path.name for path in (folder / "out").iterdir()) == [
        f"net_{suffix}.tflite"
        for suffix in ("dynamic_range_quant", "float16", "float32", "full_integer_quant", "integer_quant")
    ]


def test_a_mismatch_fails_the_run_and_writes_nothing(command, folder, monkeypatch):
    faulty = onnx2tf_converter.convert(gate_project.network(faulty=True), io_layout="channels_last")
    monkeypatch.setattr(onnx2tf, "convert", lambda model, **keywords: faulty)
    done = command("onnx2tf -i net.onnx -cotof")
    assert (done.code, "mismatch" in done.out, (folder / "saved_model").exists()) == (1, True, False)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-oh5", "not supported: -oh5"),
        ("-n --output_weights", "not supported: -n --output_weights"),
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
    expected = {
        "float16": ("float16", "float32"),
        "dynamic_range_quant": ("dynamic_int8", "float32"),
        "integer_quant": ("int8", "float32"),
        "full_integer_quant": ("int8", "int8"),
    }
    for suffix, (precision, dtype) in expected.items():
        facts = assert_parity("net.onnx", tflite=f"out/net_{suffix}.tflite", inputs="images.npy").facts
        assert facts.precision == precision
        assert [(port.name, port.dtype) for port in facts.inputs + facts.outputs] == [("x", dtype), ("y", dtype)]


@needs("tensorflow")
def test_the_saved_model_shares_the_folder_with_other_files(command, folder):
    assert command("onnx2tf -i net.onnx -o models -osd").code == 0
    assert {"a.onnx", "net_float32.tflite", "saved_model.pb"} <= {path.name for path in (folder / "models").iterdir()}
    assert command("convert models -o back.onnx").code == 0
