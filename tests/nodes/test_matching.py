"""Pairing the tensors of a foreign file with the model's values."""

import numpy as np
import pytest

from converting import normal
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
