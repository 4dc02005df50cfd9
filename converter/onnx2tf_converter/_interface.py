"""The shapes and layouts that the user asks for at a model's inputs and outputs."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

from onnx2tf_converter._errors import ConversionError, OptionError, suggest

if TYPE_CHECKING:
    import onnx

WantedLayouts: TypeAlias = str | Mapping[str, str | Sequence[int]]
InputShapes: TypeAlias = Mapping[str, Sequence[int | str | None]]

_LAYOUTS = ("onnx", "channels_last")


def io_permutations(
    io_layout: WantedLayouts, ranks: Mapping[str, int], later: Iterable[str] = ()
) -> dict[str, tuple[int, ...]]:
    """For each input and output, the permutation that turns the ONNX tensor into the file's.

    `later` names those whose ranks are not known yet, so that a misspelt name is refused before the work starts.
    """
    known = [*ranks, *later]
    if isinstance(io_layout, Mapping):
        for name in io_layout:
            if name not in known:
                raise OptionError(f"io_layout names {name!r}, which is no input or output", hint=suggest(name, known))
        by_name = io_layout
    else:
        _check_layout(io_layout)
        by_name = {name: io_layout for name, rank in ranks.items() if rank in (4, 5)}
    return {name: _permutation(name, by_name.get(name, "onnx"), rank) for name, rank in ranks.items()}


def _permutation(name: str, layout: str | Sequence[int], rank: int) -> tuple[int, ...]:
    if isinstance(layout, list | tuple):
        if not all(isinstance(axis, numbers.Integral) for axis in layout) or sorted(layout) != list(range(rank)):
            raise OptionError(f"{name!r} has rank {rank}, and {tuple(layout)} is no permutation of its axes")
        return tuple(map(int, layout))
    _check_layout(layout)
    if layout == "onnx":
        return tuple(range(rank))
    if rank < 3:
        raise OptionError(f"{name!r} has rank {rank}, and channels_last needs rank 3 or more")
    return (0, *range(2, rank), 1)


def input_sizes(inputs: Iterable[onnx.ValueInfoProto], input_shapes: InputShapes | None) -> dict[str, list[int | None]]:
    """Each input's sizes, with None for those that stay dynamic."""
    declared = {info.name: _declared_sizes(info) for info in inputs}
    if not isinstance(input_shapes, Mapping | None):
        raise OptionError(f"input_shapes must map input names to shapes, not be a {type(input_shapes).__name__}")
    for name, shape in (input_shapes or {}).items():
        if name not in declared:
            raise OptionError(f"input_shapes names {name!r}, which is no input", hint=suggest(name, declared))
        declared[name] = _narrowed(name, declared[name], shape)
    sizes = {}
    for name, known in declared.items():
        if known is None:
            raise ConversionError(
                f"input {name!r} has no declared rank", hint="Give its shape with input_shapes (--shape)."
            )
        sizes[name] = known
    return sizes


def _check_layout(layout: object) -> None:
    if layout not in _LAYOUTS:
        raise OptionError(f"{layout!r} is not an io_layout", hint=suggest(layout, _LAYOUTS))


def _declared_sizes(info: onnx.ValueInfoProto) -> list[int | None] | None:
    if not info.type.HasField("tensor_type"):
        raise ConversionError(
            f"input {info.name!r} is not a tensor", hint="Export the model with plain tensors as its inputs."
        )
    if not info.type.tensor_type.HasField("shape"):
        return None
    dims = info.type.tensor_type.shape.dim
    return [dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in dims]


def _narrowed(name: str, declared: list[int | None] | None, shape: Sequence[int | str | None]) -> list[int | None]:
    is_sequence = isinstance(shape, Iterable) and not isinstance(shape, str)
    if not is_sequence or not all(isinstance(size, numbers.Integral | str | None) for size in shape):
        raise OptionError(f"the shape of {name!r} must be a sequence of sizes, not {shape!r}")
    given = [None if size is None or isinstance(size, str) or size == -1 else int(size) for size in shape]
    if any(size is not None and size < 0 for size in given):
        raise OptionError(f"the shape {list(shape)} of {name!r} has a negative size", hint="Only -1 means dynamic.")
    if declared is None:
        return given
    if len(given) != len(declared) or any(None not in pair and pair[0] != pair[1] for pair in zip(given, declared)):
        shown = ", ".join("?" if size is None else str(size) for size in declared)
        raise OptionError(
            f"the shape {list(shape)} does not fit input {name!r}, which is [{shown}]",
            hint="Give shapes in ONNX's axis order; only dynamic sizes can be set.",
        )
    return [fixed if size is None else size for size, fixed in zip(given, declared)]
