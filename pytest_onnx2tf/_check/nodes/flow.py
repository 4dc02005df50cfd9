"""The flow of values through a graph, the same for an ONNX model (values are names) and a file (they are indices)."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

V = TypeVar("V", str, int)


@dataclass(frozen=True)
class Step(Generic[V]):
    """A node or an operator."""

    reads: tuple[V, ...]
    writes: tuple[V, ...]
    reads_shape: bool = False
    """Its result depends on the shape of what it reads, and not on the content."""
    erratic: bool = False
    """It may give another result each time: it is random, or has state."""
    sizing: tuple[V, ...] = ()
    """Those of ``reads`` that only say how large the result is."""
    selects: bool = False
    """The size of its result depends on the content of what it reads."""
    rearranges: bool = False
    """Its result is the first value that it reads, in another shape, order or type."""


@dataclass(frozen=True)
class Region(Generic[V]):
    """Steps that can run by themselves, given ``inputs`` and ``frozen``."""

    steps: tuple[int, ...]
    inputs: tuple[V, ...]
    outputs: tuple[V, ...]
    frozen: tuple[V, ...] = ()
    """Values that follow from sizes outside the region, and so are the same whatever the inputs hold."""


class Flow(Generic[V]):
    """Steps go by their position, and are in topological order."""

    def __init__(self, steps: Sequence[Step[V]], inputs: Iterable[V], rounded: Iterable[V] = ()) -> None:
        self.steps: Sequence[Step[V]] = steps
        self.inputs: set[V] = set(inputs)
        self.producer: dict[V, int] = {value: index for index, step in enumerate(steps) for value in step.writes}
        self.live: set[V] = set(self.inputs)
        """The values that depend on what the inputs hold."""
        self.measured: dict[V, frozenset[V]] = {}
        """For a value that depends on sizes alone, the live values whose sizes those are."""
        self._rounded: set[V] = set(rounded)
        """The constants that are stored coarsely, and what follows from them without being live."""
        self.shape_readers: dict[V, list[int]] = defaultdict(list)
        for index, step in enumerate(steps):
            self._classify(index, step)

    def _classify(self, index: int, step: Step[V]) -> None:
        live = [value for value in step.reads if value in self.live]
        if step.erratic or (live and not step.reads_shape):
            self.live.update(step.writes)
            return
        if not step.reads_shape and not self._rounded.isdisjoint(step.reads):
            self._rounded.update(step.writes)
        for value in live:
            self.shape_readers[value].append(index)
        sources = frozenset(live).union(*(self.measured.get(value, ()) for value in step.reads))
        if sources:
            self.measured.update(dict.fromkeys(step.writes, sources))

    def is_live(self, step: int) -> bool:
        return not self.live.isdisjoint(self.steps[step].writes)

    def original(self, value: V) -> V:
        """The value of which this one is a rearranged copy, or else itself."""
        while value in self.producer and self.steps[self.producer[value]].rearranges:
            value = self.steps[self.producer[value]].reads[0]
        return value

    def behind(
        self, values: Iterable[V], stop: Container[V], *, live_only: bool = False, data_only: bool = False
    ) -> tuple[set[int], set[V]]:
        """The steps that compute ``values``, and the inputs and members of ``stop`` from which they do."""
        steps: set[int] = set()
        reached: set[V] = set()
        pending = list(values)
        while pending:
            index = self.producer.get(pending.pop())
            if index is None or index in steps:
                continue
            steps.add(index)
            if live_only and (self.steps[index].reads_shape or not self.is_live(index)):
                continue
            for value in self.steps[index].reads:
                if data_only and value in self.steps[index].sizing:
                    continue
                if value in stop or value in self.inputs:
                    reached.add(value)
                elif not live_only or value in self.live:
                    pending.append(value)
        return steps, reached

    def region(self, output: V, stop: Collection[V]) -> Region[V]:
        """What computes ``output`` from the values in ``stop``, with the steps that prepare its constants."""
        steps, inputs = self.behind([output], stop, live_only=True)
        inner = {value for index in steps for value in self.steps[index].writes}
        frozen: set[V] = set()
        pending = [value for index in steps for value in self.steps[index].reads]
        while pending:
            value = pending.pop()
            index = self.producer.get(value)
            if value in inputs or index in steps:
                continue
            # A size measured inside the region may change with the inputs' content, as after NonZero.
            for selection in self._selections(value, inner, inputs):
                steps.add(selection)
                inner.update(self.steps[selection].writes)
            fixed_by_sizes = value in self.measured and inner.isdisjoint(self.measured[value])
            # The rows of a quantized position table are read inside the region, whose bound must allow for them.
            if value in self.live or (fixed_by_sizes and value not in self._rounded):
                frozen.add(value)
            elif index is not None:
                steps.add(index)
                pending += self.steps[index].reads
        return Region(tuple(sorted(steps)), tuple(sorted(inputs)), (output,), tuple(sorted(frozen)))

    def _selections(self, size: V, inner: set[V], inputs: set[V]) -> list[int]:
        """The steps that select from a region's values, though the region only measures their results for ``size``."""
        measured = (value for value in self.measured.get(size, ()) if value in self.producer and value not in inputs)
        selecting = (index for index in map(self.producer.__getitem__, measured) if self.steps[index].selects)
        return [index for index in selecting if all(v in inner or v in inputs for v in self.steps[index].reads)]
