import pytest


@pytest.mark.onnx2tf("model.onnx", tflite="model.tflite", inputs="samples/")
def test_shipped_file(): ...
