"""What must hold before the files in dist/ are shipped."""

import pytest

pytestmark = pytest.mark.onnx2tf(tflite="dist/{stem}.tflite", io_layout="channels_last")


@pytest.mark.onnx2tf("models/*.onnx", max_transposes=0, max_rank=4, max_size="50kB")
def test_fits_the_app():
    """Every model agrees with its file on generated inputs, within the budgets."""


@pytest.mark.onnx2tf("models/classifier.onnx", inputs="samples/", top_k=1, runtime="fp16")
def test_keeps_its_top_class_in_half_precision(parity):
    assert parity.samples == 3
