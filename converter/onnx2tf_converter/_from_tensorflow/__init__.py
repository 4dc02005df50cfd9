"""TensorFlow to ONNX: trace, translate each operator naively, and let the shared optimizer tidy the result."""

from __future__ import annotations

from typing import Any

import onnx

from onnx2tf_converter._optimize import optimize


def from_tensorflow(source: Any, *, input_signature: Any = None) -> onnx.ModelProto:
    """Convert a TensorFlow model to ONNX, or raise `ConversionError`. Variables become initializers.

    Args:
        source: A `tf.function`, a concrete function, a Keras 3 model, a loaded SavedModel, or the path of a `.keras`
            file or a SavedModel folder.
        input_signature: The arguments to trace with: a `tf.TensorSpec` for each tensor, and any other value as it is.
            For a source that is traced already, one spec for each input, which may fix its unknown sizes.
    """
    # These import TensorFlow, which takes seconds and may not be installed.
    from onnx2tf_converter._from_tensorflow.model import translate
    from onnx2tf_converter._from_tensorflow.sources import trace

    return optimize(translate(trace(source, input_signature)))
