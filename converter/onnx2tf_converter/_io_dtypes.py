"""The `io_dtype` option: which dtype each input and output of the file is to have."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from onnx2tf_converter import _core as c
from onnx2tf_converter._errors import OptionError, suggest
from onnx2tf_converter._int32 import narrow_ports
from onnx2tf_converter._lower.model import CoreModel

IoDtype: TypeAlias = str | Mapping[str, str] | Iterable[str | Mapping[str, str]]

# By `quantize`, what a float32 input or output may be. The first is the default.
_FOR_REALS: dict[str | None, tuple[str, ...]] = {"int8": ("int8", "uint8", "float32"), "int16": ("int16", "float32")}
_FOR_INT64 = ("int64", "int32")
_ALL = ("float32", "int8", "uint8", "int16", *_FOR_INT64)


@dataclass(frozen=True)
class IoDtypes:
    for_reals: tuple[str, ...]
    """Those that the precision allows."""
    for_all: tuple[str, ...]
    by_name: Mapping[str, str]

    @property
    def has_int32(self) -> bool:
        return "int32" in (*self.for_all, *self.by_name.values())

    def asked(self, name: str, value: ir.Value) -> str | None:
        """The dtype that the user gave for an input or output, if any."""
        allowed = {ir.DataType.FLOAT: self.for_reals, ir.DataType.INT64: _FOR_INT64}.get(value.dtype, ())  # type: ignore[arg-type]
        if name not in self.by_name:
            return next((dtype for dtype in self.for_all if dtype in allowed), None)
        assert value.dtype is not None
        own = str(value.dtype.numpy())
        if self.by_name[name] not in (*allowed, own):
            raise OptionError(
                f"io_dtype cannot make {name!r}, which is {own}, {self.by_name[name]}",
                hint=f"It can be {' or '.join(allowed or [own])}.",
            )
        return self.by_name[name]


def read_io_dtypes(io_dtype: IoDtype | None, quantize: str | None) -> IoDtypes:
    for_reals = _FOR_REALS.get(quantize, ("float32",))
    is_one = isinstance(io_dtype, str | Mapping) or not isinstance(io_dtype, Iterable)
    entries: list[Any] = [io_dtype] if is_one else list(io_dtype or ())
    for_all = tuple(_name(entry) for entry in entries if entry is not None and not isinstance(entry, Mapping))
    by_name = {name: _name(dtype) for entry in entries if isinstance(entry, Mapping) for name, dtype in entry.items()}
    for dtype in (*for_all, *by_name.values()):
        if dtype not in _ALL:
            raise OptionError(f"{dtype!r} is not a dtype for io_dtype", hint=suggest(dtype, _ALL))
        if dtype not in (*for_reals, *_FOR_INT64):
            needed = next(mode for mode, dtypes in _FOR_REALS.items() if dtype in dtypes)
            raise OptionError(f"io_dtype={dtype!r} needs quantize={needed!r}")
    for rivals in (for_reals, _FOR_INT64):
        if len(named := sorted(set(for_all).intersection(rivals))) > 1:
            raise OptionError(f"io_dtype has both {' and '.join(named)}", hint="Give them by name: {'x': 'uint8'}.")
    return IoDtypes(for_reals, for_all, by_name)


def _name(dtype: object) -> str:
    return dtype.__name__ if isinstance(dtype, type) and issubclass(dtype, np.generic) else str(dtype)


def ports_of(core: CoreModel) -> list[tuple[str, ir.Value]]:
    """The inputs and the outputs, with their names."""
    return [*zip(core.input_names, core.graph.inputs), *zip(core.output_names, core.graph.outputs)]


def narrow_int64(core: CoreModel, dtypes: IoDtypes) -> None:
    """Make int32 of the int64 inputs and outputs for which that is asked."""
    names = [*core.input_names, *core.output_names]
    if unknown := [name for name in dtypes.by_name if name not in names]:
        raise OptionError(
            f"io_dtype names {unknown[0]!r}, which is no input or output", hint=suggest(unknown[0], names)
        )
    narrowed = {name for name, value in ports_of(core) if dtypes.asked(name, value) == "int32" and _is_int64(value)}
    if not narrowed:
        return
    narrow_ports(
        core.graph,
        [position for position, name in enumerate(core.input_names) if name in narrowed],
        [position for position, name in enumerate(core.output_names) if name in narrowed],
    )
    c.note(f"{', '.join(map(repr, sorted(narrowed)))}: int32 in the file, so values must stay below 2**31.")


def _is_int64(value: ir.Value) -> bool:
    return value.dtype == ir.DataType.INT64
