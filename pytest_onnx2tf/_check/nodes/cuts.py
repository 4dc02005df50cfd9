"""The values that the model and the file share, and how each passes from one side to the other."""

from __future__ import annotations

import functools
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pytest_onnx2tf._candidate.interface import Link, unpermuted
from pytest_onnx2tf._candidate.tflite_file import text
from pytest_onnx2tf._check.nodes.excerpt import Form
from pytest_onnx2tf._check.nodes.file_side import FileSide, Tensors
from pytest_onnx2tf._check.nodes.grids import shape_of
from pytest_onnx2tf._options.layout import channels_last, identity
from pytest_onnx2tf._record.record import Shape
from pytest_onnx2tf._source.model import Array, Sample

_MOST_PERMUTATIONS = 24


@dataclass(frozen=True)
class Cut:
    """The file's tensor holds ``value.transpose(perm)``, or is meant to."""

    value: str
    tensor: int
    perm: tuple[int, ...]
    guessed: bool = False
    """The file does not say so: the two only look alike."""

    def to_file(self, array: Array, file: FileSide) -> Array:
        """The model's value as the file takes it."""
        grid = file.grid(self.tensor)
        if grid is not None and array.dtype.kind in "iu":
            array = grid.real(array)
        if grid is not None and file.form is Form.REAL:
            array = np.rint(np.clip(array, grid.low, grid.high) / np.float32(grid.step)) + grid.zero_point
        rank = len(shape_of(file.graph.tensors[self.tensor]))
        if array.size == 1 and array.ndim != rank:
            array = array.reshape((1,) * rank)
        elif array.ndim == len(self.perm):
            array = array.transpose(self.perm)
        return np.asarray(array, file.dtype(self.tensor), order="C")

    def from_file(self, array: Array, like: Array, file: FileSide) -> Array:
        """The tensor in the model's layout, and in real numbers if it is quantized."""
        grid = file.grid(self.tensor)
        if grid is not None and file.form is Form.REAL:
            array = grid.real(array)
        if array.size == like.size == 1:  # Several converters cannot write a scalar.
            return array.reshape(like.shape)
        return unpermuted(array, self.perm)

    def comparable(self, array: Array, file: FileSide) -> Array:
        """The model's value in the terms of ``from_file``. A quantized model has integers where the file has a grid."""
        grid = file.grid(self.tensor)
        return grid.real(array) if grid is not None and array.dtype.kind in "iu" else array


@dataclass(frozen=True)
class EndCuts:
    """The cuts at the inputs and the outputs, as the check itself paired them."""

    inputs: tuple[Cut, ...]
    outputs: tuple[Cut, ...]

    @classmethod
    def of(cls, inputs: Iterable[Link], outputs: Iterable[Link], file: FileSide) -> EndCuts:
        return cls(_linked(inputs, file.graph.inputs), _linked(outputs, file.graph.outputs))

    def feed(self, sample: Sample, file: FileSide) -> Tensors:
        return {cut.tensor: cut.to_file(sample[cut.value], file) for cut in self.inputs}


def _linked(links: Iterable[Link], tensors: Sequence[int]) -> tuple[Cut, ...]:
    return tuple(Cut(link.spec.name, tensors[link.position], link.perm) for link in links)


def recorded_cuts(file: FileSide, values: Collection[str]) -> list[Cut] | None:
    """What the file says of these values. None if it is another converter's, or knows them by other names."""
    origins = file.graph.origins
    if origins is None:
        return None
    tensors = sorted(file.readable() & origins.tensors.keys(), key=file.flow.producer.__getitem__)
    first_copies: dict[str, Cut] = {}
    for tensor in tensors:
        value, perm = origins.tensors[tensor]
        if value in values:
            first_copies.setdefault(value, Cut(value, tensor, perm))
    return (
        list(first_copies.values()) if 2 * len(first_copies) >= len({origins.tensors[t][0] for t in tensors}) else None
    )


@functools.lru_cache(1024)
def fitting_permutations(source: Shape, target: Shape) -> tuple[Shape, ...]:
    """The orders of the axes that turn one shape into the other, the usual ones first."""
    if sorted(source) != sorted(target):
        return ()
    rank = len(source)
    others = itertools.permutations(range(rank)) if rank <= 6 else ()
    # Moving an axis of size 1 changes nothing.
    distinct: dict[Shape, Shape] = {}
    for perm in (identity(rank), channels_last(rank), *others):
        if tuple(source[axis] for axis in perm) == target:
            distinct.setdefault(tuple(axis for axis in perm if source[axis] > 1), perm)
    return tuple(distinct.values())[:_MOST_PERMUTATIONS]


def named_cuts(file: FileSide, values: Sample) -> Iterator[Cut]:
    """The tensors that are named after these values. A name may survive a fusion, so it proves little."""
    by_name = {_plain(value): value for value in values}
    for index in sorted(file.readable()):
        tensor = file.graph.tensors[index]
        value = by_name.get(_plain(text(tensor.name)))
        if value is not None:
            shape, sizes = values[value].shape, shape_of(tensor)
            # An open batch is stored as 1.
            perms = fitting_permutations(shape, sizes) or fitting_permutations((1, *shape[1:]), sizes)
            yield from (Cut(value, index, perm, guessed=True) for perm in perms[:1])


def _plain(name: str) -> str:
    return re.sub(r":\d+$|[\W_]", "", name) or name


def inner_cuts(cuts: Iterable[Cut], interface: EndCuts) -> list[Cut]:
    """The cuts that leave the interface alone."""
    ends = (*interface.inputs, *interface.outputs)
    values, tensors = {cut.value for cut in ends}, {cut.tensor for cut in ends}
    return [cut for cut in cuts if cut.value not in values and cut.tensor not in tensors]


def before_outputs(cuts: Iterable[Cut], interface: EndCuts, file: FileSide) -> list[Cut]:
    """The tensors of which an output is a mere copy, and which other operators read in its place."""
    flow = file.flow
    copied = {
        (cut.value, index)
        for cut in interface.outputs
        if cut.tensor in flow.producer
        for index in flow.steps[flow.producer[cut.tensor]].reads
    }
    readers = Counter(index for step in flow.steps for index in set(step.reads))
    ends = {cut.tensor for cut in (*interface.inputs, *interface.outputs)}
    return [
        cut for cut in cuts if (cut.value, cut.tensor) in copied and readers[cut.tensor] > 1 and cut.tensor not in ends
    ]
