"""Other sizes for a piece. Nothing declares which sizes its weights fix, so each change is tried on the reference."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pytest_onnx2tf._source.model import Array, Sample
from pytest_onnx2tf._source.references import Evaluator, Reference, ReferenceFailed
from pytest_onnx2tf.strategies._pieces.survey import Observed
from pytest_onnx2tf.strategies._tensor import DrawnShape

_BATCHES = (1, 1, 2, 3)


@dataclass(frozen=True)
class Sizing:
    shapes: Mapping[str, DrawnShape]
    """Of the piece's inputs."""
    targets: Mapping[str, Array]
    """The constants that spell out a shape, as a Reshape's does."""

    def changes(self, old: int, new: int, axis: int | None = None) -> Iterator[Sizing]:
        """With `new` for `old` in the inputs, at `axis` or anywhere, and with each way to suit the targets to that."""

        def changed(shape: DrawnShape) -> DrawnShape:
            return tuple(new if size == old and axis in (None, at) else size for at, size in enumerate(shape))

        shapes = {name: changed(shape) for name, shape in self.shapes.items()}
        if shapes == self.shapes:
            return
        same_places = {name: np.array(changed(tuple(sizes)), sizes.dtype) for name, sizes in self.targets.items()}
        yield Sizing(shapes, same_places)
        if self.targets and old > 1:
            # A target may also hold the size as a factor, once or twice, as in height * width.
            for times in (1, 2):
                yield Sizing(
                    shapes, {name: _refactored(sizes, old**times, new**times) for name, sizes in self.targets.items()}
                )


def _refactored(sizes: Array, old: int, new: int) -> Array:
    return np.where((sizes > 0) & (sizes % old == 0), sizes // old * new, sizes)


@dataclass(frozen=True)
class OpenPiece:
    model: bytes
    """It takes its inputs at any size, takes the targets as inputs too, and gives the result of every node."""
    inputs: Mapping[str, Observed]
    targets: Mapping[str, Array]
    windows: Sequence[tuple[str, Sequence[int]]]
    """Values that are pooled, each with the smallest sides that it may have."""


def run_at_other_sizes(reference: Reference, piece: OpenPiece, seed: int, max_side: int) -> Sample | None:
    """For the worker: the inputs, targets and results of a run, or None if the piece does not run even as it was."""
    try:
        search = _Search(reference.load(piece.model), piece, seed)
    except ReferenceFailed:
        return None
    rng = random.Random(seed)
    kind, common = rng.choice(("equal", "equal", "free", "free", "ones")), rng.randint(min(2, max_side), max_side)

    def wishes() -> list[int]:
        """A stride or a number of heads may need an even size."""
        size = common if kind == "equal" else rng.randint(min(2, max_side), max_side)
        rounder = [side for side in (2 * math.ceil(size / 2), 8 * math.ceil(size / 8)) if side <= max_side]
        return list(dict.fromkeys([1 if kind == "ones" and rng.random() < 0.4 else size, size, *rounder]))

    # The largest first, since every later trial is then cheap.
    for old in sorted({size for x in piece.inputs.values() for size in x.shape if size > 1}, reverse=True):
        search.change(old, wishes())
    if kind != "equal":
        # Sizes that have moved together, as height and width do, may be free to differ.
        for shape in list(search.sizing.shapes.values()):
            repeated = [axis for axis, size in enumerate(shape) if size > 1 and size in shape[:axis]]
            for axis in repeated[-1:]:
                search.change(shape[axis], wishes()[:1], axis)
    search.change(1, [min(rng.choice(_BATCHES), max_side)], axis=0)
    return search.values or search.run(search.sizing)


class _Search:
    def __init__(self, evaluate: Evaluator, piece: OpenPiece, seed: int) -> None:
        self._evaluate, self._piece, self._seed = evaluate, piece, seed
        self.sizing = Sizing({name: x.shape for name, x in piece.inputs.items()}, piece.targets)
        self.values: Sample | None = None

    def change(self, old: int, wishes: list[int], axis: int | None = None) -> None:
        """Adopt the first wish at which the piece runs, if there is one."""
        for new in wishes:
            for sizing in self.sizing.changes(old, new, axis):
                if values := self.run(sizing):
                    self.sizing, self.values = sizing, values
                    return

    def run(self, sizing: Sizing) -> Sample | None:
        rng = np.random.default_rng(self._seed)
        sample = {name: x.like(sizing.shapes[name], rng) for name, x in self._piece.inputs.items()}
        sample |= sizing.targets
        try:
            results = self._evaluate(sample)
        except ReferenceFailed:
            return None
        # Below a kernel's size a result may be empty, and a row that is masked whole has no softmax.
        if any(not y.size or (y.dtype.kind == "f" and np.isnan(y).any()) for y in results.values()):
            return None
        values = sample | results
        pooled = [(values[name].shape[2:], least) for name, least in self._piece.windows if name in values]
        return values if all(np.greater_equal(sides, least).all() for sides, least in pooled) else None
