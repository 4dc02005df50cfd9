"""Pairing the tensors of a foreign file with the model's values."""

import numpy as np
import pytest
from onnx import TensorProto

from converting import normal
from planting import built, file_of
from pytest_onnx2tf import check_parity
from pytest_onnx2tf._check.nodes.flow import Flow, Step
from pytest_onnx2tf._check.nodes.matching import matched_cuts


def pairs_around_a_sine(scale, drift):
    """The model has x, `small` and `sine` in a row. So has the file, in which `small` has drifted."""
    small = normal(8, 16) * scale
    drifted = small * (1 + drift)
    model = Flow([Step(("x",), ("small",)), Step(("small",), ("sine",))], ["x"])
    file = Flow([Step((0,), (1,)), Step((1,), (2,))], [0])
    cuts = matched_cuts(model, [("small", small), ("sine", np.sin(small))], file, [(1, drifted), (2, np.sin(drifted))])
    return {cut.value: cut.tensor for cut in cuts}


@pytest.mark.parametrize("drift", [-1e-4, -3e-5, 0, 3e-5, 1e-4])
@pytest.mark.parametrize("scale", [0.003, 0.005, 0.007, 0.01, 0.02])
def test_rounding_that_has_built_up_pairs_no_value_with_its_neighbours_tensor(scale, drift):
    assert pairs_around_a_sine(scale, drift) in ({"sine": 2}, {"small": 1, "sine": 2})


def test_values_that_differ_by_more_than_the_rounding_each_get_a_cut():
    assert pairs_around_a_sine(0.5, 1e-4) == {"small": 1, "sine": 2}


def test_a_mask_that_several_layers_read_does_not_merge_their_pieces():
    def build(g, wrong):
        x, real = g.input(normal(1, 6, 8)), g.Cast(g.input(np.array([[1, 1, 1, 1, 0, 0]])), to=TensorProto.FLOAT)
        hidden = g.Mul(g.Unsqueeze(g.Sub(1.0, real), [1]), 0.0 if wrong else -1e4)
        for seed in range(2):
            scores = g.MatMul(g.MatMul(x, normal(8, 8, seed=seed) / 4), g.Transpose(x, perm=[0, 2, 1]))
            x = g.Add(x, g.MatMul(g.Softmax(g.Add(scores, hidden)), x))
        return g.Div(g.ReduceSum(g.Mul(x, g.Unsqueeze(real, [2])), [1], keepdims=0), g.ReduceSum(real, [1]))

    model, feeds = built(build)
    unpadded = {**feeds, "x1": np.ones((1, 6), np.int64)}
    record = check_parity(model, tflite=file_of(build, True, bare=True), inputs=unpadded)
    assert record.outcome == "mismatch"
    assert not {"MatMul", "Softmax"} & {node.op_type for node in record.coverage.unchecked}
