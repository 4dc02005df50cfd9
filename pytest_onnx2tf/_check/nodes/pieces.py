"""Split the model and the file at the cuts, into pieces that compute one value from the same others."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass

from pytest_onnx2tf._check.nodes.cuts import Cut, EndCuts
from pytest_onnx2tf._check.nodes.file_side import FileSide, Tensors
from pytest_onnx2tf._check.nodes.flow import Flow, Region
from pytest_onnx2tf._source.model import Sample


@dataclass(frozen=True)
class Piece:
    """Some nodes of the model, and the operators of the file that should compute the same."""

    output: Cut
    inputs: tuple[Cut, ...]
    model: Region[str]
    file: Region[int]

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


class Splitter:
    """Finds where a piece starts. The sides may disagree, as when a converter computes two equal values once."""

    def __init__(self, model: Flow[str], file: Flow[int], interface: EndCuts, cuts: Iterable[Cut]) -> None:
        self._model, self._file = model, file
        usable = [cut for cut in (*cuts, *interface.outputs) if cut.tensor in file.live and cut.value in model.live]
        self._by_tensor = {cut.tensor: cut for cut in (*usable, *interface.inputs)}
        self._by_value = {cut.value: cut for cut in self._by_tensor.values()}
        self._model_reads = functools.cache(self._read_by_model)
        self._file_reads = functools.cache(self._read_by_file)

    def _read_by_model(self, value: str) -> set[str]:
        return self._model.behind([value], self._by_value, live_only=True)[1]

    def _read_by_file(self, tensor: int) -> set[str]:
        if tensor in self._file.inputs:
            return {self._by_tensor[tensor].value}
        return {
            self._by_tensor[index].value for index in self._file.behind([tensor], self._by_tensor, live_only=True)[1]
        }

    def piece(self, output: Cut) -> Piece:
        ours, theirs = self._agreed(output, odd_only=True)
        if ours != theirs and not self._independent(ours ^ theirs, ours & theirs):
            ours, theirs = self._agreed(output, odd_only=False)
        inputs = tuple(self._by_value[value] for value in sorted(ours | theirs) if value in self._by_value)
        model = self._model.region(output.value, ours)
        file = self._file.region(output.tensor, {self._by_value[value].tensor for value in theirs})
        if output.tensor in self._file.inputs:
            file = Region((), (output.tensor,), (output.tensor,))
        return Piece(output, inputs, model, file)

    def _agreed(self, output: Cut, *, odd_only: bool) -> tuple[set[str], set[str]]:
        """Move the start upstream, latest value first, until the sides read the same or differ only in inputs."""
        ours, theirs = self._model_reads(output.value), self._file_reads(output.tensor)
        while ours != theirs:
            movable = (ours ^ theirs if odd_only else ours | theirs) - self._model.inputs
            if not movable:
                break
            latest = max(movable, key=lambda value: (self._model.producer[value], value))
            if latest in ours:
                ours = ours - {latest} | self._model_reads(latest)
            if latest in theirs:
                theirs = theirs - {latest} | self._file_reads(self._by_value[latest].tensor)
        return ours, theirs

    def _independent(self, inputs: set[str], values: set[str]) -> bool:
        """If not, giving each of them values of its own would break a relation on which one side relies."""
        return inputs.isdisjoint(self._model.behind(values, (), live_only=True)[1])
