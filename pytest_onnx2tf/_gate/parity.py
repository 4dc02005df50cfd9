"""The two public functions."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pytest_onnx2tf._gate.budgets import violations
from pytest_onnx2tf._options.options import Options
from pytest_onnx2tf._record.record import Record
from pytest_onnx2tf._worker.client import Worker

if TYPE_CHECKING:
    from pytest_onnx2tf._source.model import ModelLike


def check_parity(
    model: ModelLike,
    *,
    tflite: str | os.PathLike[str] | bytes | None = None,
    inputs: Any = None,
    io_layout: str | Mapping[str, Any] | None = None,
    converter: Any = None,
    **options: Any,
) -> Record:
    """Check that a converted model computes what ``model`` computes, and return the record.

    Args:
        model: The ONNX model: a path, its bytes or a ``ModelProto``. Or a TensorFlow model (``docs/tensorflow.md``).
        tflite: An existing file to check, as a path or as bytes. Without it, the model is converted.
        inputs: Arrays by name, a list of such samples, an ``.npy``, ``.npz`` or ``.pb`` file, a folder of those, or
            a function. Without it, seeded inputs are generated.
        io_layout: ``"onnx"``, ``"channels_last"``, ``"either"``, or a mapping by tensor name.
        converter: The bundled one unless given: a name, a callable, or a command with ``{input}`` and ``{output}``.
        **options: Tolerances (``atol``, ``rtol``, ``min_cosine``, ...), budgets (``max_transposes``, ...), ``runtime``,
            ``seed``, ``timeout`` and the rest of those in ``docs/checks.md``.

    A wrong result, a crash and a hang are outcomes in the record. Only a bad argument raises: ``UsageError``, or
    ``onnx2tf_converter.ModelFileError`` for a model that cannot be read.
    """
    __tracebackhide__ = True
    keywords = {"tflite": tflite, "inputs": inputs, "io_layout": io_layout, "converter": converter, **options}
    settings = Options.from_keywords(keywords)
    with Worker(settings.timeout) as worker:
        # Only now, so that this process and a new worker load NumPy and ONNX side by side.
        from pytest_onnx2tf._check.stages import run

        record = run(worker, model, settings)
    return record.with_violations(violations(settings, record))


def assert_parity(model: ModelLike, **options: Any) -> Record:
    """Like ``check_parity``, but raise ``AssertionError`` with the explanation unless the check passes."""
    __tracebackhide__ = True
    record = check_parity(model, **options)
    if not record.passed:
        raise AssertionError(str(record))
    return record
