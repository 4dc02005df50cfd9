import hypothesis
import numpy as np
import onnx
import pytest
from hypothesis.errors import InvalidArgument

from hypothesis_examples import QUIET, examples
from pytest_onnx2tf import UsageError
from pytest_onnx2tf._source.references import ONNXRUNTIME
from pytest_onnx2tf.strategies import subgraphs
from small_network import small_network

MODEL = small_network()


@pytest.fixture(scope="module")
def pieces():
    return examples(subgraphs(MODEL, max_nodes=4), 80)


def test_pieces_are_valid_connected_parts_of_the_model_that_stay_in_its_domain(pieces):
    weights = {tensor.name: tensor for tensor in MODEL.graph.initializer if tensor.name != "tokens"}
    for case in pieces:
        graph = case.model.graph
        onnx.checker.check_model(case.model, full_check=True)
        assert 1 <= len(graph.node) <= 4
        assert all(node in MODEL.graph.node for node in graph.node)
        assert all(tensor == weights.get(tensor.name, tensor) for tensor in graph.initializer)
        assert len(graph.output) == 1  # The model is a chain, so two outputs would be two parts.
        assert all(np.isfinite(y).all() for y in ONNXRUNTIME.evaluate(case.model, case.inputs).values())
    assert {op for case in pieces for op in case.operators} == {node.op_type for node in MODEL.graph.node}


def test_free_sizes_are_drawn_equal_unequal_and_as_ones_and_fixed_ones_stay(pieces):
    images = {case.inputs["image"].shape for case in pieces if "image" in case.inputs}
    assert {shape[1] for shape in images} == {3}
    assert all(max(shape) <= 12 for shape in images)
    maps = {x.shape for case in pieces for x in case.inputs.values() if x.ndim == 4}
    assert any(shape[1] == shape[2] == shape[3] > 1 for shape in maps)
    assert any(shape[2] != shape[3] for shape in maps)
    assert any(1 in shape[1:] for shape in maps)
    assert any(shape[0] > 1 for shape in maps)


def test_a_reshapes_target_follows_the_new_sizes(pieces):
    reshaped = [x for case in pieces if "Reshape" in case.operators for x in case.inputs.values()]
    assert any(x.shape[2] * x.shape[3] != 256 for x in reshaped)


def test_a_failure_shrinks_to_the_nodes_that_matter():
    found = hypothesis.find(subgraphs(MODEL), lambda case: {"Add", "Log"} <= set(case.operators), settings=QUIET)
    assert found.operators == ("Add", "Log")


def test_restrictions_hold():
    for case in examples(subgraphs(MODEL.SerializeToString(), exclude=["Conv", "Log"], max_side=3), 20):
        assert not {"Conv", "Log"} & set(case.operators)
    with pytest.raises(InvalidArgument, match="Did you mean 'Conv'"):
        subgraphs(MODEL, operators=["Cnov"])
    with pytest.raises(InvalidArgument, match="max_nodes=0"):
        subgraphs(MODEL, max_nodes=0)


def test_a_model_that_computes_nothing_is_refused():
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (int64[1] y) { y = Shape (x) }'
    with pytest.raises(UsageError, match="none of its nodes computes"):
        subgraphs(onnx.parser.parse_model(text))
