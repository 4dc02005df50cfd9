"""The layout stage: make spatial operators channels-last, then remove as many transposes as the graph allows."""

from onnx2tf_converter._layout.apply import place_transposes
from onnx2tf_converter._layout.channels_last import to_channels_last

__all__ = ["place_transposes", "to_channels_last"]
