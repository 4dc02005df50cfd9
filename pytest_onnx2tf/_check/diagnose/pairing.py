"""Which tensor of a TFLite file holds which ONNX value. Runs in the worker."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import pytest_onnx2tf._candidate.tflite_file as tflite_file
from onnx2tf_converter._for_plugin import read_origins
from pytest_onnx2tf._candidate.interface import unpermuted
from pytest_onnx2tf._candidate.runtimes import Interpreted
from pytest_onnx2tf._options.layout import Permutation, channels_last, identity
from pytest_onnx2tf._options.runtime_spec import RuntimeSpec
from pytest_onnx2tf._source.graph import Graph, name_of
from pytest_onnx2tf._source.model import Array, Sample, is_float

_PROBES = 256
_SAME, _SIMILAR = 1e-4, 0.6
_FEWEST_FOR_SIMILAR = 16
_MOST_PERMUTATIONS = 24


@dataclass(frozen=True)
class Pair:
    """The file's tensor holds ``value.transpose(perm)``, or is meant to."""

    value: str
    tensor: int
    perm: Permutation
    node: str | None = None
    """The ONNX node that the file names for the operator that writes the tensor."""


class FileTensors:
    """Every tensor that a file computes on one sample."""

    def __init__(self, data: bytes, arrays: Sequence[Array], runtime: RuntimeSpec) -> None:
        self.data = data
        self._runner = Interpreted(data, xnnpack=runtime != "builtin", keep_intermediates=True)
        self._runner(arrays)
        self._details: dict[int, Any] = {d["index"]: d for d in self._runner.interpreter.get_tensor_details()}
        written = tflite_file.operator_outputs(data)
        self.writer = {tensor: operator for operator, tensors in enumerate(written) for tensor in tensors}
        self.origins = read_origins(data)
        # A quantizer keeps the tensors where they are, but it inserts operators.
        nodes = self.origins.operators if self.origins and len(self.origins.operators) == len(written) else ()
        self.author = {tensor: node for node, tensors in zip(nodes, written) for tensor in tensors}
        """The ONNX node that the file names for each tensor's operator, in the order of computation."""

    def last_of(self, node: str) -> Array | None:
        """The last tensor that the node's own operators write."""
        tensor = next((tensor for tensor, author in reversed(self.author.items()) if author == node), None)
        return None if tensor is None else self.read(tensor)

    def name(self, tensor: int) -> str:
        return self._details[tensor]["name"]

    def dtype(self, tensor: int) -> str:
        return np.dtype(self._details[tensor]["dtype"]).name

    def read(self, tensor: int, *, real: bool = True) -> Array | None:
        """The tensor's content, as real numbers if it is quantized. None if the runtime did not keep it."""
        try:
            array = self._runner.tensor(tensor)
        except ValueError:
            return None
        scale, zero_point = self._details[tensor]["quantization"] if tensor in self._details else (0, 0)
        return (array.astype(np.float32) - zero_point) * np.float32(scale) if scale and real else array

    def as_value(self, pair: Pair, like: Array) -> Array | None:
        """The tensor in the model's layout."""
        array = self.read(pair.tensor, real=is_float(like.dtype))
        if array is None or array.dtype.kind in "OSUc":
            return None
        return (
            array.reshape(like.shape)
            if array.ndim != like.ndim and array.size == like.size
            else unpermuted(array, pair.perm)
        )


def recorded_pairs(insides: FileTensors, graph: Graph) -> list[Pair] | None:
    """What the file says of itself, if it comes from the bundled converter and from this model."""
    if insides.origins is None:
        return None
    return [
        Pair(value, tensor, perm, insides.author.get(tensor))
        for tensor, (value, perm) in insides.origins.tensors.items()
        if value in graph.producer and tensor in insides.writer
    ] or None


@dataclass(frozen=True, order=True)
class _Match:
    distance: float
    value: str
    tensor: int
    perm: Permutation
    named: bool

    @property
    def exact(self) -> bool:
        return self.distance <= _SAME


def matched_pairs(insides: FileTensors, graph: Graph, values: Sample) -> list[Pair]:
    """Pair tensors with the values that they equal, or failing that, are named after or resemble."""
    chosen: dict[str, _Match] = {}
    for matches in _matches_by_tensor(insides, graph, values):
        # Equal to several values means that the nodes between them change nothing.
        best = [m for m in matches if m.exact] or [min(matches, key=lambda m: (not m.named, m.distance))]
        for match in best:
            rival = chosen.get(match.value, match)
            chosen[match.value] = min(match, rival, key=lambda m: (not m.exact, not m.named, m.distance))
    # Upstream of a value that is exactly right, a lookalike is only some step of the file's own.
    proven = graph.upstream((m.value for m in chosen.values() if m.exact), live_only=True)
    cleared = {value for index in proven for value in graph.nodes[index].output}
    kept = (m for m in chosen.values() if m.exact or m.named or m.value not in cleared)
    return [Pair(match.value, match.tensor, match.perm) for match in kept]


def _matches_by_tensor(insides: FileTensors, graph: Graph, values: Sample) -> Iterator[list[_Match]]:
    by_size = defaultdict(list)
    for name, value in values.items():
        if value.size and value.dtype.kind not in "OSUc":
            by_size[value.size].append(name)
    labels = _labels(graph, values)
    for tensor in insides.writer:
        array = insides.read(tensor)
        if array is None or array.size not in by_size or array.dtype.kind in "OSUc":
            continue
        where = (
            np.random.default_rng(0).integers(array.size, size=_PROBES)
            if array.size > _PROBES
            else np.arange(array.size)
        )
        probes, index = array.ravel()[where].astype(np.float64), np.unravel_index(where, array.shape or 1)
        namesake = labels.get(_plain(insides.name(tensor)))
        matches = []
        for name in by_size[array.size]:
            found = min(_distances(values[name], array.shape, where, index, probes), default=None)
            # A constant tensor equals too many things by chance.
            telling = array.size == 1 or probes.min() != probes.max()
            limit = _SIMILAR if array.size >= _FEWEST_FOR_SIMILAR else _SAME
            if found and (name == namesake or (telling and found[0] <= limit)):
                matches.append(_Match(found[0], name, tensor, found[1], name == namesake))
        if matches:
            yield matches


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", re.sub(r":\d+$", "", name))


def _labels(graph: Graph, values: Collection[str]) -> Mapping[str, str]:
    """The value that each tensor name would stand for: converters name tensors after values, or after nodes."""
    first_outputs = (node for node in graph.nodes if node.output and node.output[0] in values)
    labels = {_plain(name_of(node)): node.output[0] for node in first_outputs} | {_plain(v): v for v in values}
    return {label: value for label, value in labels.items() if label}


def _distances(
    value: Array, shape: tuple[int, ...], where: Array, index: tuple[Array, ...], probes: Array
) -> Iterator[tuple[float, Permutation]]:
    """The relative distance under each layout that fits, measured at a few places."""
    if value.ndim != len(shape) or not shape:
        samples = [(value.flat[where], identity(value.ndim))]
    else:
        samples = [(value.transpose(perm)[index], perm) for perm in fitting_permutations(value.shape, shape)]
    for expected, perm in samples:
        with np.errstate(all="ignore"):
            error = np.where(expected == probes, 0, probes - expected)
            size = np.linalg.norm(np.nan_to_num(expected.astype(np.float64), posinf=0, neginf=0))
            distance = np.linalg.norm(error) / size if error.any() else 0.0
        yield (float(distance) if np.isfinite(distance) else np.inf), perm


def fitting_permutations(source: tuple[int, ...], target: tuple[int, ...]) -> list[Permutation]:
    if sorted(source) != sorted(target):
        return []
    rank = len(source)
    others = itertools.permutations(range(rank)) if rank <= 6 else ()
    fitting = (p for p in (identity(rank), channels_last(rank), *others) if tuple(source[a] for a in p) == target)
    return list(itertools.islice(dict.fromkeys(fitting), _MOST_PERMUTATIONS))
