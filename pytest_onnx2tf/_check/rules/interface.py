"""Say what a pass leaves out: other signatures, state, sizes that the file cannot take, and large integers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import onnx

from pytest_onnx2tf._candidate.interface import Link
from pytest_onnx2tf._candidate.narrowing import largest_integer
from pytest_onnx2tf._check.observations import Observations
from pytest_onnx2tf._check.verdict import Verdict
from pytest_onnx2tf._source.graph import Graph, attribute


def name_the_unchecked_signatures(observed: Observations, verdict: Verdict) -> Verdict:
    candidate = observed.candidate
    others = ", ".join(repr(each.name) for each in candidate.signatures if each.name != candidate.signature)
    if len(candidate.signatures) < 2:
        return verdict
    said = f"Only the signature {candidate.signature!r} is checked, and not {others}."
    if observed.options.signature is not None:
        return verdict.with_note(said)
    return verdict.with_warning(f"{said} Choose another with signature=.")


def say_that_the_file_has_state(observed: Observations, verdict: Verdict) -> Verdict:
    if not observed.candidate.stateful:
        return verdict
    if observed.options.feedback:
        return verdict.with_note("The file has state: its variables carry on from each step to the next.")
    return verdict.with_warning(
        "The file has state. Its variables are reset for each sample, so only its first step is checked."
    )


def warn_of_fixed_sizes(observed: Observations, verdict: Verdict) -> Verdict:
    """Sizes that ``input_shapes`` asked for are no news."""
    asked = observed.options.input_shapes or {}
    for link in observed.inputs:
        if link.spec.name not in asked and (fixed := ", ".join(_fixed_sizes(link))):
            verdict = verdict.with_warning(
                f"The input {link.spec.name!r} is {link.spec.shape_text} in the model, but the file fixes {fixed}. "
                "If that is meant, say so with input_shapes."
            )
    return verdict


def _fixed_sizes(link: Link) -> Iterator[str]:
    dims = link.spec.dims or ()
    for axis, size in sorted(zip(link.perm, link.port.shape)):
        if axis < len(dims) and not isinstance(dims[axis], int) and size >= 0:
            yield f"axis {axis} at {size}"


def warn_of_narrower_types(observed: Observations, verdict: Verdict) -> Verdict:
    ports = [("input", link) for link in observed.inputs] + [("output", link) for link in observed.output_links]
    for side, link in ports:
        ours, theirs = link.spec.dtype, link.port.dtype
        if ours is None or theirs == ours.name or link.quantized:
            continue
        said = f"The {side} {link.spec.name!r} is {theirs}, not {ours}"
        if ours.kind in "iu" and largest_integer(theirs) < largest_integer(ours.name):
            verdict = verdict.with_warning(f"{said}, so it cannot hold values beyond {largest_integer(theirs):,}.")
        else:
            verdict = verdict.with_note(f"{said}.")
    return replace(verdict, warnings=(*verdict.warnings, *_narrowed_inside(observed)))


def _narrowed_inside(observed: Observations) -> Iterator[str]:
    names = {link.position: link.spec.name for link in observed.inputs}
    for narrowing in observed.candidate.narrowings:
        name = names[narrowing.position]
        if narrowing.dtype not in _casts_after(observed.model.graph, name):
            yield (
                f"The file computes with the input {name!r} in {narrowing.dtype}, from its tensor "
                f"{narrowing.tensor!r} on. Values beyond {largest_integer(narrowing.dtype):,} would be wrong."
            )


def _casts_after(graph: Graph, value: str) -> set[str]:
    """The types to which the model itself casts what it computes from a value."""
    reached = graph.downstream([value], through_shapes=False)
    casts = (node for node in graph.nodes if node.op_type == "Cast" and node.input[0] in reached)
    kinds = {attribute(node, "to") for node in casts} & set(onnx.helper.get_all_tensor_dtypes())
    return {onnx.helper.tensor_dtype_to_np_dtype(kind).name for kind in kinds}
