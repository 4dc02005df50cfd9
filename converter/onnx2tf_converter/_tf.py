"""TensorFlow, imported without its log lines. Only modules off the TFLite path may import this one."""

from __future__ import annotations

import contextlib
import importlib
import logging
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from typing import Any

from onnx2tf_converter._errors import MissingTensorFlowError

SIGNATURE = "serving_default"
_LOG_LEVEL = "TF_CPP_MIN_LOG_LEVEL"


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Hold back TensorFlow's Python warnings, which are about its own internals, such as how it respells a name."""
    loggers = [logging.getLogger(name) for name in ("tensorflow", "absl")]

    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    for logger in loggers:
        logger.addFilter(is_error)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(is_error)


@contextlib.contextmanager
def native_log_off() -> Iterator[None]:
    """The native library reads its log level once, as it loads, and writes a few lines whatever that is."""
    if _LOG_LEVEL in os.environ:  # Whoever set the level wants to see that much.
        yield
        return
    sys.stderr.flush()
    stderr = os.dup(2)
    os.environ[_LOG_LEVEL] = "3"
    try:
        with tempfile.TemporaryFile() as sink:
            os.dup2(sink.fileno(), 2)
            yield
    finally:
        del os.environ[_LOG_LEVEL]
        os.dup2(stderr, 2)
        os.close(stderr)


def _import_tensorflow() -> Any:
    with native_log_off():
        try:
            return importlib.import_module("tensorflow")
        except ImportError as error:
            raise MissingTensorFlowError(f"this needs TensorFlow, which cannot be imported ({error})") from error


tf = _import_tensorflow()
saved_model_message = importlib.import_module("tensorflow.core.protobuf.saved_model_pb2").SavedModel


def operator_counts(graph_def: Any) -> Counter[str]:
    """Of a graph and its functions, without the nodes that only hold or pass on a tensor."""
    nodes = [*graph_def.node, *(node for function in graph_def.library.function for node in function.node_def)]
    return Counter(
        node.op for node in nodes if node.op not in ("Const", "EnsureShape", "Identity", "NoOp", "Placeholder")
    )
