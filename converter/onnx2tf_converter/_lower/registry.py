"""Which function lowers which operator.

A lowering is a function named after its operator, in one of the family modules. Inputs are positional, with None for
an omitted one, and attributes are keywords with the specification's defaults. Where an opset turned an attribute into
an input of the same name, one parameter takes both. It returns a tensor, or a list with one for each output.

It may also ask for `opset`, the version in force, and `outputs`, which tells for each output whether the node has it.
An attribute that it does not list is refused, never ignored. An operator with no lowering uses its ONNX function body.

ONNX has no schema for ONNX Runtime's own operators (`contrib/`) or for those that it dropped (`ops/legacy.py`). There
the signature is the schema: parameters without defaults are required, and annotations give the attributes' types.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import onnx
from onnx import AttributeProto

from onnx2tf_converter._core import Tensor
from onnx2tf_converter._errors import ConversionError, InvalidModelError
from onnx2tf_converter._lower import contrib
from onnx2tf_converter._lower.ops import (
    activations,
    attention,
    bitwise,
    blocks,
    conditionals,
    constants,
    convolution,
    einsum,
    elementwise,
    indexing,
    integer_products,
    legacy,
    linear,
    loops,
    normalization,
    pooling,
    products,
    quantization,
    random,
    recurrent,
    reductions,
    regions,
    resize,
    sampling,
    searching,
    sequences,
    shapes,
    signal,
    slicing,
    suppression,
    transcendental,
)

FAMILIES = (
    activations,
    attention,
    bitwise,
    blocks,
    conditionals,
    constants,
    convolution,
    einsum,
    elementwise,
    indexing,
    integer_products,
    linear,
    loops,
    normalization,
    pooling,
    products,
    quantization,
    random,
    recurrent,
    reductions,
    regions,
    resize,
    sampling,
    searching,
    sequences,
    shapes,
    signal,
    slicing,
    suppression,
    transcendental,
)

# A later opset may change what an operator means, so the lowerings vouch for none past this.
NEWEST_OPSET = 29

DEFAULT_DOMAINS = ("", "ai.onnx")
CONTRIB_DOMAIN = "com.microsoft"

_ATTRIBUTE_TYPES = {
    "float": AttributeProto.FLOAT,
    "int": AttributeProto.INT,
    "str": AttributeProto.STRING,
    "Sequence[float]": AttributeProto.FLOATS,
    "Sequence[int]": AttributeProto.INTS,
}


def _lowerings(families: Iterable[ModuleType]) -> dict[str, Callable[..., Any]]:
    return {
        name: function
        for family in families
        for name, function in vars(family).items()
        if name[0].isupper() and inspect.isfunction(function)
    }


LOWERINGS = _lowerings(FAMILIES)
LEGACY_LOWERINGS = _lowerings([legacy])
CONTRIB_LOWERINGS = _lowerings(contrib.FAMILIES)


@dataclass(frozen=True)
class OperatorDefinition:
    """An operator at one opset."""

    schema: onnx.defs.OpSchema | None
    lowering: Callable[..., Any] | None
    parameters: frozenset[str]
    attribute_types: Mapping[str, int]
    required_attributes: frozenset[str]
    required_inputs: Mapping[int, str]
    """Their names, by position."""
    max_inputs: int
    keeps_type: bool = False
    """Whether its outputs have the element type of its first input."""

    def check(self, inputs: Sequence[Any], attributes: Mapping[str, AttributeProto]) -> None:
        """Without a schema, an input or attribute that is unknown here may be valid in a newer ONNX Runtime."""
        unknown = ConversionError if self.schema is None else InvalidModelError
        if len(inputs) > self.max_inputs:
            raise unknown(f"it has {len(inputs)} inputs, and takes at most {self.max_inputs}")
        for index, name in self.required_inputs.items():
            if index >= len(inputs) or inputs[index] is None:
                raise InvalidModelError(f"its input {name!r} is missing")
        if self.schema is None and not all(x is None or isinstance(x, Tensor) for x in inputs):
            raise InvalidModelError("its inputs must be tensors")
        if missing := self.required_attributes - attributes.keys():
            raise InvalidModelError(f"its attribute {min(missing)!r} is missing")
        for name, attribute in attributes.items():
            if name not in self.attribute_types and self.schema is None:
                raise ConversionError(f"its attribute {name!r} is not supported")
            if name not in self.attribute_types:
                raise InvalidModelError(f"the operator has no attribute {name!r} in this opset")
            if attribute.type != self.attribute_types[name]:
                raise InvalidModelError(f"its attribute {name!r} has the wrong type")


@functools.cache
def find(op_type: str, opset: int, domain: str = "") -> OperatorDefinition | None:
    """None for an operator that has neither a lowering nor a function body.

    For one that came after `opset`, this is its first version: ONNX Runtime's optimizer writes LayerNormalization into
    models of any opset.
    """
    if domain == CONTRIB_DOMAIN and op_type in CONTRIB_LOWERINGS:
        return _from_signature(CONTRIB_LOWERINGS[op_type], contrib.EXTENDS.get(op_type))
    # A damaged file's names may be bytes.
    if domain not in DEFAULT_DOMAINS or not isinstance(op_type, str):
        return None
    if op_type in LEGACY_LOWERINGS and not onnx.defs.has(op_type, opset):
        return _from_signature(LEGACY_LOWERINGS[op_type])
    versions = range(opset, max(opset, NEWEST_OPSET) + 1)
    version = next((version for version in versions if onnx.defs.has(op_type, version)), None)
    return None if version is None else _from_schema(onnx.defs.get_schema(op_type, version))


def _attribute_types(schema: onnx.defs.OpSchema) -> dict[str, int]:
    return {name: int(formal.type) for name, formal in schema.attributes.items()}  # type: ignore[call-overload]


def _required_attributes(schema: onnx.defs.OpSchema) -> set[str]:
    return {name for name, formal in schema.attributes.items() if formal.required}


def _from_schema(schema: onnx.defs.OpSchema) -> OperatorDefinition | None:
    lowering = LOWERINGS.get(schema.name)
    has_body = schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]
    if schema.since_version > NEWEST_OPSET or not (lowering or has_body):
        return None
    parameters = inspect.signature(lowering).parameters if lowering else {}
    # A lowering with `**keywords` hands its attributes on to a function that lists them.
    hands_on = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    optional = onnx.defs.OpSchema.FormalParameterOption.Optional
    inputs = enumerate(schema.inputs[: schema.min_input])
    return OperatorDefinition(
        schema,
        lowering,
        frozenset([*parameters, *(schema.attributes if hands_on else ())]),
        _attribute_types(schema),
        frozenset(_required_attributes(schema)),
        {index: formal.name for index, formal in inputs if formal.option != optional},
        schema.max_input,
        len({formal.type_str for formal in (*schema.inputs[:1], *schema.outputs)}) == 1,
    )


def _from_signature(lowering: Callable[..., Any], extended: str | None = None) -> OperatorDefinition:
    """`extended` is the standard operator whose attributes the lowering takes as `**keywords`."""
    parameters = inspect.signature(lowering).parameters.values()
    inputs = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    variadic = any(p.kind is p.VAR_POSITIONAL for p in parameters)
    attributes = [p for p in parameters if p.kind is p.KEYWORD_ONLY and p.name != "outputs"]
    types: dict[str, int] = {p.name: _ATTRIBUTE_TYPES[p.annotation.removesuffix(" | None")] for p in attributes}
    required = {p.name for p in attributes if p.default is p.empty}
    if extended is not None:
        schema = onnx.defs.get_schema(extended, contrib.EXTENDED_OPSET)
        types |= _attribute_types(schema)
        required |= _required_attributes(schema)
    return OperatorDefinition(
        None,
        lowering,
        frozenset([*(p.name for p in parameters), *types]),
        types,
        frozenset(required),
        {index: p.name for index, p in enumerate(inputs) if p.annotation == "Tensor"},
        sys.maxsize if variadic else len(inputs),
    )
