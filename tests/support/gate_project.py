"""A user's folder of small models, for the tests of the plugin and the command line."""

import functools
import importlib.util
from pathlib import Path

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter
from onnx import numpy_helper

import onnx2tf_converter

_NETWORK = """
<ir_version: 10, opset_import: ["": 18]>
net (float[N,3,8,8] x) => (float[N,4] y) {
    features = Conv<pads = [1, 1, 1, 1]>(x, kernel)
    active = Tanh(features)
    scaled = Mul(active, gain)
    flat = Flatten(scaled)
    y = MatMul(flat, weights)
}
"""


def parse(text, **constants):
    model = onnx.parser.parse_model(text)
    model.graph.initializer.extend(numpy_helper.from_array(np.float32(v), name) for name, v in constants.items())
    return model


def network(*, faulty=False):
    """Input `x` [N,3,8,8], output `y` [N,4]. The faulty one has another constant in the node `scaled`."""
    random = np.random.default_rng(0)
    gain = np.reshape([0.5, 1.5, 2.0, -1.0, 3.0 if faulty else 0.75], (5, 1, 1))
    return parse(_NETWORK, kernel=random.normal(0, 0.3, (5, 3, 3, 3)), gain=gain, weights=random.normal(size=(320, 4)))


def convolution():
    """Input `x` [N,3,8,8], output `y` [N,6,6,6]: one grouped convolution, then GELU."""
    text = """
    <ir_version: 10, opset_import: ["": 20]>
    net (float[N,3,8,8] x) => (float[N,6,6,6] y) {
        mixed = Conv(x, mix)
        grouped = Conv<group = 2>(mixed, kernel)
        y = Gelu(grouped)
    }
    """
    random = np.random.default_rng(0)
    return parse(text, mix=random.normal(size=(4, 3, 1, 1)), kernel=random.normal(0, 0.3, (6, 2, 3, 3)))


def unsupported():
    """Two operators that no converter or runtime knows."""
    return parse(
        """
        <ir_version: 10, opset_import: ["": 18, "acme": 1]>
        net (float[2] x) => (float[2] y) { a = acme.Warp(x)  y = acme.Weft(a) }
        """
    )


@functools.cache
def _files():
    return {
        "net.onnx": network().SerializeToString(),
        "models/a.onnx": network().SerializeToString(),
        "models/b.onnx": convolution().SerializeToString(),
        "good.tflite": onnx2tf_converter.convert(network()).tflite,
        "wrong.tflite": onnx2tf_converter.convert(network(faulty=True)).tflite,
    }


def fill(folder):
    """Write `net.onnx` with its `good.tflite` and `wrong.tflite`, and `models/a.onnx` and `models/b.onnx`."""
    (folder / "models").mkdir()
    for name, content in _files().items():
        (folder / name).write_bytes(content)
    return folder


def interface(path):
    """The shape of each input and output of a .tflite file, as LiteRT reports it."""
    interpreter = Interpreter(model_content=Path(path).read_bytes())
    details = interpreter.get_input_details() + interpreter.get_output_details()
    return {detail["name"]: detail["shape_signature"].tolist() for detail in details}


def operators(path):
    """The names of the operators of a .tflite file."""
    return [op["op_name"] for op in Interpreter(model_content=Path(path).read_bytes())._get_ops_details()]


def needs(module):
    """Skip unless `module` is installed, without paying for its import."""
    return pytest.mark.skipif(importlib.util.find_spec(module) is None, reason=f"{module} is not installed")
