"""Find the cuts of a file that does not record them, by comparing what both sides compute on a sample.

Names play no part: converters keep a node's name on a tensor that also went through the nodes fused into it.
"""

from __future__ import annotations

import bisect
import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from pytest_onnx2tf._check.nodes.cuts import Cut, fitting_permutations
from pytest_onnx2tf._check.nodes.flow import Flow, V
from pytest_onnx2tf._record.record import Shape
from pytest_onnx2tf._source.model import Array

_PROBES = 128
_NEIGHBOURS = 24
_EQUAL, _PROVEN, _SIMILAR = 1e-5, 1e-3, 0.6
_AS_NEAR, _AS_NEAR_IN_ROUNDING = 1.02, 3.0
_FEWEST_FOR_SIMILAR = 16
_FILL = 1e6


@functools.lru_cache(256)
def _places(shape: Shape) -> tuple[Array, ...]:
    size = math.prod(shape)
    flat = np.arange(size) if size <= _PROBES else np.random.default_rng(0).integers(size, size=_PROBES)
    return np.unravel_index(flat, shape)


def _tame(array: Array) -> Array:
    """A mask's fill may be any large number, or an infinity."""
    return np.clip(np.nan_to_num(array.astype(np.float64), nan=-_FILL), -_FILL, _FILL)


def _probes(array: Array) -> Array:
    return _tame(array[_places(array.shape)] if array.ndim else array[None])


def _level(array: Array) -> float:
    """One number that is the same in any layout."""
    array = array.astype(np.float32, copy=False)
    magnitude = float(np.abs(array).mean())
    if not magnitude < _FILL / 100:
        array = _tame(array)
        magnitude = float(np.abs(array).mean())
    return magnitude + float(array.mean()) / 3


class _Shelf:
    """The tensors of one shape in the order of their levels, so that a value need only meet its neighbours."""

    def __init__(self, entries: list[tuple[float, int, Array]]) -> None:
        entries.sort(key=lambda entry: entry[:2])
        self._levels = [level for level, _, _ in entries]
        self._tensors = [tensor for _, tensor, _ in entries]
        self._probes = np.stack([probes for _, _, probes in entries])

    def near(self, level: float, probes: Array, limit: float) -> Iterator[tuple[int, float]]:
        middle = bisect.bisect(self._levels, level)
        start = max(0, middle - _NEIGHBOURS)
        errors = np.linalg.norm(self._probes[start : middle + _NEIGHBOURS] - probes, axis=1)
        # An offset that all values share says little about which tensor it is.
        distances = errors / np.linalg.norm(probes - 0.9 * probes.mean())
        for position in np.flatnonzero(distances <= limit):
            yield self._tensors[start + position], float(distances[position])


@dataclass(frozen=True)
class _Match:
    distance: float
    perm: Shape


def matched_cuts(
    model: Flow[str], values: Iterable[tuple[str, Array]], file: Flow[int], tensors: Iterable[tuple[int, Array]]
) -> list[Cut]:
    """Pair tensors with the values that they equal or, after a fault or in a quantized file, resemble."""
    matches = _mutually_nearest(_matches(values, tensors))
    model_next, file_next = _sole_successors(model), _sole_successors(file)
    cuts, taken, proven = [], set[int](), []
    for value in sorted(matches, key=model.producer.__getitem__):
        candidates = matches[value]
        # Where a clamp did nothing on this sample, only what comes after it is sure to be the same on both sides.
        if candidates.keys() & matches.get(model_next.get(value, ""), {}).keys():
            continue
        tensor = min(candidates.keys() - taken, key=file.producer.__getitem__, default=None)
        if tensor is None:
            continue
        while file_next.get(tensor) in candidates and file_next[tensor] not in taken:
            taken.add(tensor)
            tensor = file_next[tensor]
        taken.add(tensor)
        cuts.append(Cut(value, tensor, candidates[tensor].perm, guessed=True))
        if candidates[tensor].distance <= _PROVEN:
            proven.append(value)
    return _without_lookalikes(model, cuts, matches, proven)


def _without_lookalikes(
    model: Flow[str], cuts: list[Cut], matches: Mapping[str, Mapping[int, _Match]], proven: list[str]
) -> list[Cut]:
    """Upstream of a value that is right, a tensor that only resembles one is some step of the file's own."""
    cleared = model.behind(proven, (), live_only=True)[0]
    return [
        cut
        for cut in cuts
        if model.producer[cut.value] not in cleared or matches[cut.value][cut.tensor].distance <= 10 * _PROVEN
    ]


def _matches(values: Iterable[tuple[str, Array]], tensors: Iterable[tuple[int, Array]]) -> dict[str, dict[int, _Match]]:
    entries = defaultdict(list)
    for tensor, array in tensors:
        if (probes := _telling_probes(array)) is not None:
            entries[array.shape].append((_level(array), tensor, probes))
    shelves: dict[Shape, dict[Shape, _Shelf]] = defaultdict(dict)
    for shape, alike in entries.items():
        shelves[tuple(sorted(shape))][shape] = _Shelf(alike)
    matches: dict[str, dict[int, _Match]] = defaultdict(dict)
    for value, array in values:
        fitting = shelves.get(tuple(sorted(array.shape)))
        if not fitting or array.dtype.kind not in "fiub":
            continue
        level, limit = _level(array), _SIMILAR if array.size >= _FEWEST_FOR_SIMILAR else _PROVEN
        for shape, shelf in fitting.items():
            for perm in fitting_permutations(array.shape, shape):
                probes = _telling_probes(array.transpose(perm))
                for tensor, distance in () if probes is None else shelf.near(level, probes, limit):
                    if tensor not in matches[value] or distance < matches[value][tensor].distance:
                        matches[value][tensor] = _Match(distance, perm)
    return matches


def _telling_probes(array: Array) -> Array | None:
    """None for an array that would equal too many others by chance."""
    if not array.size:
        return None
    probes = _probes(array)
    telling = np.ptp(probes) > 10 * _EQUAL * np.abs(probes).max() if array.size > 1 else probes[0] not in (0, 1)
    return probes if telling else None


def _mutually_nearest(matches: Mapping[str, Mapping[int, _Match]]) -> dict[str, dict[int, _Match]]:
    nearest: dict[int, float] = {}
    for candidates in matches.values():
        for tensor, match in candidates.items():
            nearest[tensor] = min(match.distance, nearest.get(tensor, math.inf))
    kept = {}
    for value, candidates in matches.items():
        best = min(match.distance for match in candidates.values())
        kept[value] = {
            tensor: match
            for tensor, match in candidates.items()
            if match.distance <= _tied_with(min(best, nearest[tensor]))
        }
    return kept


def _tied_with(distance: float) -> float:
    """Rounding builds up along a deep model, and can make either of two nearly equal tensors the nearer one."""
    return max(_EQUAL, _AS_NEAR * distance, min(_AS_NEAR_IN_ROUNDING * distance, _PROVEN))


def _sole_successors(flow: Flow[V]) -> dict[V, V]:
    """For each value that only one step reads, that step's result."""
    readers = defaultdict(list)
    for step in flow.steps:
        for value in () if step.reads_shape else set(step.reads):
            readers[value].append(step)
    return {value: steps[0].writes[0] for value, steps in readers.items() if len(steps) == 1 and steps[0].writes}
