"""TensorFlow to ONNX: trace, translate each operator naively, and let the shared optimizer tidy the result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx

from onnx2tf_converter._interface import InputShapes
from onnx2tf_converter._optimize import optimize


def from_tensorflow(
    source: Any,
    *,
    input_signature: Any = None,
    signature: str | None = None,
    outputs: Sequence[str] | None = None,
    input_shapes: InputShapes | None = None,
) -> onnx.ModelProto:
    """Convert a TensorFlow model to ONNX, or raise `ConversionError`. Variables become initializers.

    Args:
        source: A `tf.function`, a concrete function, a Keras 3 model, a loaded SavedModel, or the path of a SavedModel,
            a Keras file (`.keras`, `.h5`, `.hdf5`) or a frozen graph (`.pb`, `.pbtxt`).
        input_signature: The arguments to trace with: a `tf.TensorSpec` for each tensor, and any other value as it is.
            For a source that is traced already, one spec for each input, which may fix its unknown sizes. In a
            frozen graph, a spec's name may be that of any tensor, which then becomes an input.
        signature: Which of a SavedModel's signatures to convert. By default `serving_default`, or the only one.
        outputs: The tensors of a frozen or TensorFlow 1 graph to return. By default those that nothing reads.
        input_shapes: Shapes by input name, for sizes or ranks that the model leaves unknown. None or -1 stays dynamic.
    """
    # These import TensorFlow, which takes seconds and may not be installed.
    from onnx2tf_converter._from_tensorflow.model import translate
    from onnx2tf_converter._from_tensorflow.sources import trace

    return optimize(translate(trace(source, input_signature, signature, outputs, input_shapes)))
