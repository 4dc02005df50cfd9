"""A TensorFlow model as the source of a check, with TensorFlow as its reference.

TensorFlow is imported inside the functions, which run in the worker unless they say otherwise.
"""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx

from onnx2tf_converter import ConversionError, ModelFileError, OptionError
from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._options.paths import is_tensorflow_path
from pytest_onnx2tf._source.model import Model, Sample, StoredModel
from pytest_onnx2tf._source.references import Evaluator, Reference, ReferenceFailed
from pytest_onnx2tf._worker.client import TaskFailed, Worker

if TYPE_CHECKING:
    from onnx2tf_converter._for_plugin import Traced


def _load_reference(source: StoredModel) -> Evaluator:
    from onnx2tf_converter._for_plugin import tf, trace

    traced = trace(source)

    def evaluate(sample: Sample) -> Sample:
        try:
            return traced.run(sample)
        except tf.errors.OpError as error:
            raise ReferenceFailed(_gist(error)) from None

    return evaluate


def _gist(error: Any) -> str:
    """The kernel's own words, which follow a Python stack."""
    lines = [line for line in error.message.splitlines() if line.strip() and "[[" not in line]
    return lines[-1].strip() if lines else type(error).__name__


TENSORFLOW = Reference("TensorFlow", _load_reference)


class TensorFlowModel(Model):
    """Its ``source`` is the path of a TensorFlow model, and only TensorFlow says what it computes.

    Its ``proto`` is a translation, read to choose inputs and to notice weak outputs, and never run.
    """

    def __init__(self, worker: Worker, path: Path, label: str, signature: str | None = None) -> None:
        with _as_reference(label):
            super().__init__(worker.call(_outline, path))
        self.source, self.label, self.reference, self.signature = path, label, TENSORFLOW, signature


@contextmanager
def _as_reference(label: str) -> Iterator[None]:
    try:
        yield
    except TaskFailed as failure:
        if isinstance(failure.error, ModelFileError | OptionError):
            raise failure.error from None
        raise UsageError(f"{label} cannot be the reference: {failure}") from None


@contextmanager
def open_model(worker: Worker, model: Any, signature: str | None = None) -> Iterator[Model]:
    """For the parent: an ONNX model, or a TensorFlow one.

    An object reaches the worker as a SavedModel. So does a ``signature`` that the model has, as that one's only
    signature, so that no converter need know of the others.
    """
    is_path = isinstance(model, str | os.PathLike) and is_tensorflow_path(Path(model))
    is_object = "tensorflow" in sys.modules and (callable(model) or hasattr(model, "signatures"))
    if not (is_path or is_object):
        yield Model(model)
        return
    with tempfile.TemporaryDirectory(prefix="pytest-onnx2tf-") as folder:
        if is_path:
            path, label = Path(model).absolute(), os.fspath(model)
            with _as_reference(label):
                is_chosen = signature is not None and worker.call(_save_signature, path, signature, folder)
        else:
            path, label = Path(folder), _label(model)
            is_chosen = signature is not None and _save_signature(model, signature, folder)
            if not is_chosen:
                from onnx2tf_converter._for_plugin import trace

                trace(model).save(folder)
        if is_chosen:
            yield TensorFlowModel(worker, Path(folder), label, signature)
        else:
            yield TensorFlowModel(worker, path, label)


def _label(model: Any) -> str:
    name = getattr(model, "__name__", None) or getattr(model, "name", None)
    return f"the model {name!r}" if isinstance(name, str) else "the model"


def _save_signature(source: Any, signature: str, folder: str) -> bool:
    """Whether the model has that signature. If not, the name may still be one of the candidate's."""
    from onnx2tf_converter._for_plugin import loaded, signature_names, trace

    model = loaded(source)
    if signature not in signature_names(model):
        return False
    trace(model, signature=signature).save(folder)
    return True


def _outline(path: Path) -> bytes:
    from onnx2tf_converter._for_plugin import trace, translate

    traced = trace(path)
    try:
        return translate(traced).SerializeToString()
    except ConversionError:  # Another converter may do better, and TensorFlow can run the model all the same.
        return _interface_only(traced).SerializeToString()


def _interface_only(traced: Traced) -> onnx.ModelProto:
    def infos(specs: Mapping[str, Any]) -> Iterator[onnx.ValueInfoProto]:
        for name, spec in specs.items():
            kind = onnx.helper.np_dtype_to_tensor_dtype(dtype_of(spec))
            yield onnx.helper.make_tensor_value_info(name, kind, None if spec.shape.rank is None else spec.shape)

    inputs, outputs = traced.inputs, traced.output_specs
    whole = onnx.helper.make_node("Model", list(inputs), list(outputs), domain="tensorflow")
    graph = onnx.helper.make_graph([whole], "tensorflow", list(infos(inputs)), list(infos(outputs)))
    return onnx.helper.make_model(graph)


def dtype_of(spec: Any) -> Any:
    return np.dtype(spec.dtype.as_numpy_dtype)
