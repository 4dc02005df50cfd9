"""What the app does to a photo before the model sees it. Calibration and the checks both use it."""

import numpy as np
from PIL import Image


def load_photo(path):
    with Image.open(path) as photo:
        pixels = np.asarray(photo.convert("RGB"), np.float32) / 255
    return pixels.transpose(2, 0, 1)  # Samples are in the ONNX model's layout, whatever the file's is.
