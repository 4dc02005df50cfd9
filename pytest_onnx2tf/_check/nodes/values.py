"""The values of one whole run, computed a stretch at a time so that memory holds only a few."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Generic, Protocol, TypeVar

from pytest_onnx2tf._check.nodes.flow import Flow, Region, V
from pytest_onnx2tf._source.model import Array

T = TypeVar("T")

_BATCH_BYTES = 12 << 20
_MOST_IN_BATCH = 128
_FIRST_GROWTH = 16
"""Until some values have been seen, they are taken to be this many times the size of the inputs."""


class CannotRun(Exception):
    """One side refuses to load some regions, or to run them on some values."""


@contextlib.contextmanager
def refusal(*kinds: type[Exception]) -> Iterator[None]:
    """Turn the errors of a runtime or a reference into ``CannotRun``."""
    try:
        yield
    except kinds as error:
        raise CannotRun(str(error).strip()) from None


class Side(Protocol[V]):
    """The model or the file."""

    flow: Flow[V]

    def evaluate(self, region: Region[V], known: Mapping[V, Array]) -> dict[V, Array]:
        """Those of the region's outputs that are arrays."""

    def weight_bytes(self, steps: Iterable[int]) -> int: ...


class Values(Generic[V]):
    """What one side computes on one sample."""

    def __init__(self, side: Side[V], sample: Mapping[V, Array]) -> None:
        self._side: Side[V] = side
        self._sample: Mapping[V, Array] = sample
        self.known: dict[V, Array] = dict(sample)

    def fetch(self, wanted: Iterable[V]) -> dict[V, Array]:
        """Those of the values that are arrays. They stay in ``known``."""
        values = list(dict.fromkeys(wanted))
        if missing := [value for value in values if value not in self.known]:
            self._compute(missing)
        return {value: self.known[value] for value in values if value in self.known}

    def _compute(self, outputs: list[V]) -> None:
        flow = self._side.flow
        steps, inputs = flow.behind(outputs, self.known)
        # Sizes are taken now, so that nothing has to be computed again just to be measured.
        written = [value for index in steps for value in flow.steps[index].writes]
        for reader in {index for value in written for index in flow.shape_readers.get(value, ())} - steps:
            steps.add(reader)
            outputs += flow.steps[reader].writes
            written += flow.steps[reader].writes
        outputs += [v for index in steps if flow.steps[index].reads_shape for v in flow.steps[index].writes]
        region = Region(tuple(sorted(steps)), tuple(inputs.difference(written)), tuple(dict.fromkeys(outputs)))
        self.known |= self._side.evaluate(region, self.known)

    def batches(
        self, items: Sequence[T], needs: Callable[[T], Collection[V]], steps: Callable[[T], Iterable[int]]
    ) -> Iterator[Sequence[T]]:
        """Yield the items in order, a few at a time, with the values that they need in ``known``."""
        last_use = {value: position for position, item in enumerate(items) for value in needs(item)}
        typical = _FIRST_GROWTH * max((array.nbytes for array in self._sample.values()), default=0)
        start = 0
        while start < len(items):
            end, size = start, 0
            while end < min(len(items), start + _MOST_IN_BATCH) and size < _BATCH_BYTES:
                size += typical + self._side.weight_bytes(steps(items[end])) // 4
                end += 1
            needed = [value for item in items[start:end] for value in needs(item)]
            self.fetch(needed)
            yield items[start:end]
            typical = max((self.known[value].nbytes for value in needed if value in self.known), default=typical)
            for value in needed:
                if last_use[value] < end and value in self._side.flow.live and value not in self._sample:
                    self.known.pop(value, None)
            start = end

    def each(
        self, items: Sequence[T], needs: Callable[[T], Collection[V]], steps: Callable[[T], Iterable[int]]
    ) -> Iterator[T]:
        """``batches``, an item at a time."""
        return itertools.chain.from_iterable(self.batches(items, needs, steps))

    def stream(self, wanted: set[V]) -> Iterator[tuple[V, Array]]:
        """The wanted live values, in the order of computation."""
        flow = self._side.flow
        steps = [index for index in sorted(flow.behind(wanted, self._sample)[0]) if flow.is_live(index)]
        needs = functools.partial(_touched, flow, wanted)
        for index in self.each(steps, needs, lambda index: [index]):
            for value in flow.steps[index].writes:
                if value in wanted and value in self.known:
                    yield value, self.known[value]


def _touched(flow: Flow[V], wanted: set[V], index: int) -> list[V]:
    return sorted(wanted.intersection((*flow.steps[index].reads, *flow.steps[index].writes)))
