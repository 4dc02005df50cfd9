from pathlib import Path

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema

from converting import Graph, normal
from onnx2tf_converter import convert
from pytest_onnx2tf import assert_parity, check_parity
from pytest_onnx2tf._check.diagnose.causes import likely_cause
from tampering import Editable, net

CONVOLUTIONS = ["conv0", "conv2", "conv4"]


@pytest.mark.parametrize("io_layout", ["onnx", "channels_last"])
@pytest.mark.parametrize("number", range(3))
def test_the_recorded_mapping_names_the_node(number, io_layout):
    record = check_parity(net(), tflite=Editable.of(net(), io_layout=io_layout).scale_weights(number).bytes)
    assert (record.culprit, record.diagnosis.method) == (CONVOLUTIONS[number], "mapping")
    assert record.diagnosis.expected_shape == record.diagnosis.actual_shape == (1, 4, 6, 8)
    verdicts = [layer.agrees for layer in record.layers]
    assert verdicts == sorted(verdicts, reverse=True)
    assert verdicts[0] == (number > 0)


def test_of_two_faults_the_first_is_named_though_it_is_the_smaller():
    file = Editable.of(net()).scale_weights(0, 1.002).scale_weights(2, -1)
    assert check_parity(net(), tflite=file.bytes).culprit == "conv0"


def test_a_small_error_is_blamed_where_it_arises_and_not_where_it_grows():
    g = Graph()
    model = g.model(g.Sin(g.Mul(g.Tanh(g.Conv(g.input(normal(1, 2, 5, 5)), normal(2, 2, 1, 1))), 300.0)))
    assert check_parity(model, tflite=Editable.of(model).scale_weights(0, 1.00005).bytes).culprit == "conv0"


def fused():
    g = Graph()
    x = g.Conv(g.input(normal(1, 3, 6, 7)), normal(4, 3, 3, 3))
    return g.model(g.Tanh(g.Mul(g.Softmax(g.Relu(g.Add(x, normal(4, 1, 1)))), 2.0)))


def with_activation(name):
    def spoil(file, conv):
        conv.builtinOptions.fusedActivationFunction = getattr(schema.ActivationFunctionType, name)

    return spoil


@pytest.mark.parametrize(
    ("spoil", "culprit"),
    [
        (lambda file, conv: file.scale_weights(0), "conv0"),
        (lambda file, conv: np.negative(bias := file.constant(conv, 2), out=bias), "add1"),
        (with_activation("NONE"), "relu2"),
        (with_activation("RELU6"), "relu2"),
    ],
    ids=["weights", "bias", "no activation", "another activation"],
)
def test_within_a_fused_operator_the_values_pick_the_node(spoil, culprit):
    file = Editable.of(fused())
    spoil(file, file.operators("CONV_2D")[0])
    record = check_parity(fused(), tflite=file.bytes)
    assert (record.culprit, record.diagnosis.span) == (culprit, ("conv0", "add1", "relu2"))


def normalized(**changes):
    """`conv0`, `batchnormalization1`, `mul2`, `add3` and `hardsigmoid4`, with a function applied to one constant."""
    constants = {"weights": normal(6, 3, 3, 3) / 9, "factor": normal(6, 1, 1), "term": normal(6, 1, 1, seed=1)}
    constants |= {name: normal(6, seed=seed) for seed, name in enumerate(["bias", "gamma", "beta", "mean"])}
    c = {name: changes.get(name, lambda same: same)(value) for name, value in (constants | {"alpha": 0.2}).items()}
    g = Graph()
    x = g.Conv(g.input(normal(1, 3, 9, 9)), c["weights"], c["bias"])
    x = g.BatchNormalization(x, c["gamma"], c["beta"], c["mean"], np.ones(6, np.float32))
    return g.model(g.HardSigmoid(g.Add(g.Mul(x, c["factor"]), c["term"]), alpha=c["alpha"]))


@pytest.mark.parametrize(
    ("constant", "culprit"),
    [
        *((name, "conv0") for name in ("weights", "bias")),
        *((name, "batchnormalization1") for name in ("gamma", "beta", "mean")),
        ("factor", "mul2"),
        ("term", "add3"),
        ("alpha", "hardsigmoid4"),
    ],
)
def test_a_wrong_constant_is_traced_to_its_node_through_folding(constant, culprit):
    file = convert(normalized(**{constant: lambda value: value * 1.3})).tflite
    assert check_parity(normalized(), tflite=file).culprit == culprit


def test_a_normalization_whose_scale_moved_into_the_next_weights_is_told_from_them():
    def model(epsilon=1e-5, seed=0):
        g = Graph()
        x = g.LayerNormalization(g.input(normal(1, 5, 6, 4)), normal(4), normal(4, seed=1), epsilon=epsilon)
        return g.model(g.Conv(g.Transpose(x, perm=[0, 3, 1, 2]), normal(3, 4, 2, 2, seed=seed)))

    assert check_parity(model(), tflite=convert(model(epsilon=0.5)).tflite).culprit == "layernormalization0"
    assert check_parity(model(), tflite=convert(model(seed=1)).tflite).culprit == "conv2"


@pytest.mark.parametrize("names", [True, False])
@pytest.mark.parametrize("number", range(3))
def test_a_bare_file_is_matched_by_name_and_value(number, names):
    file = Editable.of(net(), io_layout="channels_last").scale_weights(number, 1.2).foreign(names=names)
    record = check_parity(net(), tflite=file.bytes)
    assert (record.culprit, record.diagnosis.method) == (CONVOLUTIONS[number], "matching")


def test_a_fault_that_leaves_no_value_to_match_is_found_all_the_same():
    file = Editable.of(net()).scale_weights(1, -9).foreign(names=False)
    record = check_parity(net(), tflite=file.bytes)
    assert (record.culprit, record.diagnosis.span) == ("conv2", ("conv2",))


def forgets_alpha(model):
    """Another converter, with a fault in one operator."""
    model = onnx.load(model) if isinstance(model, str | Path) else model
    for node in model.graph.node:
        if node.op_type == "LeakyRelu":
            del node.attribute[:]
    return Editable(convert(model).tflite).foreign(names=False).bytes


def swaps_after_exp(model):
    """An optimizer whose fault needs two operators."""
    model = onnx.load(model) if isinstance(model, str | Path) else model
    exponentials = {node.output[0] for node in model.graph.node if node.op_type == "Exp"}
    for node in model.graph.node:
        if node.op_type == "Sub" and node.input[0] in exponentials:
            node.input.reverse()
    return model


def chain():
    g = Graph()
    x = g.LeakyRelu(g.Sin(g.Mul(g.input(normal(3, 7)), 2.0)), alpha=0.9)
    return g.model(g.Tanh(g.Sub(g.Exp(g.Cos(g.Mul(x, 9.0))), g.Sigmoid(x))))


@pytest.mark.parametrize(
    ("converter", "culprit", "operators"),
    [(forgets_alpha, "leakyrelu2", ["LeakyRelu"]), (swaps_after_exp, "sub7", ["Exp", "Sub"])],
)
def test_another_converters_fault_is_cut_down_and_saved(tmp_path, converter, culprit, operators):
    record = check_parity(chain(), converter=converter, reproducer_dir=tmp_path)
    folder = Path(record.diagnosis.reproducer)
    assert (record.culprit, folder.parent) == (culprit, tmp_path)
    part = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(part, full_check=True)
    assert [node.op_type for node in part.graph.node] == operators
    assert check_parity(part, inputs=folder, converter=converter, find_culprit=False).outcome == "mismatch"
    assert_parity(part, inputs=folder)


def test_looking_inside_can_be_switched_on_and_off():
    assert assert_parity(net()).layers == ()
    assert assert_parity(net(), layers=True).layers[-1].node == "conv4"
    record = check_parity(net(), tflite=Editable.of(net()).scale_weights(0).bytes, find_culprit=False)
    assert (record.outcome, record.diagnosis, record.layers) == ("mismatch", None, ())


MAP = normal(1, 8, 8, 8)


@pytest.mark.parametrize(
    ("actual", "cause"),
    [
        (MAP.transpose(0, 2, 3, 1), "axes in the order [0,2,3,1]"),
        (MAP[..., ::-1], "in other places"),
        (np.pad(MAP[..., 1:-1, 1:-1], [(0, 0), (0, 0), (1, 1), (1, 1)], "edge"), "border only, 1 deep"),
        (MAP * 1.5, "1.5 times"),
        (MAP + 2, "off by 2"),
        (MAP + normal(8, 1, 1), "along axis 1, as with a wrong bias"),
        (MAP * np.where(np.arange(8) == 5, 2, 1).reshape(8, 1, 1), "only index 5 along axis 1"),
        (MAP.clip(-1, 1), "clamped to [-1, 1]"),
        (np.pad(MAP, [(0, 0), (0, 0), (0, 0), (1, 0)])[..., :-1], "shifted by one along axis 3"),
        (np.repeat(MAP, 8, 0), "axis 0 has grown from 1 to 8"),
    ],
)
def test_a_pattern_in_the_errors_is_named(actual, cause):
    assert cause in likely_cause(MAP, actual)


def test_a_wrong_broadcast_is_named_and_noise_is_not():
    scale = normal(8, 1, 1)
    assert "as [1,1,1,8]" in likely_cause(MAP * scale, MAP * scale.ravel(), "Mul", [MAP, scale])
    assert likely_cause(MAP, MAP + normal(1, 8, 8, 8, seed=1), "Mul", [MAP, scale]) == ""
