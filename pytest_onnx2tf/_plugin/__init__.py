"""What stands behind the hooks of ``pytest_onnx2tf.plugin``. Nothing heavy loads before a check runs."""
