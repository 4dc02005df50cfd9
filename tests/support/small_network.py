"""A model of fixed sizes, for the fuzzer to cut pieces from."""

import numpy as np
import onnx
from onnx import numpy_helper

TEXT = """
<ir_version: 8, opset_import: ["": 17]>
network (float[1,3,32,32] image) => (float[1,256,5] y)
<int64[3] tokens = {1, 6, 256}, float floor = {0.5}> {
    conv = Conv <pads = [1,1,1,1]> (image, filters)
    pooled = MaxPool <kernel_shape = [2,2], strides = [2,2]> (conv)
    size = Abs (pooled)
    positive = Add (size, floor)
    log = Log (positive)
    flat = Reshape (log, tokens)
    turned = Transpose <perm = [0,2,1]> (flat)
    weights = Transpose (stored)
    product = MatMul (turned, weights)
    y = Tanh (product)
}
"""


def small_network():
    model, rng = onnx.parser.parse_model(TEXT), np.random.default_rng(0)
    for name, shape in {"filters": (6, 3, 3, 3), "stored": (5, 6)}.items():
        model.graph.initializer.append(numpy_helper.from_array(rng.normal(0, 0.3, shape).astype(np.float32), name))
    return model
