"""Inputs for the six models on which quantization is measured, and what it means for two of their outputs to agree.

Each model gets a set to calibrate on and a set to be judged on. The two share no sentence and no crop, and no picture
but the face detector's one portrait. The pictures come with scikit-image, and the sentences with Python's own help.
"""

import functools
import json
import re
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import skimage.data
from PIL import Image, ImageDraw, ImageFont, ImageOps

NAMES = ("resnet18", "ppocr_det", "ppocr_cls", "ppocr_rec", "yolov8n", "minilm")
CALIBRATING = ("astronaut", "coffee", "rocket", "immunohistochemistry", "grass", "coins")
UNSEEN = ("chelsea", "retina", "camera", "brick", "hubble_deep_field", "clock")
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
TOKENS = 32


@functools.cache
def picture(name):
    return Image.fromarray(getattr(skimage.data, name)()).convert("RGB")


@functools.cache
def sentences():
    candidates = re.split(r"(?<=\.) ", " ".join(word for text in topics.values() for word in text.split()))
    return sorted({text for text in candidates if 40 < len(text) < 150 and re.fullmatch(r"[A-Za-z ,]+\.", text)})


def as_batch(image, mean=0.5, deviation=0.5):
    scaled = (np.asarray(image, np.float32) / 255 - np.float32(mean)) / np.float32(deviation)
    return np.ascontiguousarray(np.moveaxis(scaled, -1, 0)[None])


class Inputs:
    """Has a method for each model, which draws one sample."""

    def __init__(self, case: Path, seed: int, unseen: bool):
        self.case, self.unseen, self.random = case, unseen, np.random.default_rng([seed, unseen])

    def take(self, count):
        return [getattr(self, self.case.name)() for _ in range(count)]

    def resnet18(self):
        return {"input": as_batch(self._scene((224, 224)), IMAGENET_MEAN, IMAGENET_DEVIATION)}

    def ppocr_det(self):
        return {"x": as_batch(self._printed((256, 128), tops=(4, 44, 84), heights=(12, 24)))}

    def ppocr_cls(self):
        return {"x": as_batch(self._text_line().rotate(self.random.choice([0, 180])))}

    def ppocr_rec(self):
        return {"x": as_batch(self._text_line())}

    def yolov8n(self):
        side, corner = self.random.uniform(220, 350), self.random.uniform(0, (160, 50))
        face = picture("astronaut").resize((192, 192), box=(*corner, *(corner + side)))
        return {"images": as_batch(ImageOps.mirror(face) if self.unseen else face, 0, 1)}

    def minilm(self):
        words = [word for word in re.findall(r"\w+|[,.]", self._sentence().lower()) if word in self._vocabulary]
        known = [self._vocabulary[word] for word in ("[CLS]", *words[: TOKENS - 2], "[SEP]")]
        ids = np.pad(np.array([known], np.int64), ((0, 0), (0, TOKENS - len(known))))
        return {"input_ids": ids, "attention_mask": (ids > 0).astype(np.int64), "token_type_ids": ids * 0}

    @functools.cached_property
    def _vocabulary(self):
        return json.loads((self.case / "tokenizer.json").read_bytes())["model"]["vocab"]

    def _sentence(self):
        return str(self.random.choice(sentences()[self.unseen :: 2]))

    def _scene(self, size):
        whole = picture(self.random.choice(UNSEEN if self.unseen else CALIBRATING))
        side = min(whole.size) * self.random.uniform(0.5, 1)
        corner = self.random.uniform(0, np.array(whole.size) - side)
        return whole.resize(size, box=(*corner, *(corner + side)))

    def _printed(self, size, tops, heights):
        page = self._scene(size).point(lambda level: 178 + level * 0.3)
        for top in tops:
            font = ImageFont.load_default(int(self.random.integers(*heights)))
            left, ink = self.random.integers(2, size[0] // 8), tuple(self.random.integers(0, 90, 3))
            ImageDraw.Draw(page).text((left, top), self._sentence(), ink, font)
        return page

    def _text_line(self):
        return self._printed((192, 48), tops=(4,), heights=(26, 38))


def agreement(name, expected, actual):
    """From 0 to 1, with the float model. The arrays have the samples along their first axis."""
    if name == "ppocr_det":  # The masks' intersection over their union.
        ours, theirs = expected > 0.3, actual > 0.3
        return np.count_nonzero(ours & theirs) / np.count_nonzero(ours | theirs)
    if name == "yolov8n":  # The notable scores that differ by less than 0.1. They follow the box's four numbers.
        notable = np.maximum(expected, actual)[:, 4:] > 0.25
        return (np.abs(expected - actual)[:, 4:][notable] < 0.1).mean()
    if name == "minilm":  # The cosine of the sentence embeddings.
        ours, theirs = (
            mean / np.linalg.norm(mean, axis=1, keepdims=True) for mean in (expected.mean(1), actual.mean(1))
        )
        return (ours * theirs).sum(1).mean()
    ours, theirs = expected.argmax(-1), actual.argmax(-1)
    counted = (ours + theirs > 0) if name == "ppocr_rec" else np.ones(ours.shape, bool)  # Class 0 is no character.
    return (ours == theirs)[counted].mean()
