"""What each input of a piece may hold, judged by the nodes that read it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np
from onnx import NodeProto

import pytest_onnx2tf._check.nodes.operators as operators
from pytest_onnx2tf._check.nodes.filters import Patterns, patterns
from pytest_onnx2tf._check.nodes.grids import Grid
from pytest_onnx2tf._check.nodes.hard_values import (
    Boxes,
    Drawer,
    Flags,
    Integers,
    Kept,
    Keys,
    Kind,
    Lowered,
    Positions,
    Reals,
    Special,
    TripCount,
    magnitude,
)
from pytest_onnx2tf._check.nodes.hints import BELOW_OVERFLOW, Hints, Level, to_one_side
from pytest_onnx2tf._check.nodes.limits import sizes_in_file, sizes_in_subgraphs
from pytest_onnx2tf._check.nodes.pieces import Piece
from pytest_onnx2tf._check.nodes.ranges import ANY, Range
from pytest_onnx2tf._check.nodes.subject import Subject
from pytest_onnx2tf._check.nodes.traits import Traits
from pytest_onnx2tf._source.graph import attribute, reads, walk
from pytest_onnx2tf._source.model import Array, Sample

_LIGHT_ELEMENTS, _LIGHT_WEIGHT_BYTES = 4096, 1 << 18
_SPARSE_FROM = 512
_OPEN_INTEGERS = 2**23
# Converters let float16 flush an epsilon of 1e-12, which matters only to a row whose values are all equal.
_SMALLEST_HINT, _SMALLEST_HINT_IF_NARROW = 1e-30, 1e-11
MOST_TABLE_DRAWS = 1 << 16
_ROWS_MET_BY_CHANCE = 8
_WIDENING = ("DequantizeLinear", "Cast", "Identity")

D = TypeVar("D")


class Sources:
    """A drawer for each input. ``natural`` holds the piece's inputs and frozen values in a whole run."""

    def __init__(self, piece: Piece, subject: Subject, traits: Traits, natural: Sample, result: Array) -> None:
        self._piece, self._subject, self._traits, self._natural = piece, subject, traits, natural
        self._nodes, self._result = subject.model.nodes(piece.model), result
        self._inputs = {cut.value for cut in piece.inputs}
        self.hints = Hints.of(piece, subject, natural)
        self._constants = self.hints.edges
        largest = max(array.size for array in (result, *natural.values()))
        weights = subject.model.weight_bytes(piece.model.steps)
        self.light = largest <= _LIGHT_ELEMENTS and weights <= _LIGHT_WEIGHT_BYTES
        """It costs less to run than to prepare, so it gets more draws."""
        self.most_levels: dict[Kind, int] = {}
        """For the kinds that have levels, how many an input has at most."""
        self._specials: dict[str, Special | None] = {}
        sizes = sizes_in_file(subject.file.graph, piece.file)
        self._sizes = self._reaching(sizes_in_subgraphs(self._nodes))
        self._sizes |= {cut.value for cut in piece.inputs if cut.tensor in sizes}
        self._parameters = self._reaching(self._read_as_parameters())
        self._opaque = self._reaching(self._read_opaquely())
        self._indices = self._reaching(node.input[1] for node in self._nodes if node.op_type in operators.INDEXING)
        self.drawers = {
            cut.value: self._source(cut.value, position, self._grid(cut.tensor))
            for position, cut in enumerate(piece.inputs)
        }

    def of_type(self, kind: type[D]) -> list[D]:
        return [each for each in (*self.drawers.values(), *self._specials.values()) if isinstance(each, kind)]

    def draw(self, name: str, kind: Kind, number: int, rng: np.random.Generator) -> Array:
        special = self._specials.get(name)
        if special is not None and special.kind is kind:
            return special.draw(number, rng)
        return self.drawers[name].draw(kind, number, rng)

    def _grid(self, tensor: int) -> Grid | None:
        """A model that quantizes by itself has a range of its own, which a wrong one in the file must not hide."""
        file = self._subject.file
        if self._traits.op_types & operators.REQUANTIZING:
            return file.grid(tensor)
        return file.first_grid(self._piece.file, tensor)

    def _source(self, name: str, position: int, grid: Grid | None) -> Drawer:
        natural = self._natural[name]
        limits = self._subject.ranges.get(name, ANY)
        if not natural.size or natural.dtype.kind not in "fiub" or name in self._piece.sizes:
            return Kept(natural)
        if coordinates := self._coordinates(name):
            return coordinates
        if natural.dtype.kind == "b" and self._starts_a_loop(name):
            return Flags(natural, position)
        if name in self._parameters:
            counts = any(node.op_type == "Loop" and node.input[0] == name for node in self._nodes)
            if counts and name in self._subject.free_integers and name not in self._sizes:
                return TripCount(natural, self._constants)
            least = self._least_if_lowerable(name)
            return (
                Kept(natural)
                if least is None or natural.min() < 0
                else Lowered(natural, max(least, int(max(limits.low, 0))))
            )
        if name in self._sizes:
            return Kept(natural)
        if natural.dtype.kind == "b" or limits == Range(0, 1, whole=True):
            return Flags(natural, position)
        if natural.dtype.kind != "f":
            self._specials[name] = self._keys(name)
            return self._integer_source(name, natural, limits)
        if name in self._indices and "Cast" in self._traits.op_types and not self._indices_stay_valid():
            return Kept(natural)
        if self._traits.op_types & operators.POSITIVE_ONLY and natural.min() >= 0 and self._is_rooted(name):
            limits = replace(limits, low=max(limits.low, 0))
        sparse = bool(self._traits.op_types & operators.WEIGHTED) and natural.size >= _SPARSE_FROM
        narrow, saturates = self._traits.narrow, self._traits.integer_kernels
        levels = {Kind.NEAR: [] if saturates else self._levels(name), Kind.OFF_CENTRE: self._off_centre(name, limits)}
        self.most_levels |= {k: max(len(them), self.most_levels.get(k, 0)) for k, them in levels.items() if them}
        reals = Reals(natural, limits, grid, self._constants, levels, sparse=sparse, narrow=narrow, saturates=saturates)
        self._specials[name] = self._boxes(name) or self._patterns(name, limits, grid, reals)
        return reals

    def _patterns(self, name: str, limits: Range, grid: Grid | None, reals: Reals) -> Patterns | None:
        low, high = (
            (limits.low, limits.high) if grid is None else np.clip([limits.low, limits.high], grid.low, grid.high)
        )
        if not math.isfinite(high - low) or self._nodes[0].input[0] != name:
            return None
        ends = (low, high) if grid is None else tuple(grid.snapped(np.array([low, high])))
        return patterns(self._subject.model, self._nodes, self._natural[name], self._result, ends, reals)

    def _off_centre(self, name: str, limits: Range) -> list[Level]:
        op_types = self._traits.op_types
        if not op_types & operators.PICKING_AN_EXTREME or op_types & operators.WEIGHTED:
            return []
        return to_one_side(magnitude(self._natural[name]), limits.low, limits.high)

    def _keys(self, name: str) -> Keys | None:
        """For an integer that the piece looks up among many constants, and reads for nothing else."""
        readers = [node for node in self._nodes if name in reads(node)]
        if [node.op_type for node in readers] != ["Equal"] or name not in self._subject.free_integers:
            return None
        table = self._subject.model.constant(next((each for each in readers[0].input if each != name), name))
        return None if table is None or table.size < 2 else Keys(self._natural[name], np.unique(table))

    def _boxes(self, name: str) -> Boxes | None:
        for node in self._nodes:
            if node.op_type == "NonMaxSuppression" and node.input[0] == name and not self._traits.narrow:
                given = node.input[3] if len(node.input) > 3 else ""
                threshold = self._natural.get(given, self._subject.model.constant(given))
                if threshold is not None and threshold.item() > 0:
                    by_centre = bool(attribute(node, "center_point_box", 0))
                    return Boxes(self._natural[name], threshold.item(), by_centre)
        return None

    def _integer_source(self, name: str, natural: Array, limits: Range) -> Drawer:
        if name in self._opaque:
            return Kept(natural)
        free = name in self._subject.free_integers
        if name in self._indices and (positions := self._positions(name, natural, ANY if free else limits)):
            return positions
        if any(node.op_type in ("Div", "Mod") and name in self._reaching(node.input[1:]) for node in self._nodes):
            return Kept(natural)
        if name in self._subject.unbounded_integers and natural.itemsize > 1:
            return Integers.unbounded(natural, self._constants)
        low, high = int(natural.min()), int(natural.max())
        if natural.itemsize == 1 and name not in self._indices:
            info = np.iinfo(natural.dtype)
            low, high = int(max(info.min, limits.low)), int(min(info.max, limits.high))
        # An index that is compared with a constant, such as the id of padding, may well be that constant.
        valid = Range(min(low, 0), max(high, 2**15)) if free and name not in self._indices else Range(low, high)
        if name in self._subject.open_integers and (name not in self._indices or self._indices_stay_valid()):
            valid = Range(max(limits.low, -_OPEN_INTEGERS), min(limits.high, _OPEN_INTEGERS))
            low, high = int(max(valid.low, min(low, -high))), int(min(valid.high, max(high, -low)))
        info = np.iinfo(natural.dtype)
        valid, low = Range(max(valid.low, info.min), min(valid.high, info.max)), max(low, info.min)
        high = min(high, info.max)
        return Integers(natural, low, high, valid, self._constants) if low <= high else Kept(natural)

    def _positions(self, name: str, natural: Array, limits: Range) -> Positions | None:
        """None if the indices are computed within the piece, or the size of the axis is not known."""
        copies = self._subject.copies([name])
        readers = [node for node in self._nodes if node.op_type in operators.INDEXING and node.input[1] in copies]
        sizes = [self._axis_size(node) for node in readers]
        if not sizes or not all(sizes):
            return None
        size = min(sizes)
        low, high = int(max(0, limits.low)), int(min(size - 1, limits.high, np.iinfo(natural.dtype).max))
        in_table = any(node.input[0] not in self._subject.model.flow.live for node in readers)
        negative = name in self._subject.free_integers and np.iinfo(natural.dtype).min <= -size
        return Positions(natural, low, high, size, in_table, negative) if low <= high else None

    def _coordinates(self, name: str) -> Positions | None:
        """For what the piece reads only as the coordinates of a GatherND, in one table."""
        readers = [node for node in self._nodes if name in reads(node)]
        if len(readers) != 1 or readers[0].op_type != "GatherND" or attribute(readers[0], "batch_dims", 0):
            return None
        natural, table = self._natural[name], readers[0].input[0]
        if table in self._subject.model.flow.live or self._subject.ranges.get(name, ANY).high < math.inf:
            return None
        axes = self._shape(table)[: natural.shape[-1]]
        size = math.prod(axes)
        return Positions(natural, 0, size - 1, size, True, False, axes) if axes and size else None

    def _axis_size(self, node: NodeProto) -> int:
        shape = self._shape(node.input[0])
        return shape[attribute(node, "axis", attribute(node, "gather_axis", 0))] if shape else 0

    def _shape(self, data: str) -> tuple[int, ...]:
        """Empty for a value that is computed within the piece from its inputs."""
        model = self._subject.model
        while model.weight(data) is None and data not in self._natural:
            before = model.graph.node_behind(data)
            if before is None or before.op_type not in _WIDENING:
                return () if data in model.flow.live else self._subject.shape_of_constant(data)
            data = before.input[0]
        weight = model.weight(data)
        return self._natural[data].shape if weight is None else tuple(weight.dims)

    @property
    def leaves_rows_unread(self) -> bool:
        """Whether the inputs choose rows of a large constant in a way that the draws cannot follow."""
        flow = self._subject.model.flow
        in_turn = self._subject.copies(name for name, source in self.drawers.items() if isinstance(source, Positions))
        for node in (node for node in walk(self._nodes) if node.op_type in operators.READING_ROWS):
            table, choosing = node.input[0], flow.live.intersection(node.input[1:3])
            is_constant = self._subject.model.weight(table) is not None or (
                table in flow.producer and table not in flow.live
            )
            if choosing - in_turn and is_constant and self._rows(node) > _ROWS_MET_BY_CHANCE:
                return True
        return any(source.in_table and source.draws_for_all > MOST_TABLE_DRAWS for source in self.of_type(Positions))

    def _rows(self, node: NodeProto) -> int:
        if node.op_type in operators.INDEXING:
            reach = self._subject.ranges.get(node.input[1], ANY)
            return int(min(self._axis_size(node), reach.high - reach.low + 1))
        return max(self._shape(node.input[0]), default=0)

    def _starts_a_loop(self, name: str) -> bool:
        return any(node.op_type == "Loop" and node.input[1] == name for node in self._nodes)

    def _reaching(self, values: Iterable[str]) -> set[str]:
        """The inputs of the piece from which these values are computed."""
        values = set(values)
        inner = values - self._inputs
        behind = self._subject.model.flow.behind(inner, self._inputs, live_only=True)[1] if inner else set()
        return (values | behind) & self._inputs

    def _read_as_parameters(self) -> Iterator[str]:
        for node in self._nodes:
            slots = operators.PARAMETERS.get(node.op_type, ())
            yield from (name for position, name in enumerate(node.input) if position in slots)

    def _read_opaquely(self) -> Iterator[str]:
        """What goes into a subgraph, a function or an operator of another domain, where an integer may be anything."""
        for node in self._nodes:
            foreign = node.domain not in ("", "ai.onnx") and node.op_type not in operators.INDEXING
            if foreign or node.op_type in operators.CONTROL_FLOW:
                yield from reads(node)[1:] if node.op_type == "If" else reads(node)

    def _indices_stay_valid(self) -> bool:
        """They come from an operator whose results are valid whatever goes in."""
        by_rank = self._traits.op_types & {"TopK", "ArgMax", "ArgMin", "NonZero", "NonMaxSuppression"}
        return bool(by_rank) or self.clamps_its_indices

    @property
    def clamps_its_indices(self) -> bool:
        indices = [node.input[1] for node in self._nodes if node.op_type in operators.INDEXING]
        limits = [self._subject.ranges.get(name, ANY) for name in indices]
        clamped = all(each.low >= 0 and each.high < math.inf for each in limits)
        return bool(limits and self._traits.op_types & operators.CLAMPING) and clamped

    def _is_rooted(self, name: str) -> bool:
        return name in self._reaching(node.input[0] for node in self._nodes if node.op_type in operators.POSITIVE_ONLY)

    def _least_if_lowerable(self, name: str) -> int | None:
        """For lengths and coordinates that the piece reads as they are, and as nothing else."""
        leasts = []
        for node in (node for node in self._nodes if name in node.input):
            position, least = operators.LOWERABLE.get(node.op_type, (-1, 0))
            overwrites = node.op_type.startswith("Scatter") and attribute(node, "reduction", b"none") == b"none"
            if list(node.input).index(name) != position or overwrites:
                return None
            leasts.append(least)
        return max(leasts, default=None)

    def _levels(self, name: str) -> list[Level]:
        """Those that the other kinds of values do not reach. A heavy piece leaves more to them."""
        op_types, usual = self._traits.op_types, magnitude(self._natural[name])
        covered = (1e-3, 2 * usual) if self.light else (1e-6, 30 * max(usual, 1))
        smallest = _SMALLEST_HINT_IF_NARROW if self._traits.narrow else _SMALLEST_HINT
        levels = self.hints.levels(covered, math.inf if op_types & operators.DISPUTED_EPSILON else smallest)
        if op_types & operators.OVERFLOWING:
            levels.append(BELOW_OVERFLOW)
        scores = self._reaching(node.input[1] for node in self._nodes if node.op_type == "NonMaxSuppression")
        if name in scores or any(op_type.startswith(("Reduce", "Global")) for op_type in op_types):
            levels += self.hints.beside_steps()
        return levels
