"""Writes what the tutorial starts from: model.onnx, a model.tflite that is slightly wrong, and samples/."""

from pathlib import Path

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema

from onnx2tf_converter import convert

SEGMENTER = """<ir_version: 10, opset_import: ["": 18]>
segmenter (float[1,3,24,32] image) => (float[1,2,24,32] mask) {
    [stem] edges = Conv<pads = [1, 1, 1, 1]>(image, stem_weights)
    [relu] features = Relu(edges)
    [smooth] smoothed = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], count_include_pad = 1>(features)
    [head] logits = Conv(smoothed, head_weights)
    [sigmoid] mask = Sigmoid(logits)
}
"""


def build(text):
    model, random = onnx.parser.parse_model(text), np.random.default_rng(0)
    for name, shape in {"stem_weights": (8, 3, 3, 3), "head_weights": (2, 8, 1, 1)}.items():
        weights = random.normal(0, 0.4, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    return model


def convert_carelessly(text):
    """Stands in for a converter that ignores count_include_pad, and keeps no record of the nodes behind its tensors."""
    model = build(text.replace("count_include_pad = 1", "count_include_pad = 0"))
    file = schema.ModelT.InitFromPackedBuf(convert(model, io_layout="channels_last").tflite, 0)
    file.metadata = None
    builder = flatbuffers.Builder()
    builder.Finish(file.Pack(builder), file_identifier=b"TFL3")
    return builder.Output()


onnx.save(build(SEGMENTER), "model.onnx")
Path("model.tflite").write_bytes(convert_carelessly(SEGMENTER))
Path("samples").mkdir(exist_ok=True)
for number in range(4):
    np.save(f"samples/{number}.npy", np.random.default_rng(number).random((1, 3, 24, 32), np.float32))
