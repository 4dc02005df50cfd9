"""Fan a list of files or of runtimes out into one check for each."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_onnx2tf._options.declaration import Tag, declarations, tagged
from pytest_onnx2tf._options.options import GateOptions
from pytest_onnx2tf._options.paths import portable_name
from pytest_onnx2tf._text import one_line

_LISTED = tagged(GateOptions, Tag.ONE_CHECK_EACH)


@dataclass(frozen=True)
class Variant:
    """One of the checks that a set of keywords asks for."""

    keywords: Mapping[str, Any]
    label: str
    """What tells it from the others, such as ``builtin``. Empty if there are no others."""
    other_labels: tuple[str, ...]
    """What it is called when the lists are longer or shorter, the most specific first."""

    def named(self, name: str) -> str:
        """Return ``name``, with the label if there is one."""
        return f"{name}[{self.label}]" if self.label else name


def fan_out(keywords: Mapping[str, Any], root: Path) -> list[Variant]:
    """Return a variant for each file on each runtime."""
    choices = {name: _choices(name, keywords.get(name), root) for name in _LISTED}
    variants = []
    for combination in itertools.product(*choices.values()):
        labels = dict(zip(choices, combination))
        chosen = {name: choices[name][label] for name, label in labels.items() if name in keywords}
        own = "-".join(label for name, label in labels.items() if len(choices[name]) > 1)
        others = tuple(label for label in _subsets(list(filter(None, combination))) if label != own)
        variants.append(Variant({**keywords, **chosen}, own, others))
    return variants


def _choices(name: str, given: Any, root: Path) -> dict[str, Any]:
    """Return the distinct values of one keyword, by label."""
    if given is None:
        return {declarations(GateOptions)[name].default_text: None}
    choices: dict[str, Any] = {}
    for number, value in enumerate(given if isinstance(given, list | tuple) else [given], start=1):
        if value not in choices.values():
            label = one_line(_label(value, root) or name)
            choices[f"{label}{number}" if label in choices else label] = value
    return choices


def _label(value: object, root: Path) -> str:
    if isinstance(value, Path):
        return portable_name(value, [root])
    return value if isinstance(value, str) else getattr(value, "__name__", "")


def _subsets(labels: Sequence[str]) -> list[str]:
    return ["-".join(some) for count in range(len(labels), -1, -1) for some in itertools.combinations(labels, count)]
