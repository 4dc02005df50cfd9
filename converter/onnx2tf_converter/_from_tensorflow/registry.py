"""Which function translates which TensorFlow operator.

A translation takes the builder, then the operator's inputs (a list where TensorFlow has one), then the attributes that
it understands as keywords. It may ask for `results`, TensorFlow's specs of the outputs, and for `call`, which
translates a function. An attribute that it does not list must have its default value, or the operator is refused.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from onnx2tf_converter._from_tensorflow import control_flow, elementwise, indexing, lists, reductions, shapes, spatial

TRANSLATIONS: dict[str, Callable[..., Any]] = {
    name: function
    for family in (control_flow, elementwise, indexing, lists, reductions, shapes, spatial)
    for name, function in (*vars(family).items(), *getattr(family, "OTHERS", {}).items())
    if name[0].isupper() and inspect.isfunction(function)
}

# Attributes that choose how a result is computed, or repeat what the results' specs say.
HARMLESS_ATTRIBUTES = frozenset(
    {"config", "config_proto", "executor_type", "message", "output_shapes", "parallel_iterations"}
    | {"grad_a", "grad_b", "grad_x", "grad_y", "use_cudnn_on_gpu", "validate_indices"}
)
