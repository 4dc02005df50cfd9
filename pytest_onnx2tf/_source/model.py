"""The ONNX model under test, and its interface."""

from __future__ import annotations

import functools
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import onnx
from numpy.typing import NDArray

from onnx2tf_converter._for_plugin import Declaration as Declaration
from onnx2tf_converter._for_plugin import Dimension as Dimension
from onnx2tf_converter._for_plugin import declared_inputs, load_model
from onnx2tf_converter._for_plugin import is_float as is_float
from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._source.converter_errors import as_usage_errors
from pytest_onnx2tf._source.graph import Graph

if TYPE_CHECKING:
    from pytest_onnx2tf._source.references import Reference

Array: TypeAlias = NDArray[Any]
Sample: TypeAlias = dict[str, Array]
"""Arrays by ONNX name, in the model's layout."""
StoredModel: TypeAlias = Path | bytes
"""How a model travels to the worker."""
ModelLike: TypeAlias = str | os.PathLike[str] | bytes | onnx.ModelProto


class Model:
    """A model that has been read, without its external data."""

    reference: Reference | None = None
    """Set for a model that is not ONNX. Only this can run its ``source``, and nothing can look inside it."""
    signature: str | None = None
    """Which of a SavedModel's signatures this is, if one was chosen."""

    @as_usage_errors()
    def __init__(self, model: ModelLike) -> None:
        self.source: StoredModel
        if isinstance(model, str | os.PathLike):
            self.source, self.label = Path(model).absolute(), os.fspath(model)
            self.proto = load_model(Path(model), weights=False)
        elif isinstance(model, onnx.ModelProto | bytes | bytearray):
            self.source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else bytes(model)
            self.proto = load_model(self.source, weights=False)
            self.label = f"the model {self.proto.graph.name!r}"
        else:
            raise UsageError(f"The model must be a path, bytes or an onnx.ModelProto, not {type(model).__name__}.")
        graph = self.proto.graph
        self.inputs = declared_inputs(graph)
        self.outputs = {info.name: Declaration.of(info) for info in graph.output}

    @functools.cached_property
    def graph(self) -> Graph:
        return Graph(self.proto)
