"""The typed, validated settings behind ``check_parity``'s keywords. Imports only the standard library."""

# ruff: noqa: RUF009  (_option is dataclasses.field with a validator)

from __future__ import annotations

import dataclasses
import numbers
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from pytest_onnx2tf._errors import UsageError, suggest

T = TypeVar("T")
PerOutput: TypeAlias = Mapping[str, T] | T | None
"""One value for every output, or a mapping by output name."""
Shapes = Mapping[str, tuple[int, ...]]
FilePath = str | os.PathLike[str]

RUNTIMES = ("xnnpack", "builtin", "fp16", "gpu", "gpu_fp16", "tensorflow")
LAYOUTS = ("onnx", "channels_last", "either")
CRITERIA = ("atol", "rtol", "min_cosine", "min_snr", "top_k", "class_axis", "min_agreement", "mask", "compare")
_BYTES_PER_UNIT = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}


Validator = Callable[[str, Any], Any]


def _expect(what: str, accepts: Callable[[Any], bool], convert: Callable[[Any], Any] = lambda v: v) -> Validator:
    def validate(name: str, value: Any) -> Any:
        if not accepts(value):
            raise UsageError(f"{name} must be {what}, not {value!r:.80}.")
        return convert(value)

    return validate


def _is_number(value: Any, kind: type = numbers.Real) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool) and value == value


def _integer(least: int) -> Validator:
    return _expect(f"an integer of {least} or more", lambda v: _is_number(v, numbers.Integral) and v >= least, int)


def _between(low: float, high: float) -> Validator:
    return _expect(f"a number from {low} to {high}", lambda v: _is_number(v) and low <= v <= high, float)


_number = _expect("a number", _is_number, float)
_non_negative = _expect("a number of 0 or more", lambda v: _is_number(v) and v >= 0, float)
_positive = _expect("a number above 0", lambda v: _is_number(v) and v > 0, float)
_flag = _expect("True or False", lambda v: isinstance(v, bool))
_function = _expect("a function", callable)
_path = _expect("a path", lambda v: isinstance(v, str | os.PathLike))
_file = _expect("a path or the file's bytes", lambda v: isinstance(v, str | os.PathLike | bytes | bytearray))
_keywords = _expect("a mapping of keywords", lambda v: isinstance(v, Mapping), dict)


def _anything(name: str, value: Any) -> Any:
    return value


def _one_of(choices: Collection[str]) -> Validator:
    def validate(name: str, value: Any) -> Any:
        if not isinstance(value, str) or value not in choices:
            raise UsageError(f"{name} cannot be {value!r}. {suggest(value, choices)}")
        return value

    return validate


def _by_name(validate: Validator) -> Validator:
    def validate_each(name: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: validate(f"{name}[{key!r}]", item) for key, item in value.items()}
        return validate(name, value)

    return validate_each


def _is_shape(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(_is_number(size, numbers.Integral) and size >= 0 for size in value)


def _io_layout(name: str, value: Any) -> Any:
    if not isinstance(value, Mapping):
        return _one_of(LAYOUTS)(name, value)
    return {
        key: tuple(item) if _is_shape(item) else _one_of(LAYOUTS)(f"{name}[{key!r}]", item)
        for key, item in value.items()
    }


def _shapes(name: str, value: Any) -> Shapes:
    if not isinstance(value, Mapping) or not all(map(_is_shape, value.values())):
        raise UsageError(f"{name} must map input names to shapes, such as {{'x': (1, 3, 224, 224)}}, not {value!r}.")
    return {key: tuple(map(int, shape)) for key, shape in value.items()}


def _shape_sets(name: str, value: Any) -> tuple[Shapes, ...]:
    return tuple(_shapes(name, item) for item in (value if isinstance(value, list | tuple) else [value]))


def _names(name: str, value: Any) -> tuple[str, ...]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, Collection) or not all(isinstance(item, str) for item in names):
        raise UsageError(f"{name} must be a list of operator names, not {value!r}.")
    return tuple(names)


def _size(name: str, value: Any) -> int:
    if not isinstance(value, str):
        return int(_expect("a number of bytes", lambda v: _is_number(v) and 0 <= v < 2**63)(name, value))
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([a-z]*)\s*", value.lower())
    if not match or match[2] not in _BYTES_PER_UNIT:
        raise UsageError(f"{name} must be a number of bytes, or a size such as '4.5MB' or '300KiB', not {value!r}.")
    return round(float(match[1]) * _BYTES_PER_UNIT[match[2]])


def _option(validate: Validator, default: Any = None) -> Any:
    return field(default=default, metadata={"validate": validate})


@dataclass(frozen=True)
class Options:
    """Every keyword of ``check_parity``. None always means the default. ``docs/checks.md`` describes each."""

    # The candidate.
    tflite: FilePath | bytes | None = _option(_file)
    converter: Any = _option(_anything)
    convert_options: Mapping[str, Any] | None = _option(_keywords)
    io_layout: str | Mapping[str, str | tuple[int, ...]] | None = _option(_io_layout)
    input_shapes: Shapes | None = _option(_shapes)
    """Fixes these shapes in the conversion, and in generated inputs."""
    runtime: str = _option(_one_of(RUNTIMES), "xnnpack")
    timeout: float = _option(_positive, 600.0)
    """Seconds for each stage: converting, running the reference, running the candidate."""

    # The inputs.
    inputs: Any = _option(_anything)
    seed: int = _option(_integer(0), 0)
    samples: int | None = _option(_integer(1))
    """How many samples to generate for each set of shapes, or to ask of a callable."""
    shapes: Sequence[Shapes] = _option(_shape_sets, ())
    """Sets of input shapes at which to run the one converted file."""

    # The criteria.
    atol: PerOutput[float] = _option(_by_name(_non_negative))
    rtol: PerOutput[float] = _option(_by_name(_non_negative))
    min_cosine: PerOutput[float] = _option(_by_name(_between(-1, 1)))
    min_snr: PerOutput[float] = _option(_by_name(_number))
    """In decibels."""
    top_k: PerOutput[int] = _option(_by_name(_integer(1)))
    """The k highest classes must be the same set. 1 is argmax agreement."""
    class_axis: PerOutput[int] = _option(_by_name(_integer(-8)))
    """The axis of ``top_k``, in the model's layout. The last by default."""
    min_agreement: PerOutput[float] = _option(_by_name(_between(0, 1)))
    """The share of rows on which ``top_k`` (1 unless given) must hold."""
    mask: Any = _option(_anything)
    """Per output: an array, the name of an input, or a function of the inputs. Zeros mark padding."""
    compare: PerOutput[Callable[[Any, Any], Any]] = _option(_by_name(_function))

    # The explanation.
    find_culprit: bool = _option(_flag, True)
    layers: bool = _option(_flag, False)
    """Fill ``Record.layers`` even when the check passes."""
    reproducer_dir: FilePath | None = _option(_path)

    # The budgets.
    max_transposes: int | None = _option(_integer(0))
    max_size: int | None = _option(_size)
    max_rank: int | None = _option(_integer(0))
    forbid_ops: Sequence[str] = _option(_names, ())
    builtin_only: bool = _option(_flag, False)
    latency_against: FilePath | None = _option(_path)
    max_latency_ratio: float = _option(_positive, 1.25)

    def __post_init__(self) -> None:
        for spec in dataclasses.fields(self):
            value = getattr(self, spec.name)
            if value is not spec.default:
                valid = spec.default if value is None else spec.metadata["validate"](spec.name, value)
                object.__setattr__(self, spec.name, valid)
        if self.tflite is not None and (self.converter is not None or self.convert_options):
            raise UsageError("tflite names a finished file, so converter and convert_options have nothing to convert.")

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Options:
        """Build the options, answering a misspelt keyword with the nearest real one."""
        for name in keywords:
            if name not in KEYWORDS:
                raise UsageError(f"There is no option {name!r}. {suggest(name, KEYWORDS)}")
        if keywords.get("max_latency_ratio") is not None and keywords.get("latency_against") is None:
            raise UsageError("max_latency_ratio needs latency_against: the earlier file to be timed beside this one.")
        return cls(**keywords)


KEYWORDS = tuple(spec.name for spec in dataclasses.fields(Options))
PATH_KEYWORDS = ("tflite", "inputs", "latency_against", "reproducer_dir")
"""The keywords that may hold a path, which a marker resolves against its test file."""
