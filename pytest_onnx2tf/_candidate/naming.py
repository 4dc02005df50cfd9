"""Which of the candidate's inputs or outputs stands for which of the model's."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

_NUMBERED = re.compile(r"(?:serving_default_)?(?:input|output|arg)s?_(\d+)(?::0)?")


@dataclass(frozen=True)
class Pairing:
    """The position of each name's port in the file."""

    positions: Mapping[str, int]
    guessed: Sequence[str] = ()
    """Those that were not found by name, if there was more than one way to pair them."""
    method: str = ""
    """How those were paired, in words."""

    def by_shape(self, fits: Callable[[str, int], bool]) -> Pairing:
        """If a guessed pair does not fit, the pairing in which all do. Those of one shape stay in their order."""
        if all(fits(name, self.positions[name]) for name in self.guessed):
            return self
        free = [self.positions[name] for name in self.guessed]
        options = {name: [position for position in free if fits(name, position)] for name in self.guessed}
        found: dict[str, int] = {}
        for name in sorted(options, key=lambda name: len(options[name])):
            left = [position for position in options[name] if position not in found.values()]
            if not left:
                return self
            found[name] = left[0]
        return Pairing({**self.positions, **found}, self.guessed, "by their shapes, in another order than the file's")


def pair(names: Sequence[str], tensor_names: Sequence[str], aliases: Sequence[str | None]) -> Pairing:
    """By name, in the signature or the tensors; then by the number in ``output_N``; then in order."""
    found = _by_name(names, tensor_names, aliases)
    numbers = _numbers(aliases) or _numbers(tensor_names)
    if len(found) < len(names) == len(numbers):
        found = {}  # A converter numbered them all, so an ``output_1`` that the model has too is chance.
    names_left = [name for name in names if name not in found]
    ports_left = [position for position in range(len(tensor_names)) if position not in found.values()]
    if len(names_left) != len(ports_left):
        return Pairing(found)
    method = "in order"
    if all(position in numbers for position in ports_left):
        ports_left.sort(key=numbers.__getitem__)
        method = "by the numbers in their names"
    return Pairing(found | dict(zip(names_left, ports_left)), names_left if len(names_left) > 1 else (), method)


def _by_name(names: Sequence[str], tensor_names: Sequence[str], aliases: Sequence[str | None]) -> dict[str, int]:
    found: dict[str, int] = {}
    spellings: tuple[Callable[[str], str], ...] = (str, _respelt)
    for spell in spellings:
        for labels in (aliases, tensor_names):
            for name in (name for name in names if name not in found):
                free = ((position, label) for position, label in enumerate(labels) if position not in found.values())
                matches = [position for position, label in free if label and spell(label) == spell(name)]
                if len(matches) == 1 or (matches and spell is str):
                    found[name] = matches[0]
    return found


def _respelt(name: str) -> str:
    """A name without what converters add to it or replace in it."""
    return re.sub(r"[\W_]", "", re.sub(r"^serving_default_|:0$", "", name))


def _numbers(labels: Sequence[str | None]) -> dict[int, int]:
    """By position, the number in each label that is only a number."""
    matches = (_NUMBERED.fullmatch(label or "") for label in labels)
    return {position: int(match[1]) for position, match in enumerate(matches) if match}
