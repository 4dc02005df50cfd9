"""Activations whose range cuts their values off, or holds them in a few steps. Runs in the worker."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pytest_onnx2tf._check.nodes.cuts import Cut
from pytest_onnx2tf._check.nodes.grids import Grid
from pytest_onnx2tf._check.nodes.subject import Subject, SubjectSpec
from pytest_onnx2tf._check.nodes.values import Values
from pytest_onnx2tf._source.model import Array, Sample

# As a share of the values' energy. It is the 15 dB of int8's default, where a range that fits leaves 30 dB or more.
_LEAST_LOSS = 10**-1.5
_MOST_TRIED = 4


@dataclass(frozen=True)
class Misfit:
    description: str
    result: Array
    """The output of the model if this one value is held to its range, and all else is exact."""


def find_misfits(request: SubjectSpec, sample: Sample, cuts: Sequence[Cut], output: str) -> list[Misfit]:
    """Those that lose the most come first."""
    subject = request.open(sample)
    grids = {cut.value: grid for cut in cuts if (grid := subject.file.grid(cut.tensor))}
    with np.errstate(all="ignore"):
        worst = heapq.nlargest(_MOST_TRIED, _losses(subject, grids))
        return [_misfit(subject, name, grids[name], output) for _, name in worst]


def _losses(subject: Subject, grids: dict[str, Grid]) -> Iterator[tuple[float, str]]:
    for name, array in Values(subject.model, subject.sample).stream(set(grids)):
        if array.dtype.kind == "f":
            loss = float(np.square(grids[name].snapped(array) - array).sum() / np.square(array).sum())
            if loss > _LEAST_LOSS:
                yield loss, name


def _misfit(subject: Subject, name: str, grid: Grid, output: str) -> Misfit:
    array = Values(subject.model, subject.sample).fetch([name])[name]
    held = {name: np.asarray(grid.snapped(array), array.dtype)}
    description = (
        f"the file gives {name!r} a range of {grid.low:.3g} to {grid.high:.3g}, "
        f"and its values run from {array.min():.3g} to {array.max():.3g}"
    )
    return Misfit(description, Values(subject.model, subject.sample | held).fetch([output])[output])
