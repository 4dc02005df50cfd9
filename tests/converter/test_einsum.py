"""Einsum, against NumPy's."""

import numpy as np
import pytest

from converting import Graph, normal
from onnx2tf_converter import ConversionError, convert

CASES = [
    ("ij->ji", [(2, 3)]),
    ("ii", [(3, 3)]),
    ("iji->ji", [(3, 2, 3)]),
    ("iiijj->ij", [(2, 2, 2, 3, 3)]),
    ("bA", [(2, 3)]),
    ("i,i", [(4,), (4,)]),
    ("i,j->ji", [(2,), (3,)]),
    (",ij->j", [(), (2, 3)]),
    ("bhqd, bhkd -> bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
    ("bqc,bchw->bqhw", [(2, 3, 4), (2, 4, 5, 2)]),
    ("abcd,dce->eba", [(2, 3, 4, 5), (5, 4, 2)]),
    ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
    ("i...j,j->...i", [(2, 3, 4, 5), (5,)]),
    ("ij,kl,jk,lm->im", [(2, 3), (4, 5), (3, 4), (5, 2)]),
    ("bi,bi,bi->b", [(2, 3)] * 3),
    ("abcdeij,abcdejk->abcdeik", [(2,) * 7] * 2),
]


@pytest.mark.parametrize("kind", ["fixed", "dynamic", "weights", "integers"])
@pytest.mark.parametrize(("equation", "shapes"), CASES)
def test_einsum(equation, shapes, kind):
    g = Graph()
    arrays = [normal(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    arrays = [(array * 5).astype(np.int64) for array in arrays] if kind == "integers" else arrays
    operands = [
        array if kind == "weights" and at < len(arrays) - 1 else g.input(array, range(7) if kind == "dynamic" else ())
        for at, array in enumerate(arrays)
    ]
    g.check(g.Einsum(*operands, equation=equation), expected=[np.einsum(equation, *arrays)])


def test_a_summed_axis_of_size_one_broadcasts():
    g = Graph()
    a, b = normal(2, 1), normal(3, 4)
    g.check(g.Einsum(g.input(a), g.input(b), equation="ij,jk"), expected=[np.einsum("ij,jk", a, b)])


def test_attention_scores_are_one_product():
    g = Graph()
    y = g.Einsum(g.input(normal(2, 3, 4, 5)), g.input(normal(2, 3, 6, 5)), equation="bhqd,bhkd->bhqk")
    assert g.check(y).operators == {"BATCH_MATMUL": 1}


@pytest.mark.parametrize("equation", ["i->i", "ij->k", "ij->ii", "ij,j->i", "i..j", "ijk...->i"])
def test_an_equation_that_does_not_fit_is_refused(equation):
    g = Graph()
    model = g.model(g.Einsum(g.input(normal(2, 3)), equation="ij"))
    model.graph.node[0].attribute[0].s = equation.encode()
    with pytest.raises(ConversionError, match="does not fit"):
        convert(model)
