"""The TFLite target. Its emitters know nothing of ONNX opsets."""
