"""Choose the nodes of a piece, and turn any of them into a model with inputs."""

from __future__ import annotations

import functools
import itertools
import math
import random
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import onnx
from onnx import helper

from onnx2tf_fixtures import Case
from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._source.graph import attribute
from pytest_onnx2tf._source.model import Array, Model, ModelLike, Sample, StoredModel
from pytest_onnx2tf._worker.client import TaskFailed, Worker
from pytest_onnx2tf.strategies._pieces.resizing import OpenPiece, run_at_other_sizes
from pytest_onnx2tf.strategies._pieces.survey import TIMEOUT, Survey, survey_of
from pytest_onnx2tf.strategies._space import allowed_operators, check_counts

# Which input of each operator spells out the shape of its result.
_TARGET_INPUTS = {"Reshape": 1, "Expand": 1, "Resize": 3}
# A node with more weights than this, such as a vocabulary's table, is seldom drawn: its piece takes seconds.
_MANY_WEIGHTS, _ODDS_OF_MANY_WEIGHTS = 3_000_000, 0.05
_ATTEMPTS = 30
_SMALLER_SIDES = (2, 4)


@dataclass(frozen=True)
class PieceRecipe:
    seed: int
    max_nodes: int
    max_side: int


@dataclass(frozen=True, eq=False)
class DrawnPiece:
    """Nodes of the user's model, and their values in one run at the drawn sizes."""

    survey: Survey
    positions: tuple[int, ...]
    values: Mapping[str, Array]

    def __len__(self) -> int:
        return len(self.positions)

    def case(self, kept: Collection[int] | None = None) -> Case:
        """The graph of the nodes at the indices `kept`, or of all. What the others gave is fed to it."""
        positions = self.positions if kept is None else [self.positions[index] for index in sorted(kept)]
        inputs, constants = _boundary(self.survey, positions, self.values)
        read = {name for at in positions for name in self.survey.reads(at)}
        outputs = [_open_sizes(y, self.values[y]) for y in _results(self.survey, positions) if y not in read]
        graph = self.survey.graph
        # A target that was stored in the model gives way to the one for these sizes.
        model = graph.build([graph.nodes[at] for at in positions], inputs | constants, outputs, constants)
        del model.graph.input[len(inputs) :]
        return Case(model, inputs)

    def second_sample(self) -> Sample | None:
        """A piece has fixed sizes."""
        return None

    def connected(self, kept: Sequence[int]) -> list[int]:
        """The largest group among the indices `kept` that hangs together."""
        survey = self.survey
        groups: list[list[int]] = []
        for index in kept:
            at = self.positions[index]
            linked = {*survey.neighbours[at], *survey.preparing[at]}
            joined = [group for group in groups if any(self.positions[other] in linked for other in group)]
            groups = [group for group in groups if group not in joined] + [[*itertools.chain(*joined), index]]
        computing = [group for group in groups if any(self.positions[n] in survey.computing for n in group)]
        return max(computing, key=len, default=[len(self) - 1])


@dataclass(frozen=True)
class Pieces:
    """The pieces that may be cut from one model."""

    model: StoredModel
    operators: frozenset[str]
    max_nodes: int
    max_side: int

    @classmethod
    def of(
        cls, model: ModelLike, operators: Iterable[str] | None, exclude: Iterable[str], max_nodes: int, max_side: int
    ) -> Pieces:
        check_counts(max_nodes=max_nodes, max_side=max_side)
        source = Model(model).source
        survey = survey_of(source)
        if not survey.computing:
            raise UsageError(f"Cannot cut {survey.label}: none of its nodes computes a tensor from its inputs.")
        positions = {*survey.computing, *itertools.chain(*survey.preparing.values())}
        known = sorted({survey.graph.nodes[at].op_type for at in positions})
        return cls(source, allowed_operators(operators, exclude, known), max_nodes, max_side)

    def recipe(self, rng: random.Random, scale: float = 1.0, wishes: object = ()) -> PieceRecipe:
        """The model decides which operators meet, so `wishes` cannot be granted."""
        count = rng.randint(min(2, self.max_nodes), self.max_nodes)
        return PieceRecipe(rng.getrandbits(64), max(1, math.ceil(count * scale)), self.max_side)

    def nodes(self, recipe: PieceRecipe) -> Sequence[onnx.NodeProto]:
        survey = survey_of(self.model)
        return [survey.graph.nodes[at] for at in self._choose(survey, random.Random(recipe.seed), recipe.max_nodes)]

    def draw(self, recipe: PieceRecipe) -> DrawnPiece:
        survey, rng = survey_of(self.model), random.Random(recipe.seed)
        for _ in range(_ATTEMPTS):
            positions = self._choose(survey, rng, recipe.max_nodes)
            if values := _run(survey, positions, rng.getrandbits(32), recipe.max_side):
                return DrawnPiece(survey, positions, values)
        raise UsageError(f"Cannot cut {survey.label}: none of {_ATTEMPTS} pieces runs by itself.")

    def simpler(self, recipe: PieceRecipe) -> Iterator[PieceRecipe]:
        return (replace(recipe, max_side=side) for side in _SMALLER_SIDES if side < recipe.max_side)

    def _choose(self, survey: Survey, rng: random.Random, count: int) -> tuple[int, ...]:
        nodes, heavy = survey.graph.nodes, rng.random() < _ODDS_OF_MANY_WEIGHTS

        def fits(at: int) -> bool:
            return nodes[at].op_type in self.operators and (heavy or _weights(survey, at) <= _MANY_WEIGHTS)

        starts = [at for at in survey.computing if fits(at)]
        starts = starts or [at for at in survey.computing if nodes[at].op_type in self.operators]
        if not starts:
            raise UsageError(f"Cannot cut {survey.label}: {', '.join(sorted(self.operators))} only prepare weights.")
        if rng.random() < 0.5:
            # An operator that the model has once is then as likely as one that it has in every layer.
            op_type = rng.choice(sorted({nodes[at].op_type for at in starts}))
            starts = [at for at in starts if nodes[at].op_type == op_type]
        chosen = [rng.choice(starts)]
        while len(chosen) < count:
            # Weights come with the nodes that prepare them, and then the piece grows in any direction.
            for around in (survey.preparing, survey.neighbours):
                if free := [other for at in chosen for other in around[at] if other not in chosen and fits(other)]:
                    chosen.append(rng.choice(free))
                    break
            else:
                break
        return tuple(sorted(chosen))


@functools.lru_cache(maxsize=8192)
def _weights(survey: Survey, position: int) -> int:
    constants = [name for name in survey.reads(position) if name not in survey.graph.live]
    stored = survey.graph.initializers
    return sum(math.prod(stored[name].dims if name in stored else survey.observed[name].shape) for name in constants)


def _results(survey: Survey, positions: Iterable[int]) -> list[str]:
    return [name for at in positions for name in survey.graph.nodes[at].output if name]


def _outside(survey: Survey, positions: Collection[int]) -> list[str]:
    """What the nodes read and do not compute."""
    results = _results(survey, positions)
    return [x for x in dict.fromkeys(x for at in positions for x in survey.reads(at)) if x not in results]


def _boundary(survey: Survey, positions: Collection[int], values: Mapping[str, Array]) -> tuple[Sample, Sample]:
    """The inputs of these nodes, and those of their constants that are not stored in the model as they are."""
    inputs, constants = {}, {}
    for name in _outside(survey, positions):
        if name in survey.graph.live:
            inputs[name] = values[name]
        elif name in values:
            constants[name] = values[name]
        elif name not in survey.graph.initializers:
            constants[name] = _constant(survey, name)
    return inputs, constants


def _constant(survey: Survey, name: str) -> Array:
    if name in survey.graph.initializers:
        return onnx.numpy_helper.to_array(survey.graph.initializers[name])
    return survey.observed[name].values.reshape(survey.observed[name].shape)


def _open_sizes(name: str, array: Array) -> onnx.ValueInfoProto:
    """Some sizes depend on the data, so only the rank is declared."""
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), [None] * array.ndim)


def _pool_windows(nodes: Iterable[onnx.NodeProto]) -> list[tuple[str, list[int]]]:
    """Each pool's input, and the sides that it needs. ONNX Runtime pools over less, though the spec does not."""
    windows = []
    for node in nodes:
        if node.op_type.endswith("Pool") and (kernel := attribute(node, "kernel_shape")):
            pads = attribute(node, "pads", [0] * 2 * len(kernel))
            dilations = attribute(node, "dilations", [1] * len(kernel))
            extents = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations)]
            windows.append((node.input[0], [n - a - b for n, a, b in zip(extents, pads, pads[len(kernel) :])]))
    return windows


def _run(survey: Survey, positions: Sequence[int], seed: int, max_side: int) -> Sample | None:
    graph, outside = survey.graph, _outside(survey, positions)
    nodes = [graph.nodes[at] for at in positions]
    inputs = {name: survey.observed[name] for name in outside if name in graph.live}
    spelt = {name for node in nodes if (at := _TARGET_INPUTS.get(node.op_type)) for name in node.input[at : at + 1]}
    targets = {name: _constant(survey, name) for name in outside if name in spelt and name not in inputs}
    fed = {name: x.values[:0].reshape([0] * len(x.shape)) if x.shape else x.values[0] for name, x in inputs.items()}
    others = {name: _constant(survey, name) for name in outside if name not in {*inputs, *targets, *graph.initializers}}
    model = graph.build(nodes, fed | targets, _results(survey, positions), others)
    for info, array in zip(model.graph.input, fed.values()):
        info.CopyFrom(_open_sizes(info.name, array))
    piece = OpenPiece(model.SerializeToString(), inputs, targets, _pool_windows(nodes))
    try:
        with Worker(TIMEOUT) as worker:
            return worker.call(run_at_other_sizes, survey.reference, piece, seed, max_side)
    except TaskFailed:
        return None
