"""Calibration data: its forms, its streaming, and what is wrong with it."""

import weakref

import numpy as np
import onnx
import pytest

from converting import Graph, normal
from onnx2tf_converter import OptionError, convert
from pytest_onnx2tf import assert_parity
from pytest_onnx2tf._cli import main
from tampering import net

STACK = normal(8, 4, 6, 8)


def int8(calibration, model=None, **options):
    return convert(model or net(), quantize="int8", calibration=calibration, **options).tflite


def read_photo(path):
    return np.fromfile(path, np.float32).reshape(1, 4, 6, 8)


@pytest.fixture
def photos(tmp_path):
    folder = tmp_path / "photos"
    folder.mkdir()
    for number, image in enumerate(STACK):
        image.tofile(folder / f"{number}.raw")
    return folder


def test_every_form_gives_the_same_file(tmp_path, photos):
    np.save(tmp_path / "stack.npy", STACK)
    np.savez(tmp_path / "stack.npz", x0=STACK)
    (tmp_path / "each").mkdir()
    for number, image in enumerate(STACK):
        np.save(tmp_path / "each" / f"{number}.npy", image[None])
    forms = [
        {"x0": STACK},
        [{"x0": image[None]} for image in STACK],
        (image[None] for image in STACK),
        lambda: STACK,
        str(tmp_path / "stack.npy"),
        tmp_path / "stack.npz",
        tmp_path / "each",
        tmp_path / "each" / "*.npy",
    ]
    expected = int8(STACK)
    assert [int8(form) == expected for form in forms] == [True] * len(forms)
    assert int8(photos, preprocess=read_photo) == int8(sorted(photos.iterdir()), preprocess=read_photo) == expected


def test_the_command_and_the_check_preprocess_too(tmp_path, photos, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(net(), "net.onnx")
    (tmp_path / "raw_photos.py").write_text(
        "import numpy\nread = lambda path: numpy.fromfile(path, 'f').reshape(4,6,8)"
    )
    line = "convert net.onnx -o net.tflite --quantize int8 --calibration photos --preprocess raw_photos:read"
    assert main(line.split()) == 0
    assert (tmp_path / "net.tflite").read_bytes() == int8(STACK)
    options = {"quantize": "int8", "calibration": photos}
    assert_parity(net(), inputs=photos, preprocess=read_photo, convert_options=options)
    assert_parity(net(), inputs=STACK, convert_options={**options, "preprocess": read_photo})


def test_a_long_stream_is_not_held_in_memory():
    drawn, most_alive = [], 0

    def stream():
        nonlocal most_alive
        for seed in range(300):
            image = normal(1, 4, 6, 8, seed=seed)
            drawn.append(weakref.ref(image))
            most_alive = max(most_alive, sum(reference() is not None for reference in drawn))
            yield image

    int8(stream())
    assert (len(drawn), most_alive < 70) == (300, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"calibration": []}, "calibration holds no sample"),
        ({"calibration": [STACK[:1], STACK[:1] * np.nan]}, r"calibration\[1\] has NaN or infinity in 'x0'"),
        ({"calibration": STACK * np.inf}, "NaN or infinity"),
        ({"calibration": STACK[..., :5]}, r"'x0' .*\[1,4,6,8\]"),
        ({"calibration": np.zeros_like(STACK)}, "constant: 'x0' is 0 throughout"),
        ({"calibration": [{"image": STACK}]}, "'image', which is not an input"),
        ({"calibration": STACK, "preprocess": read_photo}, "preprocess reads files"),
        ({"calibration": STACK, "preprocess": "read"}, "preprocess must be a function"),
        ({"preprocess": read_photo}, "preprocess needs calibration"),
        ({}, "int8 needs calibration samples"),
    ],
)
def test_bad_data_gets_a_clear_error(options, message):
    with pytest.raises(OptionError, match=message):
        convert(net(), quantize="int8", **options)


def test_a_sample_that_the_model_cannot_run_on_is_named_with_the_node():
    g = Graph()
    model = g.model(g.Tanh(g.Gather(normal(9, 4), g.input(np.array([1, 2])))))
    with pytest.raises(OptionError, match=r"cannot run on calibration\[1\]: it fails at node 'gather0'"):
        int8([np.array([1, 2]), np.array([1, 99])], model)
