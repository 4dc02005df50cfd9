"""One declaration reaches every front end, and every bad argument has one root."""

import inspect

import numpy as np
import pytest

import onnx2tf_converter
from converting import Graph, normal
from pytest_onnx2tf import CheckFixture, UsageError, assert_parity, check_parity
from pytest_onnx2tf._cli import main
from pytest_onnx2tf._options.declaration import declarations
from pytest_onnx2tf._options.options import GateOptions, Options
from pytest_onnx2tf._options.settings import CHECK_SETTINGS
from tampering import net


def test_the_functions_and_the_fixture_show_every_keyword():
    for function in (check_parity, assert_parity):
        assert list(inspect.signature(function).parameters) == ["model", *declarations(Options)]
    assert list(inspect.signature(CheckFixture(check_parity)).parameters) == ["model", *declarations(GateOptions)]


def test_every_option_has_a_flag_a_pytest_option_and_an_ini_key(pytestconfig, capsys):
    assert {setting.keyword for setting in CHECK_SETTINGS} == declarations(GateOptions).keys() - {"baseline"}
    with pytest.raises(SystemExit):
        main(["check", "--help"])
    usage = capsys.readouterr().out
    for setting in CHECK_SETTINGS:
        assert f"--{setting.flag}" in usage
        assert pytestconfig.getoption(f"onnx2tf_{setting.name}") is None
        assert not pytestconfig.getini(f"onnx2tf_{setting.name}")


def test_class_axis_on_the_command_line_fails_a_segmenter_whose_classes_are_swapped(tmp_path):
    def segmenter(weights):
        g = Graph()
        return g.model(g.Mul(g.Abs(g.input(normal(1, 2, 4, 4))), np.float32(weights).reshape(2, 1, 1)))

    (tmp_path / "m.onnx").write_bytes(segmenter([1, 9]).SerializeToString())
    onnx2tf_converter.convert(segmenter([9, 1])).save(tmp_path / "m.tflite")
    words = ["check", str(tmp_path / "m.onnx"), "--tflite", str(tmp_path / "m.tflite"), "--top-k", "1"]
    assert (main(words), main([*words, "--class-axis", "1"])) == (0, 1)


@pytest.mark.parametrize(
    ("options", "also"),
    [
        ({"converter": "nonesuch"}, ValueError),
        ({"convert_options": {"presett": "gpu"}}, onnx2tf_converter.OptionError),
        ({"convert_options": {"preset": "npu"}}, onnx2tf_converter.OptionError),
        ({"io_layout": {"x0": (0, 2, 1)}}, onnx2tf_converter.OptionError),
        ({"io_layout": {"x0": (0, 0, 1, 2)}}, ValueError),
        ({"max_latency_ratio": 2}, ValueError),
        ({"tflite": ""}, ValueError),
        ({"tflite": b"TFL", "converter": "bundled"}, ValueError),
    ],
)
def test_every_bad_argument_is_a_usage_error(options, also):
    with pytest.raises(UsageError) as raised:
        check_parity(net(), **options)
    assert isinstance(raised.value, also)


def test_an_unreadable_model_is_a_usage_error_too(tmp_path):
    with pytest.raises(UsageError, match=r"absent\.onnx") as raised:
        check_parity(tmp_path / "absent.onnx")
    assert isinstance(raised.value, onnx2tf_converter.ModelFileError)


@pytest.mark.parametrize(
    ("layout", "name"), [("either", "onnx"), ((0, 3, 2, 1), "0,3,2,1"), ([0, 2, 3, 1], "channels_last")]
)
def test_the_bundled_converter_takes_every_layout_that_the_check_does(layout, name):
    model = net()
    output = model.graph.output[0].name
    facts = assert_parity(model, io_layout={"x0": layout, output: layout}).facts
    assert (facts.inputs[0].layout, facts.outputs[0].layout) == (name, name)
