"""Choose each graph by what the campaign has compared so far, and by how often its graphs fail.

Example N is chosen from the results of the examples up to some way before N, and from no others. So the choice is the
same however many workers there are, and in whichever order they finish.
"""

from __future__ import annotations

import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import onnx

from pytest_onnx2tf._fuzz.cause import Cause
from pytest_onnx2tf._fuzz.sources import Pair, Source

Feature = tuple[str, ...]
"""An operator; an operator and its reader; or an operator, one of its attributes and roughly its value."""

# Smaller graphs are cheaper to draw, so there are more of them to choose from.
_CANDIDATES_OF_FULL_SIZE, _WISHES = 2, 3
_SHORTEST_LAG, _LONGEST_LAG = 4, 64
# A failure hides whatever else the graph would have shown, so graphs shrink until about a third of them fail.
_FIRST_SCALE, _SMALLEST_SCALE, _AFTER_A_PASS, _AFTER_A_FAILURE = 0.5, 0.15, 1.1, 0.83
# What was in a graph that could not be compared is worth another try.
_WORTH_OF_A_TRY = 0.5
_NODES_OF_OVERHEAD = 6


def pairs_of(nodes: Sequence[onnx.NodeProto]) -> frozenset[Pair]:
    producers = {name: node.op_type for node in nodes for name in node.output if name}
    return frozenset((producers[name], node.op_type) for node in nodes for name in node.input if name in producers)


def features_of(nodes: Sequence[onnx.NodeProto]) -> frozenset[Feature]:
    own = {feature for node in nodes for feature in _own_features(node)}
    return frozenset(own | pairs_of(nodes))


def _own_features(node: onnx.NodeProto) -> Iterator[Feature]:
    yield (node.op_type,)
    yield node.op_type, "inputs", str([bool(name) for name in node.input[:6]])
    for attribute in node.attribute:
        # Of a list of sizes, what matters is the largest and whether they are all alike.
        sizes = attribute.ints or [attribute.i]
        value = (attribute.s, max(sizes) if max(sizes) < 4 else "large", len(set(sizes)) == 1)
        yield node.op_type, attribute.name, str(value)


@dataclass(frozen=True)
class _Outcome:
    features: frozenset[Feature]
    cause: Cause


class Steering:
    def __init__(self, source: Source, seed: int) -> None:
        self._source, self._seed = source, seed
        self._operators = sorted(source.operators)
        self._counts: dict[Feature, float] = defaultdict(float)
        self._tried: Counter[str] = Counter()
        self._compared: Counter[str] = Counter()
        self._scale = _FIRST_SCALE
        self._features: dict[int, frozenset[Feature]] = {}
        self._outcomes: dict[int, _Outcome] = {}
        self._learnt = 0
        """The examples before this one have had their effect."""
        self.causes: frozenset[Cause] = frozenset()
        """Of those examples."""

    @staticmethod
    def results_needed(number: int) -> int:
        """How many results, from the first on, must be in before this example can be chosen."""
        return max(0, number + 1 - min(_SHORTEST_LAG + number // 4, _LONGEST_LAG))

    def choose(self, number: int) -> Any:
        """The recipe of this example. Call it for each number in turn."""
        while self._learnt < self.results_needed(number):
            self._learn(self._outcomes.pop(self._learnt))
            self._learnt += 1
        rng = random.Random(f"{self._seed}/{number}")
        count = round(_CANDIDATES_OF_FULL_SIZE / max(self._scale, 0.4))
        recipes = [self._source.recipe(rng, self._scale, self._wishes(rng)) for _ in range(count)]
        candidates = [(recipe, self._source.nodes(recipe)) for recipe in recipes]
        recipe, nodes = max(candidates, key=lambda candidate: self._novelty(candidate[1]))
        # Until its result is in, the graph counts as compared, so that the next ones look elsewhere.
        self._features[number] = features_of(nodes)
        for feature in self._features[number]:
            self._counts[feature] += 1
        return recipe

    def record(self, number: int, cause: Cause) -> None:
        self._outcomes[number] = _Outcome(self._features.pop(number), cause)

    def _learn(self, outcome: _Outcome) -> None:
        operators = [feature[0] for feature in outcome.features if len(feature) == 1]
        self._tried.update(operators)
        # A fault of one operator that comes again shows nothing new, and hides whatever else the graph had.
        is_repeat = outcome.cause in self.causes and len(outcome.cause.operators) == 1
        self.causes |= {outcome.cause}
        if outcome.cause.was_compared:
            self._compared.update(name for name in operators if not (is_repeat and name in outcome.cause.operators))
        else:
            for feature in outcome.features:
                self._counts[feature] -= 1 - _WORTH_OF_A_TRY
        scale = self._scale * (_AFTER_A_PASS if outcome.cause.kind == "pass" else _AFTER_A_FAILURE)
        self._scale = min(max(scale, _SMALLEST_SCALE), 1.0)

    def _novelty(self, nodes: Sequence[onnx.NodeProto]) -> float:
        """What is new in a graph, for what it costs to check. Sorting keeps the sum the same in every process."""
        worth = sorted(1 / (1 + self._counts[feature]) ** 2 for feature in features_of(nodes))
        return sum(worth) * min(self._odds(node.op_type) for node in nodes) / (len(nodes) + _NODES_OF_OVERHEAD)

    def _odds(self, op_type: str) -> float:
        """That a graph with this operator can show something new. It is no use to ask for one that never does."""
        return (self._compared[op_type] + 1) / (self._tried[op_type] + 1)

    def _wishes(self, rng: random.Random) -> list[Pair]:
        """Pairs that have not been compared, of operators that seldom have."""
        weights = [self._odds(name) / (1 + self._counts[(name,)]) ** 0.75 for name in self._operators]
        drawn = rng.choices(self._operators, weights, k=4 * _WISHES)
        return [pair for pair in zip(drawn[::2], drawn[1::2]) if self._counts[pair] < 1][:_WISHES]
