"""Hypothesis strategies for shapes, operators, graphs, and the pieces and inputs of a model of your own."""

from onnx2tf_fixtures import Case
from pytest_onnx2tf.strategies._graphs import OPERATORS, graphs, single_operators
from pytest_onnx2tf.strategies._inputs import model_inputs
from pytest_onnx2tf.strategies._pieces.strategy import subgraphs
from pytest_onnx2tf.strategies._shapes import broadcast_pairs, builder_arguments, fixture_cases, shapes

__all__ = [
    "OPERATORS",
    "Case",
    "broadcast_pairs",
    "builder_arguments",
    "fixture_cases",
    "graphs",
    "model_inputs",
    "shapes",
    "single_operators",
    "subgraphs",
]
