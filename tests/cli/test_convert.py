import os

import numpy as np
import onnx
import pytest

import gate_project
from gate_project import interface, needs, operators
from onnx2tf_converter import OptionError
from onnx2tf_converter._samples.calibration import read_calibration
from pytest_onnx2tf import assert_parity

IMAGES = np.random.default_rng(0).standard_normal((6, 3, 8, 8), np.float32)


def test_the_layout_and_the_shapes_reach_the_file(command):
    done = command("convert models/b.onnx -o dist/b.tflite --io-layout channels_last --shape x:2,3,8,8")
    assert (done.code, done.err) == (0, "")
    assert done.out.startswith("wrote dist/b.tflite: ")
    assert interface("dist/b.tflite") == {"x": [2, 8, 8, 3], "y": [2, 6, 6, 6]}
    assert_parity("models/b.onnx", tflite="dist/b.tflite", io_layout="channels_last", max_transposes=0)


def test_it_says_on_request_why_each_transpose_remains(command):
    line = "convert models/b.onnx -o b.tflite --io-layout y=channels_last"
    assert "transpose:" not in command(line).out
    said = command(line, "--why-transposes").out.splitlines()
    (reason,) = (text for text in said if text.startswith("transpose:"))
    assert "between the input 'x' and Conv 'mixed'" in reason


def test_device_limits_reach_the_file(command):
    command("convert models/b.onnx -o plain.tflite")
    command("convert models/b.onnx -o limited.tflite --avoid GELU,POW --no-grouped-conv --max-rank 4")
    assert ("GELU" in operators("plain.tflite"), operators("plain.tflite").count("CONV_2D")) == (True, 2)
    assert ("GELU" in operators("limited.tflite"), operators("limited.tflite").count("CONV_2D")) == (False, 3)


def test_lost_precision_is_noted(command):
    text = '<ir_version: 10, opset_import: ["": 18]> net (double[3] x) => (double[3] y) { y = Exp(x) }'
    onnx.save(gate_project.parse(text), "double.onnx")
    assert "\nnote: " in command("convert double.onnx -o double.tflite").out


def test_a_refusal_exits_1_lists_every_operator_and_keeps_the_old_file(command, folder):
    onnx.save(gate_project.unsupported(), "odd.onnx")
    before = (folder / "good.tflite").read_bytes()
    done = command("convert odd.onnx -o good.tflite")
    assert (done.code, "Warp" in done.err, "Weft" in done.err) == (1, True, True)
    assert (folder / "good.tflite").read_bytes() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o models/../net.onnx --to tflite", "no name for what would be written"),
        ("-o link.bin", "is the model itself"),
        ("-o models", "is a folder"),
        ("-o good.tflite/inner.tflite", "Cannot write"),
        ("-o other.onnx", "use `pytest-onnx2tf optimize`"),
        ("-o out --io-layout nhwc", "'nhwc' is not an io_layout"),
        ("-o out --shape 1,3,8,8", "Write NAME:SIZES"),
        ("-o out --shape image:1,3,8,8", "'image'"),
        ("-o out --preset npu", "npu"),
        ("-o out --disable nothing", "nothing"),
        ("-o out --quantize int8", "needs --calibration"),
        ("-o out --calibration models", "only by --quantize int8"),
        ("-o out --quantize int8 --calibration absent.npy", "absent.npy"),
    ],
)
def test_a_bad_option_exits_2_and_writes_nothing(command, folder, options, message):
    (folder / "link.bin").hardlink_to(folder / "net.onnx")
    before = {path: path.stat().st_size for path in folder.rglob("*")}
    done = command(f"convert net.onnx {options}")
    assert (done.code, done.out) == (2, "")
    assert message in done.err
    assert {path: path.stat().st_size for path in folder.rglob("*")} == before


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes and symbolic links")
def test_a_pipe_and_a_link_are_not_replaced_by_a_file(command, folder):
    os.mkfifo("pipe")
    for line in ("convert net.onnx -o pipe", "optimize net.onnx -o pipe", "check net.onnx --json pipe"):
        done = command(line)
        assert (done.code, "a device or a pipe" in done.err, (folder / "pipe").is_fifo()) == (2, True, True)
    (folder / "latest.tflite").symlink_to("wrong.tflite")
    assert command("convert net.onnx -o latest.tflite").code == 0
    assert (folder / "latest.tflite").is_symlink()
    assert (folder / "wrong.tflite").read_bytes() == (folder / "good.tflite").read_bytes()


def test_a_stack_of_calibration_images_is_split_into_the_batches_that_the_model_takes():
    model = gate_project.network()
    assert [len(sample["x"]) for sample in read_calibration(model, IMAGES)] == [6]
    assert [len(sample["x"]) for sample in read_calibration(model, IMAGES, {"x": (3, 3, 8, 8)})] == [3, 3]
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 2
    samples = read_calibration(model, np.moveaxis(IMAGES, 1, -1))
    np.testing.assert_array_equal([sample["x"] for sample in samples], IMAGES.reshape(3, 2, 3, 8, 8))
    with pytest.raises(OptionError, match="'x' has 5 rows for a batch of 2"):
        list(read_calibration(model, IMAGES[:5]))


@pytest.mark.parametrize("precision", ["float16", "dynamic_int8", "int8"])
def test_each_reduced_precision_is_written(command, precision):
    np.save("images.npy", IMAGES)
    calibration = "--calibration images.npy" if precision == "int8" else ""
    assert command(f"convert net.onnx -o small.tflite --quantize {precision} {calibration}").code == 0
    assert assert_parity("net.onnx", tflite="small.tflite", inputs="images.npy").facts.precision == precision


@needs("tensorflow")
def test_onnx_goes_to_a_saved_model_and_back(command):
    assert command("convert net.onnx -o saved --to saved_model --shape x:1,3,8,8").code == 0
    assert command("convert saved -o back.onnx").code == 0
    assert command("convert saved -o back.tflite").code == 0
    assert_parity("net.onnx", tflite="back.tflite")
    assert_parity("back.onnx", tflite="good.tflite")


@pytest.mark.parametrize("line", ["convert split.onnx -o", "optimize split.onnx -o", "check split.onnx --json"])
def test_external_weights_are_never_overwritten(command, folder, line):
    onnx.save(gate_project.network(), "split.onnx", save_as_external_data=True, location="weights")
    before = (folder / "weights").read_bytes()
    assert command(line, "weights").code == 2
    assert (folder / "weights").read_bytes() == before
    assert [command(line, "other").code for _ in range(2)] == [0, 0]
