"""``--like``: a new file with an old one's interface."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter

from converting import assert_same, normal, run_tflite
from onnx2tf_converter import convert
from tampering import Editable

SIGNATURE = "(float[N,3,H,W] x, int64[2] picks) => (float[A,B,C,D] image, float[E,F,G] rows, float[K] picked)"
BODY = """{
    image = Relu(x)
    rows = ReduceMax<axes=[3], keepdims=0>(x)
    sums = ReduceMean<axes=[0,2,3], keepdims=0>(x)
    picked = Gather(sums, picks)
}"""
LAYOUTS = {"x": "channels_last", "rows": "channels_last"}


def parse(text):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g {text}')


@pytest.fixture
def old_file(folder):
    """Writes m.onnx. The function writes old.tflite, with the inputs and the outputs in reverse order."""
    model = parse(SIGNATURE + BODY)
    onnx.save(model, "m.onnx")
    model.graph.input.reverse()
    model.graph.output.reverse()

    def write(shape=(1, 3, 5, 7), names=True, foreign=True, **options):
        data = convert(model, io_layout=LAYOUTS, input_shapes={"x": shape}, **options).tflite
        Path("old.tflite").write_bytes(Editable(data).foreign(names=names).bytes if foreign else data)

    return write


def ports(path):
    interpreter = Interpreter(str(path))
    details = interpreter.get_input_details() + interpreter.get_output_details()
    return [(detail["shape"].tolist(), detail["dtype"]) for detail in details]


def run(path, image):
    names = [detail["name"] for detail in Interpreter(path).get_input_details()]
    return run_tflite(Path(path).read_bytes(), dict(zip(names, [np.array([2, 0], np.int32), image])))


@pytest.mark.parametrize("names", [True, False], ids=["named", "renamed"])
@pytest.mark.parametrize(
    ("line", "new"), [("convert m.onnx -o new.tflite", "new.tflite"), ("onnx2tf -i m.onnx -o .", "m_float32.tflite")]
)
def test_the_new_file_takes_the_old_ones_place(command, old_file, names, line, new):
    old_file(names=names, io_dtype="int32")
    assert command(f"{line} --like old.tflite").code == 0
    assert ports(new) == ports("old.tflite")
    assert_same(run(new, normal(1, 5, 7, 3)), run("old.tflite", normal(1, 5, 7, 3)))


def test_equal_sizes_are_told_by_a_record_or_by_the_user_and_never_guessed(command, old_file):
    line, image = "convert m.onnx -o new.tflite --like old.tflite", normal(1, 3, 3, 3)
    old_file((1, 3, 3, 3), io_dtype="int32")
    done = command(line)
    assert (done.code, "more than one layout" in done.err) == (2, True)
    assert not Path("new.tflite").exists()
    assert (
        command(f"{line} --io-layout x=channels_last --io-layout image=onnx --io-layout rows=channels_last").code == 0
    )
    assert_same(run("new.tflite", image), run("old.tflite", image))
    old_file((1, 3, 3, 3), foreign=False, io_dtype="int32")
    assert command(line).code == 0
    assert_same(run("new.tflite", image), run("old.tflite", image))


def test_quantized_ports_need_quantization_and_keep_their_dtypes(command, old_file):
    np.savez("data.npz", x=normal(1, 3, 5, 7), picks=np.array([0, 1]))
    old_file(quantize="int8", calibration=[dict(np.load("data.npz"))], io_dtype=["uint8", {"rows": "float32"}])
    line = "convert m.onnx -o new.tflite --like old.tflite"
    assert "need --quantize int8" in command(line).err
    assert "need -oiqt" in command("onnx2tf -i m.onnx --like old.tflite").err
    assert "scales and zero points" in command(f"{line} --quantize int8 --calibration data.npz").out
    assert ports("new.tflite") == ports("old.tflite")


@pytest.mark.parametrize(
    ("old", "message"),
    [
        ("(float[2,3] x) => (float[2,3] a, float[2,3] b) { a = Relu(x) b = Neg(x) }", "neither names nor shapes"),
        ("(float[2,4] x) => (float[2,4] a, float[2,4] b) { a = Relu(x) b = Neg(x) }", "fits no layout"),
        ("(float[2,3] x) => (float[2,3] y) { y = Relu(x) }", "the outputs of old.tflite are 'y'"),
        ("(int32[2,3] x) => (int32[2,3] y, int32[2,3] z) { y = Abs(x) z = Neg(x) }", "makes no such change"),
    ],
)
def test_a_file_that_does_not_tell_is_refused(command, old, message):
    onnx.save(parse("(float[2,3] x) => (float[2,3] y, float[2,3] z) { y = Relu(x) z = Neg(x) }"), "m.onnx")
    convert(parse(old)).save("old.tflite")
    done = command("convert m.onnx -o new.tflite --like old.tflite")
    assert (done.code, message in done.err) == (2, True)
