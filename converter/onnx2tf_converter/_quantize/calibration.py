"""Run the float graph on the user's samples, in one pass and in flat memory."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnx2tf_converter._core import Target
from onnx2tf_converter._errors import OptionError
from onnx2tf_converter._graph import Array, inverse, permuted, shape_of
from onnx2tf_converter._lower.model import CoreModel
from onnx2tf_converter._quantize.nodes import is_real, readers, real_results, weights_of
from onnx2tf_converter._quantize.request import QuantizeRequest
from onnx2tf_converter._quantize.running import LoadedFile, RunFailure, Sample, with_progress
from onnx2tf_converter._quantize.statistics import ChannelStatistics, Statistics
from onnx2tf_converter._samples.calibration import calibration_samples
from onnx2tf_converter._samples.declaration import Declaration
from onnx2tf_converter._tflite.kernels import KERNELS
from onnx2tf_converter._tflite.model import write_tflite
from onnx2tf_converter._tflite.quantization import port_quantization

_HELD_OUT_EVERY = 4
_MAX_KEPT_OUT, _MAX_KEPT_IN = 16, 48
_MAX_FIRST = 32
_MAX_KEPT_BYTES = 128 * 2**20


class Example(NamedTuple):
    """A sample, with what the float graph gives for it."""

    label: str
    sample: Sample
    outputs: Sequence[Array]

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (*self.sample.values(), *self.outputs))


class _Selection:
    """A few examples, spread evenly over a stream of unknown length."""

    def __init__(self, most: int) -> None:
        self.examples: list[Example] = []
        self._most, self._offered, self._stride = most, 0, 1

    def offer(self, example: Example) -> list[Example]:
        """Returns those that it does not keep, or keeps no longer."""
        self._offered += 1
        if (self._offered - 1) % self._stride:
            return [example]
        self.examples.append(example)
        too_large = len(self.examples) > 1 and sum(kept.nbytes for kept in self.examples) > _MAX_KEPT_BYTES
        if len(self.examples) <= self._most and not too_large:
            return []
        self.examples, dropped = self.examples[::2], self.examples[1::2]
        self._stride *= 2
        return dropped


class Calibration:
    """The statistics of each real value of the main graph, and a few examples to measure files on."""

    def __init__(self, core: CoreModel, *, with_statistics: bool) -> None:
        self._core = core
        graph = core.graph
        computed = [value for node in graph for value in real_results(node)] if with_statistics else []
        self._observed = [value for value in computed if not value.is_graph_output()]
        inputs = list(filter(is_real, graph.inputs))
        self.statistics = {value: Statistics(_feeds_a_layer(value)) for value in (*inputs, *computed)}
        self._file: LoadedFile | None = LoadedFile(_with_outputs(core, self._observed))
        self._held_out, self._others = _Selection(_MAX_KEPT_OUT), _Selection(_MAX_KEPT_IN)
        self._spread = _Spread()

    @property
    def held_out(self) -> list[Example]:
        """Those that the statistics do not cover until `finish`."""
        return self._held_out.examples

    @property
    def examples(self) -> list[Example]:
        return [*self._held_out.examples, *self._others.examples]

    def read(self, samples: Iterable[tuple[str, Sample]]) -> None:
        """Take in the labelled samples."""
        for number, (label, sample) in enumerate(with_progress(samples, "calibrating", "samples"), 1):
            self._spread.add(sample)
            if number % _HELD_OUT_EVERY:
                self._others.offer(self._run(label, sample, record=True))
                continue
            for released in self._held_out.offer(self._run(label, sample, record=False)):
                self._run(released.label, released.sample, record=True)
        if not self.examples:
            raise OptionError("there are no calibration samples", hint="Give some real inputs.")
        self._spread.refuse_if_constant()

    def finish(self) -> None:
        """Let the statistics cover the held-out samples too."""
        for example in self.held_out:
            self._run(example.label, example.sample, record=True)
        self._file = None

    def _run(self, label: str, sample: Sample, *, record: bool) -> Example:
        assert self._file is not None
        graph = self._core.graph
        results = _run(self._file, label, sample)
        outputs = [next(results) for _ in graph.outputs]
        if record:
            self._record(dict(zip((*graph.inputs, *graph.outputs), (*sample.values(), *outputs))).items())
            self._record(zip(self._observed, results))
        return Example(label, sample, outputs)

    def _record(self, arrays: Iterable[tuple[ir.Value, Array]]) -> None:
        for value, array in arrays:
            if value in self.statistics:
                self.statistics[value].add(array)


def file_samples(request: QuantizeRequest, core: CoreModel) -> Iterator[tuple[str, Sample]]:
    """The user's samples, one at a time, each with its label and in the file's layout."""
    inputs = {name: _declared(name, value, core) for name, value in zip(core.input_names, core.graph.inputs)}
    outputs = {name: _declared(name, value, core) for name, value in zip(core.output_names, core.graph.outputs)}
    for sample in calibration_samples(request.calibration, inputs, outputs, request.preprocess):
        if request.preprocess is not None and sample.path is None:
            raise OptionError(
                f"preprocess reads files, and {sample.name} is none",
                hint="Give a folder, a glob or a list of paths, or leave preprocess out.",
            )
        arrays = {name: np.array(sample.arrays[name].transpose(core.layouts[name]), order="C") for name in inputs}
        for name in arrays.keys() & core.own_ports.keys():
            arrays[name] = np.asarray(port_quantization(core.own_ports[name]).dequantize(arrays[name]))
        yield sample.name, arrays


def _declared(name: str, value: ir.Value, core: CoreModel) -> Declaration:
    """In ONNX's axis order, with the sizes that `input_shapes` fixed."""
    assert value.dtype is not None
    sizes = permuted(shape_of(value), inverse(core.layouts[name]))
    dtype = core.own_ports[name].dtype if name in core.own_ports else value.dtype.numpy()
    return Declaration(name, dtype, tuple(size if isinstance(size, int) else None for size in sizes))


def channel_statistics(
    core: CoreModel, values: Sequence[ir.Value], samples: Iterable[tuple[str, Sample]]
) -> dict[ir.Value, ChannelStatistics]:
    """Of values that are no outputs."""
    file = LoadedFile(_with_outputs(core, values))
    found: dict[ir.Value, ChannelStatistics] = {}
    for label, sample in samples:
        results = itertools.islice(_run(file, label, sample), len(core.graph.outputs), None)
        for value, seen in zip(values, map(ChannelStatistics.of, results)):
            found[value] = found[value].merged(seen) if value in found else seen
    return found


def first_samples(samples: Iterator[tuple[str, Sample]]) -> list[tuple[str, Sample]]:
    """As many as may be held in memory."""
    first, size = [], 0
    for label, sample in itertools.islice(samples, _MAX_FIRST):
        first.append((label, sample))
        size += sum(array.nbytes for array in sample.values())
        if size > _MAX_KEPT_BYTES:
            break
    return first


def _run(file: LoadedFile, label: str, sample: Sample) -> Iterator[Array]:
    try:
        return file.run(sample)
    except RunFailure as failure:
        where = "" if failure.node is None else f": it fails at node {failure.node!r}"
        raise OptionError(
            f"the model cannot run on {label}{where}", hint="Check that its sizes and indices suit the model."
        ) from failure


class _Spread:
    """Tells real data from placeholders, such as zeros."""

    def __init__(self) -> None:
        self._ranges: dict[str, tuple[float, float]] = {}
        self._has_arrays = False

    def add(self, sample: Sample) -> None:
        for name, array in sample.items():
            if array.size:
                low, high = self._ranges.get(name, (math.inf, -math.inf))
                self._ranges[name] = min(low, float(array.min())), max(high, float(array.max()))
                self._has_arrays |= array.size > 1

    def refuse_if_constant(self) -> None:
        if self._has_arrays and all(low == high for low, high in self._ranges.values()):
            found = ", ".join(f"{name!r} is {low:g}" for name, (low, _) in self._ranges.items())
            raise OptionError(
                f"the calibration data is constant: {found} throughout",
                hint="Give real inputs, prepared as they will be in use.",
            )


def _feeds_a_layer(value: ir.Value) -> bool:
    return any(weights_of(reader) is not None for reader in readers(value))


def _with_outputs(core: CoreModel, values: Sequence[ir.Value]) -> bytes:
    """The float file, with these values as further outputs."""
    count = len(core.graph.outputs)
    names = [*core.output_names, *(f"onnx2tf/observed/{number}" for number in range(len(values)))]
    layouts = {name: core.layouts.get(name, ()) for name in (*core.input_names, *names)}
    core.graph.outputs.extend(values)
    try:
        probe = replace(core, output_names=names, layouts=layouts, half_weights=False)
        return write_tflite(probe, Target(KERNELS))[0]
    finally:
        while len(core.graph.outputs) > count:
            core.graph.outputs.pop()
