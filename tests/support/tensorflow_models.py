"""TensorFlow for the tests that need it, and a comparison of imported models with what TensorFlow computes."""

import importlib.util

import numpy as np
import onnx
import pytest

from converting import assert_same, run_onnx
from onnx2tf_converter import from_tensorflow

if importlib.util.find_spec("tensorflow") is None:
    pytest.skip("needs the tensorflow extra", allow_module_level=True)

from onnx2tf_converter._tf import tf

keras = tf.keras


def spec(array, dynamic=()):
    return tf.TensorSpec([None if axis in dynamic else size for axis, size in enumerate(array.shape)], array.dtype)


def run_imported(model, *arrays):
    onnx.checker.check_model(model, full_check=True)
    return run_onnx(model, {info.name: array for info, array in zip(model.graph.input, arrays, strict=True)})


def assert_imports(function, *arrays, dynamic=(), tolerance=1e-5):
    """`dynamic` lists the axes that are left open, in each argument that has them. Returns the ONNX model."""
    arrays = [np.asarray(array) for array in arrays]
    traced = tf.function(function, autograph=False).get_concrete_function(*(spec(a, dynamic) for a in arrays))
    model = from_tensorflow(traced)
    expected = [np.asarray(result) for result in tf.nest.flatten(function(*map(tf.constant, arrays)))]
    assert_same(run_imported(model, *arrays), expected, tolerance)
    return model


def seeded(model):
    """Replace a Keras model's weights: the default biases are 0, which would hide a fault."""
    rng = np.random.default_rng(0)
    for weight in model.weights:
        scale = np.prod(weight.shape[:-1]) ** -0.5 if len(weight.shape) > 1 else 0.5
        values = rng.standard_normal(weight.shape) * scale
        weight.assign(np.abs(values) + 0.5 if "variance" in weight.name else values)
    return model


def op_types(model):
    return [node.op_type for node in model.graph.node]
