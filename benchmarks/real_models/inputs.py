"""Realistic inputs that need no data set: scikit-image's pictures, a sentence, and synthesized speech."""

import numpy as np
import skimage.data
from bare import run_onnx
from case_folders import stored_inputs
from PIL import Image
from scipy.signal import resample_poly

SENTENCE = "A small boat drifted past the old lighthouse while two gulls argued over a little fish."
SAMPLE_RATE, PIPER_SAMPLE_RATE = 16_000, 22_050

# The mean and the deviation by which pixels from 0 to 1 are normalized.
IMAGENET = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
MINUS_ONE_TO_ONE = (0.5, 0.5)
ZERO_TO_ONE = (0, 1)


def picture(name: str, height: int, width: int, scaling=IMAGENET, crop=None) -> np.ndarray:
    """A batch of one, channels first. `crop` is the left, top, right and bottom of the part to take."""
    whole = Image.fromarray(getattr(skimage.data, name)()).convert("RGB")
    pixels = np.float32(whole.crop(crop).resize((width, height), Image.Resampling.BILINEAR))
    mean, deviation = map(np.float32, scaling)
    return np.moveaxis((pixels / 255 - mean) / deviation, -1, 0)[None].copy()


def speech(zoo) -> np.ndarray:
    """A sentence as piper_vits speaks it, in mono at SAMPLE_RATE."""
    file = zoo.cache / "speech16k.npy"
    if not file.exists():
        voice = zoo.case("piper_vits")
        (sound,) = run_onnx(voice / "model.onnx", stored_inputs(voice)).values()
        np.save(file, np.float32(resample_poly(sound.ravel(), SAMPLE_RATE, PIPER_SAMPLE_RATE)))
    return np.load(file)
