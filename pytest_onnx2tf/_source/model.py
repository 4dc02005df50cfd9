"""The ONNX model under test, and its interface."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import NDArray

from onnx2tf_converter._for_plugin import load_model
from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._source.converter_errors import as_usage_errors
from pytest_onnx2tf._source.graph import Graph
from pytest_onnx2tf._text import shape_text

if TYPE_CHECKING:
    from pytest_onnx2tf._source.references import Reference

Array: TypeAlias = NDArray[Any]
Sample: TypeAlias = dict[str, Array]
"""Arrays by ONNX name, in the model's layout."""
StoredModel: TypeAlias = Path | bytes
"""How a model travels to the worker."""
ModelLike: TypeAlias = str | os.PathLike[str] | bytes | onnx.ModelProto
Dimension: TypeAlias = int | str | None
"""A size, a symbol, or unknown."""


def is_float(dtype: np.dtype[Any]) -> bool:
    """Unlike ``dtype.kind``, this also knows bfloat16 and the 8-bit floats."""
    return dtype.kind == "f" or "float" in dtype.name


@dataclass(frozen=True)
class Declaration:
    """An input or output as the model declares it."""

    name: str
    dtype: np.dtype[Any] | None
    """None for what is no tensor: a sequence, a map or an optional."""
    dims: tuple[Dimension, ...] | None
    """None when even the rank is unknown."""

    @classmethod
    def of(cls, info: onnx.ValueInfoProto) -> Declaration:
        tensor = info.type.tensor_type
        known = tensor.elem_type in onnx.helper.get_all_tensor_dtypes()
        dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)) if known else None
        return cls(info.name, dtype, tuple(map(_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None)

    def accepts(self, shape: Sequence[int]) -> bool:
        if self.dims is None:
            return True
        sizes_agree = all(size == dim for size, dim in zip(shape, self.dims) if isinstance(dim, int))
        return len(shape) == len(self.dims) and sizes_agree

    @property
    def shape_text(self) -> str:
        return shape_text(None if self.dims is None else ["?" if dim is None else dim for dim in self.dims])


def _dimension(dim: onnx.TensorShapeProto.Dimension) -> Dimension:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    # Exporters write "?" and "-1" for sizes that have nothing to do with one another.
    return None if dim.dim_param in ("", "?", "-1", "None") else dim.dim_param


class Model:
    """A model that has been read, without its external data."""

    reference: Reference | None = None
    """Set for a model that is not ONNX. Only this can run its ``source``, and nothing can look inside it."""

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
        weights = {tensor.name for tensor in graph.initializer}
        self.inputs = {info.name: Declaration.of(info) for info in graph.input if info.name not in weights}
        self.outputs = {info.name: Declaration.of(info) for info in graph.output}

    @functools.cached_property
    def graph(self) -> Graph:
        return Graph(self.proto)
