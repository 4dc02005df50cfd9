"""Run regions of the TFLite file."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pytest_onnx2tf._candidate.runtimes import Runner
from pytest_onnx2tf._check.nodes.excerpt import Dither, Excerpt, Form
from pytest_onnx2tf._check.nodes.flow import Region
from pytest_onnx2tf._check.nodes.grids import Grid, dtype_of
from pytest_onnx2tf._check.nodes.limits import trips_in_file
from pytest_onnx2tf._check.nodes.tflite_graph import TfliteGraph
from pytest_onnx2tf._check.nodes.values import refusal
from pytest_onnx2tf._source.model import Array

Tensors = dict[int, Array]
"""Arrays by tensor index, in the file's layout."""
FileRun = Callable[[Sequence[Tensors]], list[Tensors]]
"""Takes the inputs of each region, and gives the outputs of each."""

_ONE_STEP = Dither()
_RUNTIME_ERRORS = (RuntimeError, ValueError)


class FileSide:
    """A file in one form, with the runtime that runs it."""

    def __init__(self, graph: TfliteGraph, runtime: Callable[[bytes], Runner], form: Form = Form.TWIN) -> None:
        self.graph, self.flow, self.form = graph, graph.flow, form
        self._runtime = runtime

    def in_form(self, form: Form) -> FileSide:
        return FileSide(self.graph, self._runtime, form)

    def dtype(self, index: int) -> np.dtype[Any] | None:
        """The type in which this form takes and gives a tensor."""
        tensor = self.graph.tensors[index]
        widened = self.form is not Form.REAL and self.graph.is_narrow(tensor)
        return np.dtype(np.float32) if widened else dtype_of(tensor)

    def grid(self, index: int) -> Grid | None:
        return self.graph.grid(self.graph.tensors[index])

    def first_grid(self, region: Region[int], index: int) -> Grid | None:
        """That of one of the region's inputs, or the only one to which the region quantizes it."""
        readers = (step for step in region.steps if index in self.flow.steps[step].reads)
        quantizers = [step for step in readers if self.graph.kind(self.graph.operators[step]) == "QUANTIZE"]
        if self.grid(index) is None and len(quantizers) == 1:
            index = self.flow.steps[quantizers[0]].writes[0]
        return self.grid(index)

    def last_grid(self, region: Region[int]) -> Grid | None:
        """That of the region's result, or of the tensor from which the region only dequantizes and moves it."""
        index = region.outputs[0]
        while self.grid(index) is None and (step := self.flow.producer.get(index, -1)) in region.steps:
            if self.graph.kind(self.graph.operators[step]) not in ("DEQUANTIZE", "RESHAPE", "TRANSPOSE"):
                break
            index = self.flow.steps[step].reads[0]
        return self.grid(index) if index in self.flow.live else None

    def readable(self) -> set[int]:
        """The computed live tensors that hold plain numbers."""
        return {index for index in self.flow.live - self.flow.inputs if self.dtype(index) is not None}

    def weight_bytes(self, steps: Iterable[int]) -> int:
        read = (index for step in steps for index in self.flow.steps[step].reads)
        return sum(self.graph.content(self.graph.tensors[index]).size for index in read)

    def evaluate(self, region: Region[int], known: Mapping[int, Array]) -> Tensors:
        feed = {index: known[index] for index in (*region.inputs, *region.frozen)}
        return self.load([region], [feed], bounded=False)([feed])[0]

    def load(
        self,
        regions: Sequence[Region[int]],
        like: Sequence[Tensors],
        dither: Dither = _ONE_STEP,
        *,
        bounded: bool = True,
    ) -> FileRun:
        """If ``bounded``, a loop that goes on for very long raises an error."""
        trips = trips_in_file(array for feed in like for array in feed.values()) if bounded else None
        excerpt = Excerpt(self.graph, self.form, dither, trips)
        for region, feed in zip(regions, like):
            excerpt.add(region, feed)
        with refusal(*_RUNTIME_ERRORS):
            runner = self._runtime(excerpt.to_bytes())

        def run(feeds: Sequence[Tensors]) -> list[Tensors]:
            with refusal(*_RUNTIME_ERRORS):
                results = iter(runner([feed[index] for region, feed in zip(regions, feeds) for index in region.inputs]))
            return [{index: next(results) for index in region.outputs} for region in regions]

        return run
