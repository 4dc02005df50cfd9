"""Import Keras models to ONNX, compare each with TensorFlow, and count its transposes beside tf2onnx's.

    python benchmarks/tensorflow_keras.py [NAME...] [--tflite]

Needs tf2onnx. Weights are seeded, and batch statistics are fitted to noise, so that the outputs respond to the input.
"response" is how far the outputs move between two inputs; it and the errors are shares of the outputs' range.
"""

import argparse
import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from bare import count_transposes, run_onnx

from onnx2tf_converter import from_tensorflow
from onnx2tf_converter._tf import tf
from pytest_onnx2tf import check_parity
from pytest_onnx2tf._converters import resolve

keras, layers = tf.keras, tf.keras.layers
TOLERANCE = 1e-4


def application(name):
    return lambda: getattr(keras.applications, name)(weights=None, classifier_activation=None)


def unet():
    def block(x, filters):
        return layers.ReLU()(layers.BatchNormalization()(layers.Conv3D(filters, 3, padding="same")(x)))

    start = keras.Input((16, 24, 32, 2))
    top = block(start, 8)
    middle = block(layers.MaxPooling3D()(top), 16)
    bottom = block(layers.MaxPooling3D()(middle), 32)
    middle = block(layers.Concatenate()([layers.Conv3DTranspose(16, 2, 2)(bottom), middle]), 16)
    top = block(layers.Concatenate()([layers.UpSampling3D()(middle), top]), 8)
    return keras.Model(start, layers.Conv3D(3, 1, activation="softmax")(top))


def lstm():
    recurrent = [layers.Bidirectional(layers.LSTM(32, return_sequences=True)), layers.LSTM(16)]
    return keras.Sequential([keras.Input((20, 12)), *recurrent, layers.Dense(5)])


def attention():
    x = start = keras.Input((24, 32))
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 8)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(32)(layers.Dense(64, "gelu")(x)))
    return keras.Model(start, layers.Dense(5)(layers.GlobalAveragePooling1D()(x)))


MODELS = {
    **{name: application(name) for name in ("MobileNetV2", "ResNet50", "EfficientNetB0", "ConvNeXtTiny")},
    "unet3d": unet,
    "lstm": lstm,
    "attention": attention,
}


def prepared(name):
    keras.utils.set_random_seed(0)
    model, rng = MODELS[name](), np.random.default_rng(0)
    for weight in model.trainable_weights:
        if len(weight.shape) == 1:  # Biases start at 0 and layer scales near it, which would hide faults.
            weight.assign(weight + 0.1 * rng.standard_normal(weight.shape))
    # Each sample has a contrast of its own: pooling would make plain noise look alike.
    shape = model.inputs[0].shape[1:]
    data = (rng.standard_normal((4, *shape)).T * [0.5, 1, 1.5, 2]).T.astype(np.float32)
    data = data * 50 + 128 if name.startswith(("Efficient", "ConvNeXt")) else data
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
    model(data, training=True)
    return model, np.ascontiguousarray(data[:2])


def error(model, data, expected):
    (actual,) = run_onnx(model.SerializeToString(), {model.graph.input[0].name: data}).values()
    return float(np.abs(actual - expected).max() / np.abs(expected).max())


def by_tf2onnx(model, data, expected):
    try:
        with tempfile.TemporaryDirectory() as folder:
            model.export(folder, verbose=False)
            converted = onnx.load_from_string(resolve("tf2onnx").convert(Path(folder)).data)
        onnx.checker.check_model(converted)
        return count_transposes(converted.graph), f"error {error(converted, data, expected):.0e}"
    except Exception as failure:  # Another project's converter, and then its model.
        return None, f"fails: {' '.join(str(failure).split())[:70]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(MODELS))
    parser.add_argument("--tflite", action="store_true", help="also check each ONNX model's conversion to TFLite")
    args = parser.parse_args()
    logging.disable(logging.ERROR)
    failed = False
    for name in args.names:
        model, data = prepared(name)
        expected = np.asarray(model(data, training=False))
        response = np.abs(expected[0] - expected[1]).max() / np.abs(expected).max()
        imported = from_tensorflow(model)
        ours, wrong_by = count_transposes(imported.graph), error(imported, data, expected)
        theirs, remark = by_tf2onnx(model, data, expected)
        line = f"{name}: response {response:.2f}, error {wrong_by:.0e}, {ours} transposes; tf2onnx {theirs} ({remark})"
        print(line, flush=True)
        if args.tflite:
            print(f"  TFLite: {check_parity(imported, inputs={imported.graph.input[0].name: data}).outcome}")
        failed = failed or wrong_by > TOLERANCE or (theirs is not None and ours > theirs)
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
