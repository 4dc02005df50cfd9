"""Run the file on the examples, and compare its outputs. The first examples also settle the layouts."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pytest_onnx2tf._candidate.interface import Binding, Link, feed
from pytest_onnx2tf._check.compared import ComparedOutput, ComparedSample
from pytest_onnx2tf._check.expectation import Example, fed_back
from pytest_onnx2tf._check.scores.plan import Criteria
from pytest_onnx2tf._compare.criteria import mask_for
from pytest_onnx2tf._compare.measures import compare
from pytest_onnx2tf._options.layout import layout_name
from pytest_onnx2tf._options.options import Options
from pytest_onnx2tf._source.model import Array, Declaration
from pytest_onnx2tf._worker.loaded import Loaded

_MOST_ARRANGEMENTS = 8
# More than any difference of cosines, so that a failure is further off than any pass.
_FAILURE_DISTANCE = 2.0

FileOutputs = Sequence[Array]
"""Of one sample, as the file gives them."""


@dataclass(frozen=True)
class Arrangement:
    """One choice of layouts, and the first samples compared under it."""

    inputs: Sequence[Link]
    outputs: Mapping[str, Link]
    first: Sequence[ComparedSample]

    @property
    def passed(self) -> bool:
        return all(sample.passed for sample in self.first)

    @property
    def open_links(self) -> list[Link]:
        """Those whose shapes fit both layouts."""
        return [link for link in (*self.inputs, *self.outputs.values()) if link.other is not None]

    @property
    def open_layouts(self) -> dict[str, str]:
        return {link.spec.name: layout_name(link.perm) for link in self.open_links}


@dataclass(frozen=True)
class FileRunner:
    loaded: Loaded[Sequence[Array], list[Array]]
    binding: Binding
    criteria: Criteria
    options: Options

    def arrange(self, first: Sequence[Example]) -> tuple[Arrangement, list[str]]:
        """Settle the layouts, and return what there is to say about them."""
        chosen = self._best(first, explore=False)
        if not chosen.open_links:
            return chosen, []
        names = ", ".join(map(repr, chosen.open_layouts))
        if all(link.either for link in chosen.open_links):
            verb = "the file matches with" if chosen.passed else "the nearest was"
            return chosen, [f"Both layouts fit {names}; {verb} io_layout={chosen.open_layouts}."]
        note = f"Both layouts fit {names}, so the check assumed io_layout={chosen.open_layouts}."
        if not chosen.passed and (other := self._best(first, explore=True)).passed:
            return chosen, [f"{note} The file agrees with io_layout={other.open_layouts}: set that if it is meant."]
        return chosen, [f"{note} Set io_layout to say which is meant, or to 'either'."]

    def run(self, batch: Sequence[Example], layouts: Arrangement, last: ComparedSample) -> list[ComparedSample]:
        """With ``feedback`` a batch is one step, and the file's state comes from its own outputs on the ``last``."""
        samples = [fed_back(example.sample, last.actual, self.options.feedback or {}) for example in batch]
        results = self.loaded.map([feed(layouts.inputs, sample.arrays) for sample in samples])
        compared = []
        for example, result in zip(batch, results):
            outputs = {name: self._compared(name, layouts.outputs.get(name), example, result) for name in self._names}
            compared.append(ComparedSample(example, outputs))
        return compared

    @property
    def _names(self) -> Sequence[str]:
        return list(self.criteria.by_output)

    def _best(self, first: Sequence[Example], *, explore: bool) -> Arrangement:
        """The first arrangement that passes, or else the nearest. ``explore`` tries layouts that nobody allowed."""
        tried = []
        for inputs in itertools.islice(_input_choices(self.binding.inputs, explore), _MOST_ARRANGEMENTS):
            tried.append(self._arranged(first, inputs, explore))
            if tried[-1].passed and self.criteria.decide_on_one_sample:
                return tried[-1]
        return min(tried, key=lambda each: sum(_distance([s.outputs[n] for s in each.first]) for n in self._names))

    def _arranged(self, first: Sequence[Example], inputs: Sequence[Link], explore: bool) -> Arrangement:
        results = self.loaded.map([feed(inputs, example.sample.arrays) for example in first])
        expected = {name: Declaration(name, array.dtype, array.shape) for name, array in first[0].expected.items()}
        links = {link.spec.name: link for link in self.binding.outputs(expected, results[0])}

        def column(name: str, link: Link | None) -> list[ComparedOutput]:
            return [self._compared(name, link, example, result) for example, result in zip(first, results)]

        columns = {name: column(name, links.get(name)) for name in self._names}
        for name, link in links.items():
            is_settled = self.criteria.decide_on_one_sample and all(each.comparison.passed for each in columns[name])
            if link.other and (link.either or explore) and not is_settled:
                flipped = column(name, link.flipped())
                if _distance(flipped) < _distance(columns[name]):
                    links[name], columns[name] = link.flipped(), flipped
        compared = [
            ComparedSample(example, {name: outputs[position] for name, outputs in columns.items()})
            for position, example in enumerate(first)
        ]
        return Arrangement(inputs, links, compared)

    def _compared(self, name: str, link: Link | None, example: Example, result: FileOutputs) -> ComparedOutput:
        actual = link.from_file(result[link.position], example.expected[name].ndim) if link else None
        return self.compared(name, example, actual)

    def compared(self, name: str, example: Example, actual: Array | None) -> ComparedOutput:
        """``actual`` is in real numbers and in the model's layout."""
        expected = example.expected[name]
        keep = mask_for(self.options, name, example.sample.arrays, expected.shape)
        return ComparedOutput(actual, keep, compare(name, expected, actual, self.criteria.by_output[name], keep))


def _distance(outputs: Sequence[ComparedOutput]) -> float:
    """How far one output is from the reference, on its worst sample."""
    comparisons = [output.comparison for output in outputs]
    cosine = min(-1.0 if comparison.cosine is None else comparison.cosine for comparison in comparisons)
    penalty = 0.0 if all(comparison.passed for comparison in comparisons) else _FAILURE_DISTANCE
    return penalty + 1 - cosine


def _input_choices(links: Sequence[Link], explore: bool) -> Iterator[list[Link]]:
    """No input flipped, then all that may be, since files are mostly consistent, then the mixtures."""
    free = [link.position for link in links if link.other is not None and (link.either or explore)]
    for count in dict.fromkeys([0, len(free), *range(1, len(free))]):
        for flipped in itertools.combinations(free, count):
            yield [link.flipped() if link.position in flipped else link for link in links]
