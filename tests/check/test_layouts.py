import numpy as np
import pytest

from converting import Graph, normal
from onnx2tf_converter import convert
from pytest_onnx2tf import assert_parity, check_parity
from tampering import Editable, foreign, net


def layouts(record):
    return [port.layout for port in (*record.facts.inputs, *record.facts.outputs)]


@pytest.mark.parametrize(
    ("written", "found"),
    [
        ("onnx", ["onnx", "onnx"]),
        ("channels_last", ["channels_last", "channels_last"]),
        ({"x0": "channels_last"}, ["channels_last", "onnx"]),
    ],
)
def test_a_foreign_layout_follows_from_shapes(written, found):
    record = assert_parity(net(), tflite=foreign(net(), io_layout=written))
    assert (layouts(record), record.notes) == (found, ())


def test_a_leftover_output_transpose_is_not_taken_for_a_layout():
    file = foreign(net(), io_layout={"conv4_0": "channels_last"})
    assert check_parity(net(), tflite=file).outcome == "mismatch"
    assert_parity(net(), tflite=file, io_layout={"conv4_0": "channels_last"})


def test_where_both_layouts_fit_only_the_user_may_choose():
    cube = net(size=(4, 4))
    file = foreign(cube, io_layout="channels_last")
    record = check_parity(cube, tflite=file)
    assert record.outcome == "mismatch"
    assert "agrees with io_layout={'x0': 'channels_last', 'conv4_0': 'channels_last'}" in str(record)
    assert not check_parity(cube, tflite=file, io_layout="onnx")
    assert_parity(cube, tflite=file, io_layout="channels_last")
    assert layouts(assert_parity(cube, tflite=file, io_layout="either")) == ["channels_last"] * 2
    assert "Both layouts fit" in str(assert_parity(cube, tflite=foreign(cube)))


def test_a_recorded_layout_needs_no_option_and_yields_to_a_declared_one():
    cube = net(size=(4, 4))
    file = convert(cube, io_layout="channels_last").tflite
    assert assert_parity(cube, tflite=file).notes == ()
    assert check_parity(cube, tflite=file, io_layout="onnx").outcome == "mismatch"


def test_a_declared_layout_that_the_shapes_deny_fails():
    record = check_parity(net(), tflite=foreign(net()), io_layout="channels_last")
    assert record.outcome == "mismatch"
    assert "[1,4,6,8] in the file" in record.message


def test_a_fixed_file_of_a_dynamic_model_is_run_at_its_own_sizes():
    model = net(dynamic=(0, 2, 3))
    file = foreign(model, io_layout="channels_last", input_shapes={"x0": (2, 4, 5, 7)})
    assert assert_parity(model, tflite=file).input_shapes == ({"x0": (2, 4, 5, 7)},)
    assert check_parity(model, tflite=file, inputs=normal(1, 4, 6, 6)).outcome == "runtime_error"


@pytest.mark.parametrize("dynamic", [(0, 2, 3), (0, 1, 2, 3)])
def test_a_first_sample_that_fits_both_layouts_does_not_decide(dynamic):
    g = Graph()
    model = g.model(g.Neg(g.input(normal(1, 3, 3, 3), dynamic)))
    file = foreign(model, io_layout="channels_last", input_shapes={"x0": (-1, 3, -1, -1)})
    assert_parity(model, tflite=file, io_layout="either", inputs=[{"x0": normal(2, 3, *s)} for s in ((3, 3), (6, 4))])


def two_by_two():
    g = Graph()
    a, b = g.input(normal(2, 3)), g.input(normal(2, 3, seed=1))
    return g.model(g.Sub(a, b), g.Div(a, g.Exp(b)))


def test_ports_are_paired_by_name_however_respelt_and_reordered():
    file = Editable.of(two_by_two()).foreign()
    file.model.signatureDefs = None
    file.graph.inputs, file.graph.outputs = file.graph.inputs[::-1].copy(), file.graph.outputs[::-1].copy()
    for index in file.graph.inputs:
        file.graph.tensors[index].name = b"serving_default_" + file.graph.tensors[index].name + b":0"
    assert assert_parity(two_by_two(), tflite=file.bytes).notes == ()


def test_nameless_ports_are_paired_in_order_and_never_by_value():
    file = Editable.of(two_by_two()).foreign(names=False)
    assert "paired in order" in str(assert_parity(two_by_two(), tflite=file.bytes))
    file.graph.outputs = file.graph.outputs[::-1].copy()
    assert check_parity(two_by_two(), tflite=file.bytes).outcome == "mismatch"


def renamed(model, names, order):
    """The model's file with its outputs under these names, and in this order."""
    file = Editable.of(model).foreign(names=False)
    for index, name in zip(file.graph.outputs, names):
        file.graph.tensors[index].name = name
    file.graph.outputs = file.graph.outputs[order].copy()
    return file.bytes


@pytest.mark.parametrize("first", [0, 1])
def test_outputs_are_paired_by_the_numbers_in_their_names(first):
    g = Graph()
    x = g.input(normal(2, 3))
    model = g.model(*(g.Mul(x, float(factor)) for factor in range(2, 14)))
    names = [f"output_{first + number}" for number in range(12)]
    assert "by the numbers" in str(assert_parity(model, tflite=renamed(model, names, np.argsort(names))))
    assert check_parity(model, tflite=renamed(model, names[::-1], np.arange(12))).outcome == "mismatch"


def test_renamed_outputs_are_paired_by_shape_and_kind_where_their_order_does_not_fit():
    g = Graph()
    x = g.input(normal(6, 4))
    model = g.model(g.ReduceMax(x, [1]), g.ArgMax(x, axis=1), g.Tanh(x))
    assert_parity(model, tflite=renamed(model, "abc", [2, 1, 0]))


def test_a_missing_output_and_an_extra_input_are_mismatches():
    model, fewer = two_by_two(), two_by_two()
    del fewer.graph.output[1]
    assert "the file has no such output" in str(check_parity(model, tflite=foreign(fewer)))
    assert "is not in the model, so it is not checked" in str(assert_parity(fewer, tflite=foreign(model)))
    g = Graph()
    record = check_parity(g.model(g.Neg(g.input(normal(2, 3)))), tflite=foreign(model))
    assert (record.outcome, record.message) == ("mismatch", "The file's inputs are 'x0', 'x1'; the model's are 'x0'.")


def test_a_narrower_integer_port_is_noted_and_never_wraps():
    def negation(dtype):
        g = Graph()
        return g.model(g.Neg(g.input(np.ones(4, dtype))))

    file = foreign(negation(np.int32))
    assert "is int32, not int64" in str(assert_parity(negation(np.int64), tflite=file))
    assert "cannot hold" in check_parity(negation(np.int64), tflite=file, inputs=np.full(4, 2**40)).message


def test_an_onnx_candidate_runs_in_onnx_runtime():
    assert assert_parity(net(), converter="optimize").facts.operators["Conv"] == 3


def test_a_pass_says_which_layout_the_app_must_feed():
    assert "layouts in the file: 'x0' is channels_last" in str(check_parity(net(), io_layout="channels_last"))
    assert "layouts in the file" not in str(check_parity(net(), io_layout="onnx"))
