"""Split the model and the file at the cuts, into pieces that compute one value from the same others."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from pytest_onnx2tf._check.nodes.cuts import Cut, EndCuts
from pytest_onnx2tf._check.nodes.file_side import FileSide, Tensors
from pytest_onnx2tf._check.nodes.flow import Flow, Region, V
from pytest_onnx2tf._source.model import Sample


@dataclass(frozen=True)
class Piece:
    """Some nodes of the model, and the operators of the file that should compute the same."""

    output: Cut
    inputs: tuple[Cut, ...]
    model: Region[str]
    file: Region[int]
    sizes: frozenset[str] = frozenset()
    """The inputs from which the file computes sizes that the model measures."""

    def values(self) -> list[str]:
        """Those of a whole run that it takes to try this piece."""
        return [self.output.value, *(cut.value for cut in self.inputs), *self.model.inputs, *self.model.frozen]

    def tensors(self) -> list[int]:
        return [self.output.tensor, *self.file.inputs, *self.file.frozen]

    def to_file(self, feed: Sample, frozen: Tensors, file: FileSide) -> Tensors:
        """The model's values at its inputs, as its operators take them."""
        cuts = (cut for cut in self.inputs if cut.tensor in self.file.inputs)
        tensors = {cut.tensor: cut.to_file(feed[cut.value], file) for cut in cuts}
        return tensors | {index: frozen[index] for index in self.file.frozen}


def split(model: Flow[str], file: Flow[int], interface: EndCuts, cuts: Iterable[Cut]) -> list[Piece]:
    """The pieces on the way to an output, in the model's order."""
    splitter = Splitter(model, file, interface, cuts)
    outputs = [cut for cut in interface.outputs if cut.value in model.live and cut.value not in model.inputs]
    pieces: dict[Cut, Piece] = {}
    while outputs:
        cut = outputs.pop()
        if cut not in pieces and cut.value not in model.inputs:
            pieces[cut] = splitter.piece(cut)
            outputs += pieces[cut].inputs
    return sorted(pieces.values(), key=lambda piece: (model.producer[piece.output.value], piece.output.tensor))


class _Start(NamedTuple):
    """The values that each side of a piece reads."""

    ours: set[str]
    theirs: set[str]
    their_data: set[str]
    """Without those from which the file only takes a size, which the model may well measure instead."""

    @property
    def odd(self) -> set[str]:
        return (self.ours - self.theirs) | (self.their_data - self.ours)


class Splitter:
    """Finds where a piece starts. The sides may disagree, as when a converter computes two equal values once."""

    def __init__(self, model: Flow[str], file: Flow[int], interface: EndCuts, cuts: Iterable[Cut]) -> None:
        self._model, self._file = model, file
        usable = [cut for cut in (*interface.outputs, *cuts) if cut.tensor in file.live and cut.value in model.live]
        self._by_tensor = {cut.tensor: cut for cut in (*usable, *interface.inputs)}
        self._by_value = {cut.value: cut for cut in self._by_tensor.values()}
        self._model_reads = functools.cache(self._read_by_model)
        self._file_reads = functools.cache(self._read_by_file)

    def _read_by_model(self, value: str) -> set[str]:
        return self._model.behind([value], self._by_value, live_only=True)[1]

    def _read_by_file(self, tensor: int, data_only: bool) -> set[str]:
        if tensor in self._file.inputs:
            return {self._by_tensor[tensor].value}
        reached = self._file.behind([tensor], self._by_tensor, live_only=True, data_only=data_only)[1]
        return {self._by_tensor[index].value for index in reached}

    def piece(self, output: Cut) -> Piece:
        start = self._agreed(output, odd_only=True)
        if start.odd and not self._independent(start.odd, start.ours & start.theirs):
            start = self._agreed(output, odd_only=False)
        inputs = tuple(self._by_value[value] for value in sorted(start.ours | start.theirs) if value in self._by_value)
        model = self._model.region(output.value, start.ours)
        file = self._file.region(output.tensor, {self._by_value[value].tensor for value in start.theirs})
        if output.tensor in self._file.inputs:
            file = Region((), (output.tensor,), (output.tensor,))
        return Piece(output, inputs, model, file, frozenset(start.theirs - start.their_data - start.ours))

    def _agreed(self, output: Cut, *, odd_only: bool) -> _Start:
        """Move the start upstream, latest value first, until the sides read the same or differ only in inputs."""
        theirs, their_data = (self._file_reads(output.tensor, data_only) for data_only in (False, True))
        start = _Start(self._model_reads(output.value), theirs, their_data)
        while True:
            disputed = start.odd if odd_only or not start.odd else start.ours | start.their_data
            movable = self._copies_among(start.ours) or disputed - self._model.inputs or self._bypassed(output, start)
            if not movable:
                return start
            start = self._before(start, max(movable, key=lambda value: (self._model.producer[value], value)))

    def _copies_among(self, values: set[str]) -> set[str]:
        """Those that rearrange what another of them holds too. A converter may read either in the other's place."""
        originals = {value: self._model.original(value) for value in values}
        counts = Counter(originals.values())
        return {value for value, original in originals.items() if counts[original] > 1 and value != original}

    def _bypassed(self, output: Cut, start: _Start) -> set[str]:
        """The values that one side also takes from within their own computation, where no cut can replace them."""
        inner = (start.ours & start.theirs) - self._model.inputs
        if len(start.theirs) < 2 or not inner:
            return set()
        tensors = {self._by_value[value].tensor for value in start.theirs}
        ours, theirs = _work(self._model, output.value, start.ours), _work(self._file, output.tensor, tensors)
        copies = {value for value in inner if self._model.producer.get(self._model.original(value)) in ours}
        return copies | {
            value
            for value in inner
            if theirs & _work(self._file, self._by_value[value].tensor, self._by_tensor)
            and not ours & _work(self._model, value, self._by_value)
        }

    def _before(self, start: _Start, value: str) -> _Start:
        ours, theirs, their_data = start
        if value in ours:
            ours = ours - {value} | self._model_reads(value)
        if value in theirs:
            theirs = theirs - {value} | self._file_reads(self._by_value[value].tensor, False)
        if value in their_data:
            their_data = their_data - {value} | self._file_reads(self._by_value[value].tensor, True)
        return _Start(ours, theirs, their_data)

    def _independent(self, inputs: set[str], values: set[str]) -> bool:
        """If not, giving each of them values of its own would break a relation on which one side relies."""
        return inputs.isdisjoint(self._model.behind(values, (), live_only=True)[1])


def _work(flow: Flow[V], value: V, stop: Container[V]) -> set[int]:
    """The steps that compute a value from those in ``stop``, and do more than move numbers."""
    steps = flow.behind([value], stop, live_only=True)[0]
    return {step for step in steps if flow.is_live(step) and not flow.steps[step].rearranges}
