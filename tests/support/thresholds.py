"""Signals and models for the tests that hold a threshold from both sides."""

import numpy as np

from converting import Graph, normal

SIGNS = np.resize([1.0, -1.0], 2000)
"""A signal with no offset, of scale 1."""
NOISE = np.resize([1.0, 1.0, -1.0, -1.0], 2000)


def chain(*op_types, dtype=np.float32):
    """A model of these operators, one after another. `QDQ` quantizes and dequantizes."""
    g = Graph()
    x = g.input(normal(4).astype(dtype))
    for op_type in op_types:
        x = g.DequantizeLinear(g.QuantizeLinear(x, 0.1), 0.1) if op_type == "QDQ" else getattr(g, op_type)(x)
    return g.model(x)


def assert_limit(limit, holds_for):
    """`holds_for` is true of a number just below the limit, and false of one just above."""
    assert holds_for(0.97 * limit)
    assert not holds_for(1.03 * limit)


def amplitude(decibels):
    return 10 ** (-decibels / 20)
