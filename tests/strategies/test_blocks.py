import hypothesis
import numpy as np
import pytest
from onnx import numpy_helper

from drawn_graphs import assert_as_foretold, grown_graphs, single_steps
from hypothesis_examples import QUIET
from pytest_onnx2tf._source.references import ONNXRUNTIME
from pytest_onnx2tf.strategies import graphs
from pytest_onnx2tf.strategies._blocks import activations, norms, shuffles
from pytest_onnx2tf.strategies._blocks.table import BLOCKS, add_block
from pytest_onnx2tf.strategies._blocks.writer import Miss, Writer
from pytest_onnx2tf.strategies._extremes import EXTREMES, add_extreme
from pytest_onnx2tf.strategies._graphs import make_space
from pytest_onnx2tf.strategies._recipe import Grown
from pytest_onnx2tf.strategies._sketch import Sketch
from pytest_onnx2tf.strategies._tensor import Unfit


@pytest.mark.parametrize(
    ("add", "row"),
    [
        pytest.param(add, row, id=row.name)
        for add, rows in ((add_block, BLOCKS), (add_extreme, EXTREMES))
        for row in rows
    ],
)
def test_each_block_and_extreme_is_valid_and_stays_in_its_bounds(add, row):
    drawn = single_steps(add, row, 6)
    assert len(drawn) >= 3
    for grown in drawn:
        assert_as_foretold(grown)


def written(block, seed, miss=None):
    """The writer, the input and the result."""
    g = Sketch(make_space(), 18, "float32", 8, symbolic=False)
    g.rng.seed(seed)
    x, writer = g.input((2, 4, 4, 4), "float32"), Writer(g, miss)
    y = block(writer, x)
    case = Grown(tuple(g.nodes), 18, g.space).case()
    return writer, x.data(), ONNXRUNTIME.evaluate(case.model, case.inputs)[y.name]


def gelu(x):
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


@pytest.mark.parametrize(
    ("block", "formula"),
    [
        (activations.gelu_by_erf, gelu),
        (activations.gelu_by_tanh, gelu),
        (activations.relu6, lambda x: np.clip(x, 0, 6)),
        (activations.mish, lambda x: x * np.tanh(np.log1p(np.exp(x)))),
    ],
)
def test_every_spelling_computes_the_formula(block, formula):
    for seed in range(12):
        _, x, y = written(block, seed)
        np.testing.assert_allclose(y, formula(x), atol=1e-3)


@pytest.mark.parametrize(
    ("block", "kind"),
    [
        (activations.gelu_by_erf, Miss.CONSTANT),
        (activations.gelu_by_erf, Miss.OPERAND),
        (activations.gelu_by_erf, Miss.OPERATOR),
        (norms.rms_norm, Miss.ORDER),
        (norms.layer_norm, Miss.AXIS),
        (shuffles.roll, Miss.ORDER),
    ],
)
def test_a_near_miss_computes_something_else(block, kind):
    exact, _, right = written(block, 1)
    results = []
    for place in range(exact.places[kind]):
        try:
            results.append(written(block, 1, (kind, place))[2])
        except Unfit:
            continue
    assert results
    assert not any(y.shape == right.shape and np.array_equal(y, right) for y in results)


def test_a_block_shrinks_to_the_nodes_that_matter():
    def norm_reads_conv(case):
        convolved = {node.output[0] for node in case.model.graph.node if node.op_type == "Conv"}
        normed = {
            n.output[0] for n in case.model.graph.node if n.op_type == "BatchNormalization" and n.input[0] in convolved
        }
        return any(node.op_type == "Relu" and node.input[0] in normed for node in case.model.graph.node)

    found = hypothesis.find(graphs(), norm_reads_conv, settings=hypothesis.settings(QUIET, max_examples=1000))
    assert found.operators == ("Conv", "BatchNormalization", "Relu")


def test_default_graphs_have_real_sizes_and_hard_values():
    drawn = grown_graphs(200)
    nodes = [node for grown in drawn for node in grown.nodes]
    inputs = [array for grown in drawn for array in grown.case().inputs.values() if array.size]
    assert any(max(node.attributes.get("kernel_shape", [0])) >= 7 for node in nodes)
    assert any(len(node.inputs) > 8 and node.op_type == "Concat" for node in nodes)
    assert any(y.size == 0 for node in nodes for y in node.outputs)
    assert any(max(array.shape, default=0) > 1000 for array in inputs)
    assert any(array.dtype == np.float32 and array.max() > 100 for array in inputs)
    assert any(array.dtype == np.int64 and abs(array).max() > 2**31 for array in inputs)


def test_limits_that_the_user_gives_hold_for_blocks_and_extremes_too():
    for grown in grown_graphs(150, max_elements=200, max_nodes=9):
        case = grown.case()
        assert len(case.operators) <= 9
        assert all(y.size <= 200 for node in grown.nodes for y in node.outputs)
        assert all(numpy_helper.to_array(tensor).size <= 200 for tensor in case.model.graph.initializer)
    operators = ["Add", "Mul", "MatMul", "Softmax", "Transpose", "Erf", "Div", "MaxPool", "Gather"]
    for grown in grown_graphs(150, max_side=4, operators=operators):
        case = grown.case()
        assert set(case.operators) <= set(operators)
        assert all(side <= 4 for array in case.inputs.values() for side in array.shape)
