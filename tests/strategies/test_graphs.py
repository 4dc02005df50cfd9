import random

import hypothesis
import numpy as np
import onnx
import pytest
from hypothesis.errors import InvalidArgument

from drawn_graphs import assert_as_foretold, grown_graphs
from hypothesis_examples import QUIET, examples
from pytest_onnx2tf.strategies import OPERATORS, graphs, single_operators


def tensors_of(model):
    graph = onnx.shape_inference.infer_shapes(model).graph
    return [info.type.tensor_type for info in (*graph.input, *graph.value_info, *graph.output)]


@pytest.mark.parametrize("focus", ["layout", "transposes", "uniform"])
def test_graphs_are_valid_and_stay_in_their_bounds(focus):
    for grown in grown_graphs(100, focus=focus):
        assert_as_foretold(grown)


def test_any_subset_of_nodes_is_a_graph():
    for seed, grown in enumerate(grown_graphs(60, min_nodes=4)):
        assert_as_foretold(grown, random.Random(seed).sample(range(len(grown.nodes)), 3))


def test_every_operator_can_be_drawn():
    in_bodies = ["Add", "Tanh", "Identity"]
    for op_type in OPERATORS:
        needs = in_bodies if op_type in ("If", "Loop", "Scan") else []
        drawn = grown_graphs(30 if needs else 3, operators=[op_type, *needs], max_nodes=3)
        with_it = [grown for grown in drawn if op_type in grown.case().operators]
        assert with_it, op_type
        assert_as_foretold(with_it[0])


def test_graphs_have_the_features_that_break_converters():
    graphs_ = [case.model.graph for case in examples(graphs(), 200)]

    def read_twice(graph, names):
        reads = [name for node in graph.node for name in set(node.input) if name in names]
        return len(set(reads)) < len(reads)

    assert {1, 15} <= {min(len(graph.node), 15) for graph in graphs_}
    assert any(len(graph.input) > 1 and len(graph.output) > 1 for graph in graphs_)
    assert any(read_twice(graph, {name for node in graph.node for name in node.output}) for graph in graphs_)
    assert any(read_twice(graph, {tensor.name for tensor in graph.initializer}) for graph in graphs_)
    assert any(dim.dim_param for graph in graphs_ for x in graph.input for dim in x.type.tensor_type.shape.dim)
    assert sum(any(node.op_type == "Conv" for node in graph.node) for graph in graphs_) > 50


def test_restrictions_hold():
    allowed = {"Conv", "Log", "Reshape", "Split", "Cast", "Add"}
    strategy = graphs(
        operators=allowed, ranks=[3, 4], dtypes=[np.float32], opsets=[13], min_nodes=2, max_nodes=5, symbolic=False
    )
    for case in examples(strategy, 60):
        assert set(case.operators) <= allowed
        assert 2 <= len(case.operators) <= 5
        assert case.model.opset_import[0].version == 13
        for tensor in tensors_of(case.model):
            assert tensor.elem_type == onnx.TensorProto.FLOAT
            assert len(tensor.shape.dim) in (3, 4)
            assert all(dim.dim_value for dim in tensor.shape.dim)


def test_the_transposes_focus_draws_more_of_them():
    usual, rich = (
        sum(grown.case().operators.count("Transpose") for grown in grown_graphs(60, focus=focus))
        for focus in ("layout", "transposes")
    )
    assert rich > 3 * usual


def test_single_operators_range_over_attributes_and_opsets():
    cases = examples(single_operators("MaxPool"), 120)
    assert {case.operators for case in cases} == {("MaxPool",)}
    attributes = {attribute.name for case in cases for attribute in case.model.graph.node[0].attribute}
    assert attributes == {"auto_pad", "ceil_mode", "dilations", "kernel_shape", "pads", "storage_order", "strides"}
    assert len({case.model.opset_import[0].version for case in cases}) > 8


def test_a_failure_shrinks_to_the_nodes_that_matter():
    def has_pattern(case):
        producers = {name: node.op_type for node in case.model.graph.node for name in node.output}
        return any(node.op_type == "Split" and producers.get(node.input[0]) == "Conv" for node in case.model.graph.node)

    found = hypothesis.find(graphs(), has_pattern, settings=hypothesis.settings(QUIET, max_examples=1000))
    assert found.operators == ("Conv", "Split")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"operators": ["Sofmax"]}, "Did you mean 'Softmax'"),
        ({"operators": []}, "nothing to draw"),
        ({"operators": ["Abs"], "exclude": ["Abs"]}, "leaves no operator"),
        ({"ranks": [9]}, "ranks cannot include 9"),
        ({"dtypes": ["complex64"]}, "dtypes cannot include"),
        ({"opsets": [3]}, "opsets cannot include 3"),
        ({"min_nodes": 5, "max_nodes": 2}, "above max_nodes"),
        ({"max_side": 0}, "max_side=0"),
        ({"focus": "speed"}, "focus cannot include"),
        ({"operators": ["Conv"], "ranks": [1], "opsets": [17]}, "No graph of Conv fits"),
    ],
)
def test_bad_arguments_are_named(arguments, complaint):
    with pytest.raises(InvalidArgument, match=complaint):
        examples(graphs(**arguments), 1)


def test_onnx_runtimes_operators_are_drawn_only_when_they_are_named():
    def domains(**restrictions):
        return {node.domain for grown in grown_graphs(40, **restrictions) for node in grown.case().model.graph.node}

    assert domains(focus="uniform") == {""}
    assert domains(focus="uniform", operators=OPERATORS) == {"", "com.microsoft"}
