"""Convolutions with more channels than a kernel's buffer holds."""

import pytest

from converting import Graph, normal
from onnx2tf_converter import convert
from pytest_onnx2tf import assert_parity


@pytest.mark.parametrize(("groups", "multiplier"), [(4832, 1), (4840, 1), (10_000, 1), (2500, 2)])
def test_a_wide_depthwise_convolution_ends_without_xnnpack(groups, multiplier):
    g, filters = Graph(), groups * multiplier
    model = g.model(g.Conv(g.input(normal(1, groups, 3, 2)), normal(filters, 1, 2, 2), normal(filters), group=groups))
    conversion = convert(model)
    assert_parity(model, tflite=conversion.tflite, inputs=g.feeds, runtime="builtin", timeout=30)
    assert (conversion.operators["DEPTHWISE_CONV_2D"] > 1) == (filters > 4832)
