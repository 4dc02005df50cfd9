"""Read the inputs that a user gives, in any of their forms, and hold them to the model's interface."""

from __future__ import annotations

import inspect
import os
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from pytest_onnx2tf._errors import UsageError, suggest
from pytest_onnx2tf._source.model import Array, Declaration, Sample
from pytest_onnx2tf._text import shape_text

DEFAULT_SAMPLES = 3
_SUFFIXES = (".npy", ".npz", ".pb")

Raw = tuple[str, Any]
"""Where a sample comes from, and its values: a mapping by name, or a list in the model's order."""


def read_samples(
    given: Any, specs: Mapping[str, Declaration], *, seed: int = 0, count: int | None = None
) -> list[Sample]:
    """Return the samples in the model's layout, or raise ``UsageError``."""
    raws = _called(given, specs, seed, count) if callable(given) else _raw_samples(given, specs, "inputs")
    samples = [_sample(values, specs, origin) for origin, values in raws]
    if not samples:
        raise UsageError("inputs holds no sample.")
    return samples


def takes_generator(given: Any) -> bool:
    """Whether ``inputs`` is a function that draws its values from our seed."""
    if not callable(given):
        return False
    parameters = inspect.signature(given).parameters.values()
    return any(p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters)


def _called(
    function: Callable[..., Any], specs: Mapping[str, Declaration], seed: int, count: int | None
) -> Iterator[Raw]:
    arguments = [np.random.default_rng(seed)] if takes_generator(function) else []
    for _ in range(count or (DEFAULT_SAMPLES if arguments else 1)):
        yield from _raw_samples(function(*arguments), specs, "the result of inputs()")


def _raw_samples(given: Any, specs: Mapping[str, Declaration], origin: str) -> Iterator[Raw]:
    if isinstance(given, str | os.PathLike):
        yield from _from_path(Path(given), specs)
    elif isinstance(given, Mapping):
        yield origin, given
    elif _is_array(given):
        yield origin, [given]
    elif isinstance(given, Iterable) and not isinstance(given, bytes):
        items = list(given)
        if len(specs) > 1 and items and all(map(_is_array, items)):
            yield origin, items
        else:
            for number, item in enumerate(items):
                yield from _raw_samples(item, specs, f"{origin}[{number}]")
    else:
        raise UsageError(f"{origin} must be arrays by name, a path, a list of those or a function, not {given!r:.60}.")


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__")


def _in_order(paths: Iterable[Path]) -> list[Path]:
    """Sorted so that input_2 comes before input_10."""
    return sorted(paths, key=lambda p: [int(t) if i % 2 else t for i, t in enumerate(re.split(r"(\d+)", p.name))])


def _from_path(path: Path, specs: Mapping[str, Declaration]) -> Iterator[Raw]:
    if not path.exists():
        raise UsageError(f"The inputs {path} do not exist.")
    if not path.is_dir():
        yield str(path), _read_file(path)
        return
    found = list(_from_folder(path, specs))
    if not found:
        raise UsageError(f"The folder {path} holds no inputs: no .npy, .npz or .pb file, nor a folder of them.")
    yield from found


def _from_folder(folder: Path, specs: Mapping[str, Declaration]) -> Iterator[Raw]:
    entries = _in_order(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    data_sets = [entry for entry in entries if entry.name.startswith("test_data_set_") and entry.is_dir()]
    files = [e for e in entries if e.suffix in _SUFFIXES and not re.fullmatch(r"output_\d+\.pb", e.name)]
    numbered = [file for file in files if re.fullmatch(r"input_\d+\.pb", file.name)]
    if data_sets or not files:
        for child in data_sets or filter(Path.is_dir, entries):
            yield from _from_folder(child, specs)
        if not specs and not data_sets:
            yield str(folder), []
    elif len(specs) == 1 or all(file.suffix == ".npz" for file in files):
        yield from ((str(file), _read_file(file)) for file in files)
    elif numbered and {file.stem for file in numbered} != set(specs):
        yield str(folder), numbered
    else:
        yield str(folder), {file.stem: file for file in files}


def _read_file(path: Path) -> Mapping[str, Array] | list[Array]:
    if path.suffix not in _SUFFIXES:
        raise UsageError(f"{path} is not an .npy, .npz or .pb file.")
    try:
        if path.suffix == ".pb":
            return [onnx.numpy_helper.to_array(onnx.load_tensor(path), base_dir=str(path.parent))]
        with path.open("rb") as stream:
            if stream.read(23) == b"version https://git-lfs":
                raise ValueError("it is a Git LFS pointer. Run `git lfs pull`")
            stream.seek(0)
            loaded = np.load(stream, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return [loaded]
            arrays = dict(loaded)
    except (OSError, EOFError, ValueError, TypeError, KeyError, DecodeError, zipfile.BadZipFile) as error:
        reason = "it is not a NumPy file of plain arrays" if "pickle" in str(error) else error
        raise UsageError(f"The inputs {path} cannot be read: {reason}.") from None
    unnamed = all(re.fullmatch(r"arr_\d+", name) for name in arrays)
    return list(arrays.values()) if unnamed else arrays


def _sample(values: Mapping[str, Any] | Sequence[Any], specs: Mapping[str, Declaration], origin: str) -> Sample:
    if not isinstance(values, Mapping):
        if len(values) != len(specs):
            names = ", ".join(map(repr, specs))
            raise UsageError(f"{origin} holds {len(values)} array(s), but the model takes {len(specs)}: {names}.")
        values = dict(zip(specs, values))
    for name in values:
        if name not in specs:
            raise UsageError(f"{origin} names {name!r}, which is not an input of the model. {suggest(name, specs)}")
    if missing := [name for name in specs if name not in values]:
        raise UsageError(f"{origin} lacks the model's input {', '.join(map(repr, missing))}.")
    return {name: _conformed(values[name], spec, origin) for name, spec in specs.items()}


def _conformed(value: Any, spec: Declaration, origin: str) -> Array:
    if spec.dtype is None:
        return value
    array = _as_array(value, spec.dtype, f"{origin}: {spec.name!r}")
    if array.dtype != spec.dtype:
        raise UsageError(
            f"{origin}: the input {spec.name!r} has dtype {array.dtype}, but the model takes {spec.dtype}. "
            f"Cast it with .astype({spec.dtype.name!r})."
        )
    if not spec.accepts(array.shape):
        moved = np.moveaxis(array, -1, 1) if array.ndim >= 3 else array
        if not spec.accepts(moved.shape):
            raise UsageError(
                f"{origin}: the input {spec.name!r} has shape {shape_text(array.shape)}, "
                f"but the model takes {spec.shape_text}."
            )
        array = moved
    return np.array(array, order="C")  # A copy: a generator may yield one buffer again and again.


def _as_array(value: Any, dtype: np.dtype[Any], label: str) -> Array:
    if dtype.kind == "O":
        return np.asarray(value, dtype)
    if isinstance(value, str | os.PathLike):
        arrays = _read_file(Path(value))
        if len(arrays) != 1:
            raise UsageError(f"{label} needs one array, but {value} holds {len(arrays)}.")
        value = next(iter(arrays.values() if isinstance(arrays, Mapping) else arrays))
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise UsageError(f"{label} is not an array: {error}") from None
    # Python's numbers have no dtype of their own.
    if not _is_array(value) and array.dtype.kind in "biuf":
        cast = array.astype(dtype)
        return cast if dtype.kind == "f" or np.array_equal(cast, array) else array
    return array
