"""From an ONNX model to a core graph. Lowerings know nothing of layout or of the target's file format."""
