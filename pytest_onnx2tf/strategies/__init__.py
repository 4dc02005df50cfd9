"""Hypothesis strategies for shapes, operators and graphs."""

from onnx2tf_fixtures import Case
from pytest_onnx2tf.strategies._graphs import OPERATORS, graphs, single_operators

__all__ = ["OPERATORS", "Case", "graphs", "single_operators"]
