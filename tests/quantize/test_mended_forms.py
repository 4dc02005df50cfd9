"""Forms that make an int8 file faster."""

import pytest

from converting import Graph, normal
from quantizing import assert_quantizes


def scaled_and_shifted(g, factors):
    product = g.Mul(g.input(normal(1, 6, 5, 16)), factors)
    return product, g.Relu(g.Add(product, normal(16, seed=1)))


def test_a_factor_and_a_shift_by_channel_are_one_kernel():
    g = Graph()
    assert assert_quantizes(g, scaled_and_shifted(g, normal(16))[1]).operators == {"DEPTHWISE_CONV_2D": 1}


@pytest.mark.parametrize(
    ("factors", "outputs", "options"),
    [
        (normal(5, 16), slice(1, 2), {}),
        (normal(16), slice(0, 2), {}),
        (normal(16), slice(1, 2), {"per_channel": False}),
        (normal(16), slice(1, 2), {"avoid": ["DEPTHWISE_CONV_2D"]}),
    ],
)
def test_other_products_stay_products(factors, outputs, options):
    g = Graph()
    assert "MUL" in assert_quantizes(g, *scaled_and_shifted(g, factors)[outputs], db=28, **options).operators
