"""Stream the samples that a user gives, each in the model's own dtypes and layout."""

from __future__ import annotations

import inspect
import itertools
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from onnx2tf_converter._errors import OptionError, suggest
from onnx2tf_converter._graph import Array
from onnx2tf_converter._samples import fitting, stored
from onnx2tf_converter._samples.declaration import Declaration
from onnx2tf_converter._samples.sources import RawSample, Sources, is_array, single_array

DEFAULT_SAMPLES = 3
_TOO_LARGE = "Save smaller samples, or fix the batch with input_shapes so that a stack is split."


@dataclass(frozen=True)
class NamedSample:
    name: str
    """For messages: its file, or its place in what was given."""
    arrays: dict[str, Array]
    path: Path | None = None
    outputs: dict[str, Array] = field(default_factory=dict)
    """Those stored beside it, if they were asked for."""


@dataclass
class SampleReader:
    """Iterate over it once for the samples. Whatever is wrong with one raises ``OptionError`` when it is reached."""

    given: Any
    inputs: Mapping[str, Declaration]
    label: str = "inputs"
    """The option that gave them."""
    preprocess: Callable[[Path], Any] | None = None
    seed: int = 0
    calls: int | None = None
    """How often to call a function."""
    outputs: Mapping[str, Declaration] = field(default_factory=dict)
    wants_outputs: bool = False
    optional: Collection[str] = ()
    """Inputs that a sample may lack, and that a stack may give once for all its samples."""
    not_samples: Collection[Path] = ()

    def __post_init__(self) -> None:
        names = list(self.inputs), list(self.outputs)
        self._sources = Sources(*names, self.wants_outputs, self.preprocess, self.not_samples, self.optional)
        self._unused: dict[str, None] = {}
        self._stacked = 0

    def __iter__(self) -> Iterator[NamedSample]:
        found = False
        for raw in self._raw_samples():
            yield from self._samples(raw)
            found = True
        if not found:
            spent = "A generator can be read only once: give its function, or a list."
            raise OptionError(f"{self.label} holds no sample", hint=spent if isinstance(self.given, Iterator) else "")

    @property
    def total(self) -> int | None:
        """How many samples there are, as far as is known yet."""
        listed = self._sources.listed or (len(self.given) if isinstance(self.given, list) else 0)
        return (max(listed, 1) + self._stacked) if listed or self._stacked else None

    @property
    def notes(self) -> list[str]:
        notes = []
        if unused := ", ".join(map(repr, self._unused)):
            notes.append(f"The {self.label} also hold {unused}, which the model does not take.")
        if self.preprocess is not None and not self._sources.preprocessed:
            notes.append(f"preprocess reads only files, so the {self.label} were taken as they are.")
        return notes

    @property
    def warnings(self) -> list[str]:
        return list(self._sources.warnings())

    def _raw_samples(self) -> Iterator[RawSample]:
        if not callable(self.given):
            yield from self._guarded(self.label, lambda: self.given)
            return
        arguments = [np.random.default_rng(self.seed)] if takes_generator(self.given) else []
        for _ in range(self.calls or (DEFAULT_SAMPLES if arguments else 1)):
            yield from self._guarded(f"the result of {self.label}()", lambda: self.given(*arguments))

    def _guarded(self, origin: str, produce: Callable[[], Any]) -> Iterator[RawSample]:
        try:
            yield from self._sources.samples(produce(), origin)
        except OptionError:
            raise
        except Exception as error:  # The boundary to the user's function or generator.
            raise OptionError(f"{self.label} could not be read: {type(error).__name__}: {error}") from error

    def _samples(self, raw: RawSample) -> Iterator[NamedSample]:
        declared = {**self.outputs, **self.inputs} if self.wants_outputs else self.inputs
        values = self._by_name(raw, declared)
        columns = {name: self._column(value, declared[name], raw.origin) for name, value in values.items()}
        count = max((column.count for column in columns.values()), default=1)
        self._check_counts(columns, count, raw.origin)
        stored.check_size(sum(column.size for column in columns.values()), f"a sample of {raw.origin}", _TOO_LARGE)
        self._stacked += count - 1
        streams = {name: column.arrays(count) for name, column in columns.items()}
        for number in range(count):
            arrays = {name: next(stream) for name, stream in streams.items()}
            yield NamedSample(
                f"{raw.origin}[{number}]" if count > 1 else raw.origin,
                {name: array for name, array in arrays.items() if name in self.inputs},
                raw.path,
                {name: array for name, array in arrays.items() if self.wants_outputs and name in self.outputs},
            )

    def _by_name(self, raw: RawSample, wanted: Collection[str]) -> dict[str, Any]:
        """The values that are wanted, in the model's order."""
        values = raw.values if isinstance(raw.values, Mapping) else self._by_position(raw)
        unknown = [name for name in values if name not in wanted]
        missing = [name for name in wanted if name not in values and name not in self.optional]
        missing_inputs = [name for name in missing if name in self.inputs]
        if missing_inputs and unknown:
            complaint = f"{raw.origin} names {unknown[0]!r}, which is not an input of the model"
            raise OptionError(complaint, hint=suggest(unknown[0], missing_inputs))
        if missing_inputs:
            raise OptionError(f"{raw.origin} lacks the model's input {', '.join(map(repr, missing_inputs))}")
        if missing:
            hint = "Save it beside the inputs as output_K.pb or NAME.npy, or under its name in the .npz file."
            raise OptionError(f"{raw.origin} has no stored output {missing[0]!r}", hint=hint)
        self._unused |= dict.fromkeys(name for name in unknown if name not in self.outputs)
        return {name: values[name] for name in (*self.inputs, *wanted) if name in values}

    def _by_position(self, raw: RawSample) -> dict[str, Any]:
        required = [name for name in self.inputs if name not in self.optional]
        for names in (list(self.inputs), required):
            if len(raw.values) == len(names):
                return dict(zip(names, raw.values))
        listed = ", ".join(map(repr, self.inputs))
        raise OptionError(
            f"{raw.origin} holds {len(raw.values)} array(s), but the model takes {len(self.inputs)}: {listed}"
        )

    def _column(self, value: Any, declared: Declaration, origin: str) -> _Column:
        if declared.dtype is None:
            return _Column(1, 0, False, lambda: iter([value]))
        dtype, is_input = declared.dtype, declared.name in self.inputs
        label = f"{origin}: the {'input' if is_input else 'output'} {declared.name!r}"
        lazy = _as_lazy(value, dtype, label)
        split = fitting.split_of(lazy.shape, declared, label)
        return _Column(
            split.count,
            fitting.sample_bytes(split.shape, dtype, lazy.dtype),
            lazy.size == 1 or declared.name in self.optional,
            lambda: (fitting.cast(split.arranged(part), dtype, label) for part in lazy.parts(split.count)),
        )

    @staticmethod
    def _check_counts(columns: Mapping[str, _Column], count: int, origin: str) -> None:
        if any(column.count != count and not (column.count == 1 and column.shared) for column in columns.values()):
            counts = ", ".join(f"{column.count} of {name!r}" for name, column in columns.items())
            raise OptionError(f"{origin} is read as a stack of samples, but it holds {counts}")


@dataclass(frozen=True)
class _Column:
    """One tensor's values in each sample of a stack."""

    count: int
    size: int
    """The bytes for one sample."""
    shared: bool
    """One value may serve every sample, as a sample rate does."""
    read: Callable[[], Iterator[Array]]

    def arrays(self, count: int) -> Iterator[Array]:
        return self.read() if self.count == count else itertools.repeat(next(self.read()))


def _as_lazy(value: Any, dtype: np.dtype[Any], label: str) -> stored.LazyArray:
    if isinstance(value, stored.LazyArray):
        return value
    if dtype.kind == "O":
        return stored.LazyArray.of(np.asarray(value, dtype))
    if isinstance(value, str | os.PathLike):
        return single_array(Path(value))[1]
    return stored.LazyArray.of(as_array(value, label))


def as_array(value: Any, label: str) -> Array:
    """Lists, numbers and other libraries' tensors too."""
    # PyTorch refuses to hand over a tensor that has a gradient.
    plain = value.detach() if is_array(value) and hasattr(value, "detach") else value
    try:
        return np.asarray(plain)
    except (ValueError, TypeError) as error:
        raise OptionError(f"{label} is not an array: {error}") from None


def takes_generator(given: Any) -> bool:
    """Whether it is a function that draws its values from a seeded NumPy generator."""
    if not callable(given):
        return False
    parameters = inspect.signature(given).parameters.values()
    return any(p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters)
