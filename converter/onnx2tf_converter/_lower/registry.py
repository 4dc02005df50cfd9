"""Which function lowers which operator.

A lowering is a function named after its operator, in one of the family modules. Inputs are positional, with None for
an omitted one, and attributes are keywords with the specification's defaults. Where an opset turned an attribute into
an input of the same name, one parameter takes both. It returns a tensor, or a list with one for each output.

It may also ask for `opset`, the version in force, and `outputs`, which tells for each output whether the node has it.
An attribute that it does not list is refused, never ignored. An operator with no lowering uses its ONNX function body.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import onnx

from onnx2tf_converter._lower.ops import (
    activations,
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

FAMILIES = (
    activations,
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

LOWERINGS: dict[str, Callable[..., Any]] = {
    name: function
    for family in FAMILIES
    for name, function in vars(family).items()
    if name[0].isupper() and inspect.isfunction(function)
}


@dataclass(frozen=True)
class OperatorDefinition:
    """An operator at one opset."""

    schema: onnx.defs.OpSchema
    lowering: Callable[..., Any] | None
    parameters: frozenset[str]
    attribute_types: dict[str, int]
    required_attributes: frozenset[str]
    required_inputs: tuple[int, ...]
    max_inputs: int
    keeps_type: bool
    """Whether its outputs have the element type of its first input."""


def _parameters(lowering: Callable[..., Any], schema: onnx.defs.OpSchema) -> list[str]:
    """A lowering with `**keywords` hands its attributes on to a function that lists them."""
    parameters = inspect.signature(lowering).parameters
    hands_on = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return [*parameters, *(schema.attributes if hands_on else ())]


@functools.cache
def find(op_type: str, opset: int) -> OperatorDefinition | None:
    """None for an operator that the opset lacks, or that has neither a lowering nor a function body."""
    try:
        schema = onnx.defs.get_schema(op_type, opset)
    except (onnx.defs.SchemaError, TypeError):
        return None
    lowering = LOWERINGS.get(op_type)
    has_body = schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]
    if schema.since_version > NEWEST_OPSET or not (lowering or has_body):
        return None
    optional = onnx.defs.OpSchema.FormalParameterOption.Optional
    return OperatorDefinition(
        schema,
        lowering,
        frozenset(_parameters(lowering, schema) if lowering else ()),
        {name: int(formal.type) for name, formal in schema.attributes.items()},  # type: ignore[call-overload]
        frozenset(name for name, attribute in schema.attributes.items() if attribute.required),
        tuple(i for i, formal in enumerate(schema.inputs[: schema.min_input]) if formal.option != optional),
        schema.max_input,
        len({formal.type_str for formal in (*schema.inputs[:1], *schema.outputs)}) == 1,
    )
