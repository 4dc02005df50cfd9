"""Inputs for a user's model, at sizes that it accepts.

A model does not declare that its height must divide by 32. So drawn sizes are tried on the reference, and those that
it rejects are moved to the nearest that it takes. No example is ever discarded.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Iterator, Sequence

from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from pytest_onnx2tf._check.expectation import NoReference, expect
from pytest_onnx2tf._check.generated import SampleGenerator
from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._inputs.generating import generate
from pytest_onnx2tf._options.options import Options
from pytest_onnx2tf._source.converter_errors import as_usage_errors
from pytest_onnx2tf._source.model import Model, ModelLike, Sample
from pytest_onnx2tf._source.references import Reference
from pytest_onnx2tf._worker.client import TaskFailed, Worker

Sizes = tuple[int, ...]
"""One size for each of the model's open dimensions."""

_STRIDES = (2, 4, 8, 32)
_MAX_BATCH = 4
_MAX_ELEMENTS = 1 << 24
# The generator has a few styles of values, which it picks by the number of the sample.
_STYLES = 4


def model_inputs(model: ModelLike, *, max_side: int = 64) -> st.SearchStrategy[Sample]:
    """Dicts of inputs for `model`, a path, bytes or a `ModelProto`, with its open sizes drawn.

    A batch is drawn from 1 to 4 and other sizes from 1 to `max_side`; they go above that only if the model needs it.
    """
    if max_side < 1:
        raise InvalidArgument(f"max_side={max_side} must be 1 or more.")
    sizer = _Sizer(model)
    wishes = st.tuples(*(st.integers(1, min(_MAX_BATCH, max_side) if batch else max_side) for batch in sizer.is_batch))
    return st.builds(sizer.sample, wishes.map(functools.cache(sizer.nearest)), st.integers(0, 2**16))


def first_accepted(model: Model) -> tuple[Reference, Sample]:
    """A reference that runs the model, and a generated sample on which it does."""
    options = Options(samples=1)
    try:
        start = SampleGenerator(model, options).start
        with as_usage_errors(), Worker(options.timeout) as worker, expect(worker, model, start) as known:
            assert known.reference is not None
            return known.reference, known.samples.first[0].sample.arrays
    except NoReference as error:
        raise UsageError(f"Cannot draw inputs for {model.label}. {error}") from None


class _Sizer:
    def __init__(self, model: ModelLike) -> None:
        self._model, self._options = Model(model), Options(samples=1)
        self._reference, known = first_accepted(self._model)
        self._known_shapes = {name: array.shape for name, array in known.items()}
        # Unnamed sizes that the known sample ties together stay tied, as tokens and their mask must.
        self._open: dict[Hashable, list[tuple[str, int]]] = {}
        for name, spec in self._model.inputs.items():
            for axis, size in enumerate(self._known_shapes[name]):
                declared = spec.dims[axis] if spec.dims is not None else None
                if not isinstance(declared, int):
                    self._open.setdefault(declared or (axis, size), []).append((name, axis))
        self._known = tuple(self._known_shapes[name][axis] for (name, axis), *_ in self._open.values())
        self.is_batch = [size == 1 for size in self._known]
        self._verdicts = {self._known: True}

    def sample(self, sizes: Sizes, seed: int) -> Sample:
        return generate(self._model, self._shapes(sizes), seed, [seed % _STYLES], {})[0]

    def nearest(self, wish: Sizes) -> Sizes:
        """The wish or something like it, if the model takes that; else the known sizes, changed one at a time."""
        for sizes in self._like(wish):
            if self._accepts(sizes):
                return sizes
        sizes = self._known
        for position in range(len(wish)):
            trials = ((*sizes[:position], like[position], *sizes[position + 1 :]) for like in self._like(wish))
            sizes = next(filter(self._accepts, trials), sizes)
        return sizes

    def _like(self, wish: Sizes) -> Iterator[Sizes]:
        def with_sides(sides: Sequence[int]) -> Sizes:
            return tuple(size if batch else side for size, side, batch in zip(wish, sides, self.is_batch))

        yield wish
        for stride in _STRIDES:
            rounded = [math.ceil(size / stride) * stride for size in wish]
            yield with_sides(rounded)
        yield with_sides([max(rounded, default=0)] * len(wish))
        yield with_sides([known + more for known, more in zip(self._known, rounded)])

    def _shapes(self, sizes: Sizes) -> dict[str, tuple[int, ...]]:
        placed = {place: size for places, size in zip(self._open.values(), sizes) for place in places}
        return {
            name: tuple(placed.get((name, axis), size) for axis, size in enumerate(shape))
            for name, shape in self._known_shapes.items()
        }

    def _accepts(self, sizes: Sizes) -> bool:
        if sizes not in self._verdicts:
            small = all(math.prod(shape) <= _MAX_ELEMENTS for shape in self._shapes(sizes).values())
            self._verdicts[sizes] = small and self._runs(sizes)
        return self._verdicts[sizes]

    def _runs(self, sizes: Sizes) -> bool:
        try:
            with Worker(self._options.timeout) as worker:
                (result,) = worker.call(self._reference.run, self._model.source, [self.sample(sizes, 0)])
        except TaskFailed:
            return False
        # A size below a kernel's may give an empty result instead of an error.
        return not isinstance(result, str) and all(array.size for array in result.values())
