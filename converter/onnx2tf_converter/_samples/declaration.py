"""What a model declares of an input or an output."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import onnx

Dimension: TypeAlias = int | str | None
"""A size, a symbol, or unknown."""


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

    def with_batch(self, batch: Dimension) -> Declaration:
        """The same with another first size."""
        return replace(self, dims=self.dims and (batch, *self.dims[1:]))

    @property
    def shape_text(self) -> str:
        if self.dims is None:
            return "unknown"
        return f"[{','.join('?' if dim is None else str(dim) for dim in self.dims)}]"


def declared_inputs(graph: onnx.GraphProto) -> dict[str, Declaration]:
    """By name, without the weights that old models list as inputs."""
    weights = {tensor.name for tensor in graph.initializer}
    return {info.name: Declaration.of(info) for info in graph.input if info.name not in weights}


def with_fixed_batches(
    inputs: Mapping[str, Declaration], input_shapes: Mapping[str, Sequence[Dimension]] | None
) -> dict[str, Declaration]:
    """With the batch sizes that a conversion fixes, so that a stack of samples is split into those."""
    fixed = dict(inputs)
    for name, shape in (input_shapes or {}).items():
        if name in fixed and len(shape) and isinstance(shape[0], int) and shape[0] > 0:
            fixed[name] = fixed[name].with_batch(shape[0])
    return fixed


def is_float(dtype: np.dtype[Any]) -> bool:
    """Unlike ``dtype.kind``, this also knows bfloat16 and the 8-bit floats."""
    return dtype.kind == "f" or (dtype.kind == "V" and "float" in dtype.name)


def _dimension(dim: onnx.TensorShapeProto.Dimension) -> Dimension:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    # Exporters write "?" and "-1" for sizes that have nothing to do with one another.
    return None if dim.dim_param in ("", "?", "-1", "None") else dim.dim_param
