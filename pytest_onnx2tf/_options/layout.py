"""The order of the axes at a file's inputs and outputs."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from pytest_onnx2tf._errors import UsageError, suggest

Permutation: TypeAlias = tuple[int, ...]
"""A file holds ``array.transpose(permutation)``."""
LayoutName: TypeAlias = Literal["onnx", "channels_last", "either"]
LayoutArgument: TypeAlias = str | Mapping[str, str | Sequence[int]]
"""An ``io_layout`` as users write it, and as converters take it."""

_NAMES: tuple[LayoutName, ...] = ("onnx", "channels_last", "either")


def identity(rank: int) -> Permutation:
    return tuple(range(rank))


def channels_last(rank: int) -> Permutation:
    return (0, *range(2, rank), 1) if rank >= 3 else identity(rank)


def layout_name(perm: Permutation) -> str:
    """How records and baselines spell a permutation."""
    if perm == identity(len(perm)):
        return "onnx"
    return "channels_last" if perm == channels_last(len(perm)) else ",".join(map(str, perm))


@dataclass(frozen=True)
class IoLayout:
    """What a user or a converter has said of the layouts. The default says nothing."""

    general: LayoutName | None = None
    by_name: Mapping[str, LayoutName | Permutation] = field(default_factory=dict)

    @classmethod
    def parse(cls, given: object) -> IoLayout:
        """Read an ``io_layout``, or raise ``UsageError``."""
        if given is None:
            return cls()
        if isinstance(given, Mapping):
            return cls(by_name={name: _tensor_layout(f"io_layout[{name!r}]", item) for name, item in given.items()})
        return cls(_name("io_layout", given))

    @property
    def is_given(self) -> bool:
        return self.general is not None or bool(self.by_name)

    def accepts_either(self, name: str) -> bool:
        return self.by_name.get(name, self.general) == "either"

    def permutation(self, name: str, rank: int) -> Permutation | None:
        """The layout of one tensor, or None if this leaves it open."""
        if self.general == "channels_last":
            # It speaks of ranks 4 and 5. Converters differ about rank 3.
            if rank == 3:
                return None
            return channels_last(rank) if rank in (4, 5) else identity(rank)
        layout = self.by_name.get(name, self.general)
        if layout == "onnx":
            return identity(rank)
        if layout == "channels_last":
            return channels_last(rank)
        return layout if isinstance(layout, tuple) else None

    def to_write(self) -> LayoutArgument:
        """What to ask of a converter. "either" says what is accepted, so it asks for nothing."""
        if self.by_name:
            return {name: "onnx" if layout == "either" else layout for name, layout in self.by_name.items()}
        return "channels_last" if self.general == "channels_last" else "onnx"


AS_IN_ONNX = IoLayout("onnx")


def _name(label: str, given: object) -> LayoutName:
    for name in _NAMES:
        if isinstance(given, str) and given == name:
            return name
    raise UsageError(f"{label} cannot be {given!r}. {suggest(given, _NAMES)}")


def _tensor_layout(label: str, given: object) -> LayoutName | Permutation:
    if not isinstance(given, list | tuple):
        return _name(label, given)
    if not all(isinstance(axis, numbers.Integral) for axis in given) or sorted(given) != list(range(len(given))):
        raise UsageError(f"{label} is not a permutation: {tuple(given)}.")
    return tuple(map(int, given))
