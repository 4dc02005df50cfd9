"""Which function translates which TensorFlow operator.

A translation takes the builder, then the operator's inputs (a list where TensorFlow has one), then the attributes that
it understands as keywords. It may ask for `results`, TensorFlow's specs of the outputs; for `call`, which translates
a function's graph; and for `expand`, which traces a Python function on values and translates that. An attribute that
it does not list must have its default value, or the operator is refused.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from onnx2tf_converter._from_tensorflow import (
    complex_numbers,
    control_flow,
    convolutions,
    detection,
    elementwise,
    indexing,
    lists,
    quantization,
    reductions,
    shapes,
    spatial,
)
from onnx2tf_converter._from_tensorflow.expansions import arithmetic, audio, grouping, images, matrices, resizing


def _operators(*families: ModuleType) -> dict[str, Callable[..., Any]]:
    """The functions that are named like operators, and the table `OTHERS`."""
    found: dict[str, Callable[..., Any]] = {}
    for family in families:
        found |= {name: x for name, x in vars(family).items() if name[0].isupper() and inspect.isfunction(x)}
        found |= getattr(family, "OTHERS", {})
    return found


EXPANSIONS = _operators(arithmetic, audio, grouping, images, matrices, resizing)
TRANSLATIONS = EXPANSIONS | _operators(
    complex_numbers,
    control_flow,
    convolutions,
    detection,
    elementwise,
    indexing,
    lists,
    quantization,
    reductions,
    shapes,
    spatial,
)
# Folding these would turn quantized weights into floats.
NEVER_FOLDED = frozenset(_operators(quantization))

# Attributes that choose how a result is computed, or repeat what the results' specs say.
HARMLESS_ATTRIBUTES = frozenset(
    {"config", "config_proto", "executor_type", "message", "output_shapes", "parallel_iterations"}
    | {"grad_a", "grad_b", "grad_x", "grad_y", "sparse_gradient", "use_cudnn_on_gpu", "validate_indices"}
    # The operator == sets this one. It matters only for shapes that do not broadcast, which ONNX refuses.
    | {"incompatible_shape_error"}
)
