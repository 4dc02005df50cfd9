"""Judge a piece with quantized or float16 weights by what rounding those weights can do to its result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

import pytest_onnx2tf._check.nodes.bounds as bounds
from pytest_onnx2tf._check.nodes.excerpt import Dither, Form
from pytest_onnx2tf._check.nodes.file_side import Tensors
from pytest_onnx2tf._check.nodes.hard_values import Kind
from pytest_onnx2tf._check.nodes.noise import signs
from pytest_onnx2tf._check.nodes.operators import QUANTIZING_BY_RANGE, REQUANTIZING
from pytest_onnx2tf._check.nodes.pieces import Piece
from pytest_onnx2tf._check.nodes.subject import Subject
from pytest_onnx2tf._check.nodes.traits import Traits
from pytest_onnx2tf._source.model import Array, Sample

_DITHERS, _MOST_DITHERS = 4, 32
_PLAINLY = 10
"""An error this many times the bound needs no better estimate of the bound."""
_FAR = 3
"""Steps: ten standard deviations of the rounding error."""
_OF_MEDIAN = 3
_LEAST_LEVEL = 1 / 32
"""The sample may be quieter than those that calibrated the file."""


@dataclass(frozen=True)
class Dithering:
    """Arrays here have the draws along their first axis."""

    piece: Piece
    subject: Subject
    traits: Traits
    frozen: Tensors
    natural: Sample
    """The piece's inputs in a whole run."""

    def exceeds(self, kind: Kind, found: bounds.Errors, dither: Array) -> bool:
        """``dither`` is the squared movement of the result."""
        if kind is Kind.ROWS and not found.whole_numbers:  # Each row of a table is a slice of its own.
            rows = (-1, dither.shape[-1])
            found = replace(found, error=found.error.reshape(rows), magnitude=found.magnitude.reshape(rows))
            dither = dither.reshape(rows)
        return bounds.beyond_dither(found, dither, self.traits)

    def confirmed(self, kind: Kind, feeds: Sequence[Sample], actual: Array, found: bounds.Errors) -> Array | None:
        """The errors, if they are still too large when the bound comes from several dithers and not from one."""
        found = replace(found, error=self._away_from_kinks(found.error, feeds, actual))
        total, level = np.zeros_like(found.error), self._level()
        for count in range(1, _MOST_DITHERS + 1):
            shaken = self._a_step_off(feeds, count) if self.traits.op_types & QUANTIZING_BY_RANGE else feeds
            total += np.square(self._moved(Form.DITHERED, Dither(count, level=level), shaken, actual))
            if count % _DITHERS:
                continue
            if not self.exceeds(kind, found, total / count):
                return None
            # In a slice with few weights, the first dithers may all cancel by chance.
            generous = (_PLAINLY**2 * total + total.mean()) / count
            if not self.traits.amplifies and self.exceeds(kind, found, generous):
                break
        return found.error

    def is_wrong_on(self, kind: Kind, feeds: Sequence[Sample]) -> bool:
        """Run both sides on further values."""
        output, file = self.piece.output, self.subject.file
        run = self.subject.model.load([self.piece.model], feeds[:1])
        expected = np.stack([output.comparable(run([feed])[0][output.value], file) for feed in feeds])
        actual = self._read(self._run(Form.TWIN, Dither(), feeds), expected)
        if actual is None:
            return True
        found = bounds.errors(expected, actual, self.traits, file.last_grid(self.piece.file))
        return self.confirmed(kind, feeds, actual, found) is not None

    def moves_the_shape(self, feed: Sample, actual: Array) -> bool:
        """Whether the file's own rounding, or a range that stands for a clamp, decides how many results there are."""
        forms = (Form.DITHERED, Form.ROUNDED, Form.CLAMPED)
        return any(self._read(self._run(form, Dither(), [feed]), actual[None]) is None for form in forms)

    def movement(self, results: Sequence[Tensors], actual: Array) -> Array:
        """How far other results lie from the twin's."""
        other = self._read(results, actual)
        if other is None:
            return np.full(actual.shape, np.inf, np.float32)
        distance = np.abs(other.astype(np.float32, copy=False) - actual.astype(np.float32, copy=False))
        return distance if np.isfinite(distance.max()) else np.nan_to_num(distance, nan=0, posinf=0)

    def _a_step_off(self, feeds: Sequence[Sample], seed: int) -> list[Sample]:
        """For a model that rounds its own activations, which the twin does not."""
        rng = np.random.default_rng(seed)

        def shaken(array: Array) -> Array:
            step = (array.max(initial=0) - array.min(initial=0)) / 255
            return np.asarray(array + signs(array.shape, rng) * step, array.dtype)

        reals = [cut.value for cut in self.piece.inputs if self.natural[cut.value].dtype.kind == "f"]
        return [feed | {name: shaken(feed[name]) for name in reals} for feed in feeds]

    def _level(self) -> float:
        """The root mean square of the piece's inputs, as a share of their range."""
        shares = [_LEAST_LEVEL]
        for cut in self.piece.inputs:
            grid, array = self.subject.file.grid(cut.tensor), self.natural[cut.value]
            if not array.size or array.dtype.kind != "f":
                continue
            if grid is None:  # The piece quantizes it, to a range that holds about this much.
                array = np.nan_to_num(array, posinf=0, neginf=0)
                relative = array / (np.abs(array).max() or 1)
            else:
                relative = np.nan_to_num(grid.snapped(array)) / grid.reach
            shares.append(float(np.sqrt(np.square(relative).mean())))
        return max(shares)

    def _away_from_kinks(self, error: Array, feeds: Sequence[Sample], actual: Array) -> Array:
        """At a kink or a step, a small dither says nothing of what rounding does. A large one shows what it can."""
        if self.traits.integer_kernels:  # The file may saturate or round inside the piece just where the model does.
            as_rounded = self._run(Form.ROUNDED, Dither(), feeds)
            rounded, clamped = self.movement(as_rounded, actual), self._moved(Form.CLAMPED, Dither(), feeds, actual)
            if self.traits.op_types & REQUANTIZING:  # The twin lacks the model's rounding, which others may offset.
                rounded = np.maximum(rounded, _OF_MEDIAN * np.median(rounded))
            error = np.maximum(error - 1.5 * np.maximum(rounded, clamped), 0)
            error = np.where(self._lost_by_the_twin_alone(as_rounded, actual), 0, error)
            error = np.where(self._moved(Form.UNSATURATED, Dither(), feeds, actual) > 0, 0, error)
        for seed in () if self.traits.is_linear else range(_DITHERS):
            up, down = (self._moved(Form.DITHERED, Dither(seed, steps), feeds, actual) for steps in (_FAR, -_FAR))
            reach = np.maximum(up, down)
            error = np.where((reach > 2 * np.minimum(up, down)) & (error <= reach), 0, error)
        return error

    def _lost_by_the_twin_alone(self, as_rounded: Sequence[Tensors], actual: Array) -> Array:
        """Without the clamp for which a range stands, the twin overflows, or leaves a function's domain."""
        lost, undefined = np.isinf(actual), np.isnan(actual)
        if undefined.any() and (rounded := self._read(as_rounded, actual)) is not None:
            lost = lost | (undefined & np.isfinite(rounded))
        return lost

    def _moved(self, form: Form, dither: Dither, feeds: Sequence[Sample], actual: Array) -> Array:
        return self.movement(self._run(form, dither, feeds), actual)

    def _run(self, form: Form, dither: Dither, feeds: Sequence[Sample]) -> list[Tensors]:
        self.subject.watchdog.feed()
        file = self.subject.file.in_form(form)
        tensors = [self.piece.to_file(feed, self.frozen, file) for feed in feeds]
        run = file.load([self.piece.file], tensors[:1], dither)
        return [run([feed])[0] for feed in tensors]

    def _read(self, results: Sequence[Tensors], like: Array) -> Array | None:
        """None if they have another shape."""
        output, one = self.piece.output, np.asarray(like[0])
        arrays = [output.from_file(result[output.tensor], one, self.subject.file) for result in results]
        return bounds.stacked(arrays) if all(array.shape == one.shape for array in arrays) else None
