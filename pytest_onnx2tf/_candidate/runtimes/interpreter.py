"""LiteRT's interpreter, and TensorFlow's."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

import pytest_onnx2tf._candidate.tflite_file as tflite_file
from pytest_onnx2tf._candidate.runtimes.base import RuntimeUnavailable
from pytest_onnx2tf._source.model import Array


class Interpreted:
    """A file in LiteRT's ``Interpreter``."""

    def __init__(self, data: bytes, *, xnnpack: bool = True, keep_intermediates: bool = False) -> None:
        Interpreter, OpResolverType = self._classes()
        resolver = OpResolverType.AUTO if xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        self._create = functools.partial(
            Interpreter,
            model_content=data,
            num_threads=1,
            experimental_op_resolver_type=resolver,
            experimental_preserve_all_tensors=keep_intermediates,
        )
        self._inputs, self._outputs = tflite_file.io_indices(tflite_file.root(data))
        self._shapes: list[tuple[int, ...]] | None = None
        self.interpreter: Any = None

    @staticmethod
    def _classes() -> tuple[Any, Any]:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        return Interpreter, OpResolverType

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        shapes = [array.shape for array in arrays]
        if shapes != self._shapes:
            self.interpreter = self._create()
            for detail, shape in zip(self.interpreter.get_input_details(), shapes):
                if tuple(detail["shape"]) != shape:
                    self.interpreter.resize_tensor_input(detail["index"], shape)
            self.interpreter.allocate_tensors()
            self._shapes = shapes
        for index, array in zip(self._inputs, arrays):
            if array.size:
                self.interpreter.set_tensor(index, array)
        self.interpreter.invoke()
        return [self.tensor(index) for index in self._outputs]

    def tensor(self, index: int) -> Array:
        """A copy of one tensor after a run."""
        try:
            return np.asarray(self.interpreter.get_tensor(index))
        except ValueError:
            # An empty tensor may have no memory, which LiteRT takes for an error.
            detail = next((d for d in self.interpreter.get_output_details() if d["index"] == index), None)
            if detail is None or all(detail["shape"]):
                raise
            return np.empty(detail["shape"], detail["dtype"])


class InterpretedByTensorFlow(Interpreted):
    """A file in ``tf.lite.Interpreter``, which is the runtime of the installed TensorFlow."""

    @staticmethod
    def _classes() -> tuple[Any, Any]:
        try:
            from onnx2tf_converter._for_plugin import tf
        except ImportError:
            raise RuntimeUnavailable("it needs TensorFlow: pip install 'pytest-onnx2tf[tensorflow]'") from None
        return tf.lite.Interpreter, tf.lite.experimental.OpResolverType
