"""What ONNX allows of an operator at an opset, read from its own schemas."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import onnx

_DTYPE_NAMES = {"float": "float32", "double": "float64"}

CONTRIB_DOMAIN = "com.microsoft"
CONTRIB_OPERATORS = frozenset(
    {
        *("FusedConv", "FusedGemm", "FusedMatMul", "BiasGelu", "FastGelu", "QuickGelu"),
        *("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", "MultiHeadAttention", "GroupQueryAttention"),
        *("MatMulBnb4", "MatMulNBits", "QGemm", "QLinearAdd", "QLinearMul"),
    }
)
"""ONNX Runtime's own. ONNX has no schema for them, so their generators are trusted with types and attributes."""


@dataclass(frozen=True)
class OperatorSchema:
    attributes: frozenset[str]
    inputs: tuple[str, ...]
    input_dtypes: tuple[frozenset[str], ...]
    variadic: bool
    domain: str = ""

    def accepts(self, position: int, dtype: str) -> bool:
        if self.domain:
            return True
        if position >= len(self.inputs):
            return self.variadic and dtype in self.input_dtypes[-1]
        return dtype in self.input_dtypes[position]


@functools.cache
def signature(op_type: str, opset: int) -> OperatorSchema | None:
    """None if the operator is not yet, or no longer, in this opset."""
    if op_type in CONTRIB_OPERATORS:
        return OperatorSchema(frozenset(), (), (), variadic=True, domain=CONTRIB_DOMAIN)
    try:
        schema = onnx.defs.get_schema(op_type, opset)
    except onnx.defs.SchemaError:
        return None
    if schema.deprecated:
        return None
    allowed = {constraint.type_param_str: constraint.allowed_type_strs for constraint in schema.type_constraints}
    types = [allowed.get(formal.type_str, [formal.type_str]) for formal in schema.inputs]
    return OperatorSchema(
        frozenset(schema.attributes),
        tuple(formal.name for formal in schema.inputs),
        tuple(frozenset(map(_dtype_name, names)) for names in types),
        any(formal.option == onnx.defs.OpSchema.FormalParameterOption.Variadic for formal in schema.inputs),
    )


def _dtype_name(onnx_type: str) -> str:
    element = onnx_type.removeprefix("tensor(").removesuffix(")")
    return _DTYPE_NAMES.get(element, element)
