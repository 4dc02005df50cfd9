"""Read the real inputs from which int8 quantization learns its ranges."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._inputs.reading import read_samples
from pytest_onnx2tf._source.model import Declaration, Model, ModelLike, Sample


def read_calibration(
    model: ModelLike, given: Any, shapes: Mapping[str, Sequence[int | None]] | None = None
) -> list[Sample]:
    """Return samples in the model's layout, from anything that ``inputs`` may be.

    Calibration data usually comes as one stack of many images, so a file whose batch is fixed, by the model or by
    ``shapes``, takes a batch at a time.
    """
    specs = Model(model).inputs
    dims = {name: (shapes or {}).get(name, spec.dims) for name, spec in specs.items()}
    batches = {name: sizes[0] for name, sizes in dims.items() if sizes and isinstance(sizes[0], int)}
    stacks = read_samples(given, {name: any_batch(spec) if name in batches else spec for name, spec in specs.items()})
    return [sample for stack in stacks for sample in _unstacked(stack, batches)]


def any_batch(spec: Declaration) -> Declaration:
    """Return ``spec`` with its first size left open."""
    return replace(spec, dims=spec.dims and (None, *spec.dims[1:]))


def _unstacked(stack: Sample, batches: Mapping[str, int]) -> list[Sample]:
    counts = {len(stack[name]) / batch for name, batch in batches.items() if batch} or {1}
    if counts == {1}:
        return [stack]
    count = int(max(counts))
    if counts != {count} or not count or batches.keys() != stack.keys():
        found = ", ".join(f"{name!r} has {len(stack[name])} rows for a batch of {n}" for name, n in batches.items())
        raise UsageError(f"The calibration data does not divide into whole samples: {found}.")
    return [{name: stack[name][i * n : (i + 1) * n] for name, n in batches.items()} for i in range(count)]
