"""What must hold before the files in dist/ are shipped."""

import pytest
from preprocessing import load_photo

from pytest_onnx2tf import BoxAgreement

pytestmark = pytest.mark.onnx2tf(tflite="dist/{stem}.tflite", runtime=["xnnpack", "builtin"], min_coverage=1)


@pytest.mark.onnx2tf(
    "models/classifier.onnx",
    io_layout="channels_last",
    inputs="data/photos",
    preprocess=load_photo,
    labels="subfolders",
    max_accuracy_drop=0.02,
    min_agreement=0.95,
    max_transposes=0,
    max_size="10kB",
)
def test_keeps_its_accuracy(parity):
    assert parity.samples == 60


@pytest.mark.onnx2tf(
    "models/detector.onnx",
    io_layout="channels_last",
    inputs="data/scenes",
    preprocess=load_photo,
    metric=BoxAgreement(boxes="boxes", scores="scores", threshold=0.5),
    min_metric=0.95,
)
def test_finds_the_same_boxes():
    """The boxes are matched as a set, by class and overlap."""


@pytest.mark.onnx2tf("models/stream.onnx", inputs="data/recording", feedback={"next_state": "state"}, atol=0.01)
def test_does_not_drift(parity):
    assert len(parity.steps) == 50
