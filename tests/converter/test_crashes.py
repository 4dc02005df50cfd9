"""A mistake in the converter is a crash. Only a node that is shown to be invalid is called so."""

import dataclasses

import numpy as np
import pytest
from onnx import TensorProto, helper

from converting import Graph, normal
from onnx2tf_converter import ConversionError, convert, optimize
from onnx2tf_converter._errors import InvalidModelError
from onnx2tf_converter._lower import registry

MISTAKES = {
    AttributeError: lambda x: x.shpae,
    IndexError: lambda x: x.shape[7],
    KeyError: lambda x: {}[x.rank],
    NameError: lambda x: rleu(x),  # noqa: F821
    TypeError: lambda x: len(x.rank),
    ValueError: lambda x: int("relu"),
    ZeroDivisionError: lambda x: x.rank // 0,
}


@pytest.fixture(params=MISTAKES, ids=lambda kind: kind.__name__)
def planted(request, monkeypatch):
    """The type of the error that Relu now raises."""
    find = registry.find

    def find_broken(op_type, *rest):
        found = find(op_type, *rest)
        return dataclasses.replace(found, lowering=MISTAKES[request.param]) if op_type == "Relu" else found

    monkeypatch.setattr(registry, "find", find_broken)
    return request.param


def test_a_mistake_propagates_with_a_note_that_names_the_node(planted):
    g = Graph()
    with pytest.raises(planted) as caught:
        convert(g.model(g.Relu(g.input(normal(2, 3), [0]))))
    assert not isinstance(caught.value, ConversionError)
    assert caught.value.__notes__ == ["The converter failed while lowering node 'relu0' (Relu)."]


def test_a_mistake_does_not_make_a_branch_pass_for_invalid(planted):
    def branch(op_type):
        node = helper.make_node(op_type, ["x0"], [op_type], "inner")
        return helper.make_graph([node], op_type, [], [helper.make_tensor_value_info(op_type, TensorProto.FLOAT, [3])])

    g = Graph()
    g.input(normal(3))
    with pytest.raises(planted) as caught:
        convert(g.model(g.If(g.input(True), then_branch=branch("Relu"), else_branch=branch("Neg"))))
    assert caught.value.__notes__ == ["The converter failed while lowering node 'inner' (Relu)."]


def test_the_optimizer_does_not_hide_a_mistake_in_folding(planted):
    g = Graph()
    with pytest.raises(planted):
        optimize(g.model(g.Add(g.input(normal(3)), g.Relu(normal(3)))))


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda g, x: g.Multinomial(x), "ONNX's checks reject it"),
        (lambda g, x: g.Relu(g.SequenceConstruct(x)), "ONNX's checks reject it"),
        (lambda g, x: g.TopK(x, [1, 2], outputs=2)[0], "its k has 2 entries"),
        (lambda g, x: g.CumSum(x, [0, 1]), "its axis has 2 entries"),
        (lambda g, x: g.Slice(x, g.input([0, 0]), [1]), "differ in length"),
        (lambda g, x: g.AffineGrid(g.input(normal(2)), [1, 1, 2, 2]), "its input theta"),
        (lambda g, x: g.MaxUnpool(normal(1, 1, 1), np.full((1, 1, 1), 9), kernel_shape=[2]), "out of range"),
        (lambda g, x: g.Pad(x, [1] * 6, mode=b"\xff"), "not a padding mode"),
    ],
)
def test_an_invalid_node_is_still_refused(build, reason):
    g = Graph()
    model = g.model(build(g, g.input(normal(2, 3, 4))))
    with pytest.raises(InvalidModelError, match=reason):
        convert(model)
