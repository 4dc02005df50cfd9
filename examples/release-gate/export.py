"""Stands in for your training code's export: writes a small classifier, and inputs to check it on."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

GRAPH = """
<ir_version: 10, opset_import: ["": 18]>
classifier (float[1,3,32,32] image) => (float[1,10] logits) {
    features = Conv<strides = [2, 2]>(image, kernel, bias)
    active = Relu(features)
    pooled = GlobalAveragePool(active)
    flat = Flatten(pooled)
    logits = Gemm(flat, weights, offsets)
}
"""
SHAPES = {"kernel": (16, 3, 3, 3), "bias": (16,), "weights": (16, 10), "offsets": (10,)}

random = np.random.default_rng(0)
model = onnx.parser.parse_model(GRAPH)
for name, shape in SHAPES.items():
    model.graph.initializer.append(numpy_helper.from_array(random.standard_normal(shape, np.float32), name))

for folder in ("models", "samples"):
    Path(folder).mkdir(exist_ok=True)
onnx.save(model, "models/classifier.onnx")
for index in range(3):
    np.savez(f"samples/{index}.npz", image=random.standard_normal((1, 3, 32, 32), np.float32))
