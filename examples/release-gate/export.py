"""Stands in for your training code: writes three small models to models/, and data for each to data/."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from PIL import Image

CLASSIFIER = """
classifier (float[1,3,32,32] image) => (float[1,3] logits) {
    edges = Conv(image, kernel)
    active = Relu(edges)
    pooled = GlobalAveragePool(active)
    flat = Flatten(pooled)
    logits = Gemm(flat, weights)
}
"""
DETECTOR = """
detector (float[1,3,64,64] image) => (float[1,64,4] boxes, float[1,64,3] scores) <int64[3] rows = {1, 64, -1}> {
    colours = Conv<strides = [8, 8]>(image, class_kernel, class_bias)
    cells = Transpose<perm = [0, 2, 3, 1]>(colours)
    logits = Reshape(cells, rows)
    scores = Sigmoid(logits)
    shifts = Conv<strides = [8, 8]>(image, box_kernel)
    moves = Transpose<perm = [0, 2, 3, 1]>(shifts)
    offsets = Reshape(moves, rows)
    boxes = Add(anchors, offsets)
}
"""
STREAM = """
stream (float[1,40] frame, float[1,32] state) => (float[1,1] speech, float[1,32] next_state) {
    heard = MatMul(frame, input_weights)
    kept = MatMul(state, state_weights)
    sum = Add(heard, kept)
    next_state = Tanh(sum)
    logit = MatMul(next_state, output_weights)
    speech = Sigmoid(logit)
}
"""
# Each class of photo has stripes that run one way, as a step in rows and columns. Sorted, as labels are numbered.
STRIPES = {"diagonal": (1, 1), "horizontal": (0, 1), "vertical": (1, 0)}

random = np.random.default_rng(0)


def save_model(graph, **weights):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 18]>' + graph)
    for name, values in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), name))
    onnx.save(model, new_file(f"models/{model.graph.name}.onnx"))


def save_photo(pixels, path):
    noisy = pixels + random.normal(0, 0.04, pixels.shape)
    Image.fromarray((noisy.clip(0, 1) * 255).astype(np.uint8)).save(new_file(path))


def new_file(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return path


def export_classifier():
    # A photo changes least along its stripes.
    kernel = np.zeros((len(STRIPES), 3, 2, 2))
    for channel, (down, right) in enumerate(STRIPES.values()):
        kernel[channel, :, 0, 0], kernel[channel, :, down, right] = 1, -1
    save_model(CLASSIFIER, kernel=kernel, weights=10 * (1 / 3 - np.eye(3)))

    rows, columns = np.mgrid[:32, :32]
    for name, (down, right) in STRIPES.items():
        for number in range(20):
            wave = np.sin((rows * right - columns * down) * random.uniform(0.4, 1.2) + random.uniform(0, 6))
            save_photo(0.5 + wave[..., None] * random.uniform(0.1, 0.4, 3), f"data/photos/{name}/{number}.png")


def export_detector():
    # Each cell of an 8 by 8 grid scores how red, green and blue it is.
    tops, lefts = np.mgrid[:64:8, :64:8].reshape(2, -1)
    save_model(
        DETECTOR,
        class_kernel=np.eye(3)[..., None, None] * np.full((8, 8), 10 / 64),
        class_bias=np.full(3, -5),
        box_kernel=random.normal(0, 0.02, (4, 3, 8, 8)),
        anchors=np.stack([lefts, tops, lefts + 8, tops + 8], axis=1),
    )
    for number in range(12):
        scene = np.full((64, 64, 3), 0.1)
        for cell in random.choice(64, 4, replace=False):
            top, left = tops[cell], lefts[cell]
            scene[top : top + 8, left : left + 8, random.integers(3)] = random.uniform(0.45, 1)
        save_photo(scene, f"data/scenes/{number}.png")


def export_stream():
    save_model(
        STREAM,
        input_weights=random.normal(0, 0.1, (40, 32)),
        state_weights=random.normal(0, 0.15, (32, 32)),
        output_weights=random.normal(0, 0.5, (32, 1)),
    )
    for step in range(50):
        np.savez(new_file(f"data/recording/{step:02}.npz"), frame=random.standard_normal((1, 40), np.float32))


if __name__ == "__main__":
    export_classifier()
    export_detector()
    export_stream()
