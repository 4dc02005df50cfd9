"""LiteRT's interpreter, and TensorFlow's."""

from __future__ import annotations

import functools
from typing import Any

from pytest_onnx2tf._candidate.runtimes.base import RuntimeUnavailable
from pytest_onnx2tf._candidate.runtimes.portable import InterpreterRunner


class Interpreted(InterpreterRunner):
    """A file in LiteRT's ``Interpreter``."""

    def __init__(self, data: bytes, *, xnnpack: bool = True, keep_intermediates: bool = False) -> None:
        Interpreter, OpResolverType = self._classes()
        resolver = OpResolverType.AUTO if xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        create = functools.partial(
            Interpreter,
            model_content=data,
            num_threads=1,
            experimental_op_resolver_type=resolver,
            experimental_preserve_all_tensors=keep_intermediates,
        )
        super().__init__(create)

    @staticmethod
    def _classes() -> tuple[Any, Any]:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        return Interpreter, OpResolverType


class InterpretedByTensorFlow(Interpreted):
    """A file in ``tf.lite.Interpreter``, which is the runtime of the installed TensorFlow."""

    @staticmethod
    def _classes() -> tuple[Any, Any]:
        try:
            from onnx2tf_converter._for_plugin import tf
        except ImportError:
            raise RuntimeUnavailable("it needs TensorFlow: pip install 'pytest-onnx2tf[tensorflow]'") from None
        return tf.lite.Interpreter, tf.lite.experimental.OpResolverType
