"""The kinds of value that options take: how each is validated, and how it is written as text."""

from __future__ import annotations

import numbers
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

from pytest_onnx2tf._errors import UsageError, suggest
from pytest_onnx2tf._options import text_forms
from pytest_onnx2tf._options.layout import IoLayout

Validator: TypeAlias = Callable[[str, Any], Any]
"""Takes an option's name and its value. Returns the value in its plain form, None if it asks for nothing, or raises."""
TextForm: TypeAlias = Literal["value", "values", "list", "flag"]
"""One value; one or several; a list; or a flag that takes none."""

STORED = "stored"
SUBFOLDERS = "subfolders"

_BYTES_PER_UNIT = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}


@dataclass(frozen=True)
class ValueKind:
    validate: Validator
    read: text_forms.TextReader
    metavar: str
    form: TextForm = "value"
    is_path: bool = False
    """It may hold paths, which are relative to the file that gives them."""
    is_word: Callable[[object], bool] = lambda value: False
    """Tells the texts that are no paths all the same."""


def _expect(what: str, accepts: Callable[[Any], bool], convert: Callable[[Any], Any] = lambda v: v) -> Validator:
    def validate(name: str, value: Any) -> Any:
        if not accepts(value):
            raise UsageError(f"{name} must be {what}, not {value!r:.80}.")
        return convert(value)

    return validate


def _anything(name: str, value: Any) -> Any:
    return value


def _is_number(value: Any, kind: type = numbers.Real) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool) and value == value


def integer(least: int) -> ValueKind:
    validate = _expect(f"an integer of {least} or more", lambda v: _is_number(v, numbers.Integral) and v >= least, int)
    return ValueKind(validate, text_forms.read_integer, "N")


def _number(what: str, accepts: Callable[[Any], bool]) -> ValueKind:
    return ValueKind(_expect(what, lambda v: _is_number(v) and accepts(v), float), text_forms.read_number, "X")


def between(low: float, high: float) -> ValueKind:
    return _number(f"a number from {low} to {high}", lambda v: low <= v <= high)


def one_of(*choices: str) -> ValueKind:
    def validate(name: str, value: Any) -> Any:
        if not isinstance(value, str) or value not in choices:
            raise UsageError(f"{name} cannot be {value!r}. {suggest(value, choices)}")
        return value

    return ValueKind(validate, text_forms.read_text, "|".join(choices))


def per_output(kind: ValueKind) -> ValueKind:
    """One value for every output, or a mapping by output name."""

    def validate(name: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: kind.validate(f"{name}[{key!r}]", item) for key, item in value.items()}
        return kind.validate(name, value)

    return ValueKind(validate, text_forms.by_name(kind.read), f"[OUTPUT=]{kind.metavar}", "values")


def repeatable(kind: ValueKind) -> ValueKind:
    """Given several times as text, it reads as a list."""
    return replace(kind, read=text_forms.one_or_list, form="values")


def any_value(metavar: str, *, is_path: bool = False) -> ValueKind:
    """For a value that only its user can judge, such as arrays, which need the model."""
    return ValueKind(_anything, text_forms.read_text, metavar, is_path=is_path)


def is_function_name(value: object) -> bool:
    """Whether it has the form ``package.module:function``."""
    if not isinstance(value, str):
        return False
    module, _, attribute = value.partition(":")
    return all(part.isidentifier() for part in (*module.split("."), *attribute.split(".")))


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) and bool(os.fspath(value))


def _is_shape(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(_is_number(size, numbers.Integral) and size >= 0 for size in value)


def _shapes(name: str, value: Any) -> dict[str, tuple[int, ...]]:
    if not isinstance(value, Mapping) or not all(map(_is_shape, value.values())):
        raise UsageError(f"{name} must map input names to shapes, such as {{'x': (1, 3, 224, 224)}}, not {value!r}.")
    return {key: tuple(map(int, shape)) for key, shape in value.items()}


def _shape_sets(name: str, value: Any) -> list[dict[str, tuple[int, ...]]] | None:
    sets = value if isinstance(value, list | tuple) else [value]
    return [_shapes(name, shapes) for shapes in sets] or None


def _operator_names(name: str, value: Any) -> tuple[str, ...]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, Collection) or not all(isinstance(item, str) for item in names):
        raise UsageError(f"{name} must be a list of operator names, not {value!r}.")
    return tuple(names)


def _feedback(name: str, value: Any) -> dict[str, str] | None:
    if not isinstance(value, Mapping) or not all(isinstance(item, str) for item in (*value, *value.values())):
        raise UsageError(f"{name} must map outputs to inputs, such as {{'state_out': 'state'}}, not {value!r:.80}.")
    if len(set(value.values())) < len(value):
        raise UsageError(f"{name} feeds one input from two outputs.")
    return dict(value) or None


def _layout(name: str, value: Any) -> Any:
    IoLayout.parse(value)
    return value


def byte_count(size: int | str) -> int:
    """The bytes in a size that ``SIZE`` accepts."""
    return _size("The size", size)


def _size(name: str, value: Any) -> int:
    if not isinstance(value, str):
        return _expect("a number of bytes", lambda v: _is_number(v) and 0 <= v < 2**63, int)(name, value)
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([a-z]*)\s*", value.lower())
    if not match or match[2] not in _BYTES_PER_UNIT:
        raise UsageError(f"{name} must be a number of bytes, or a size such as '4.5MB' or '300KiB', not {value!r}.")
    return round(float(match[1]) * _BYTES_PER_UNIT[match[2]])


def release_number(release: str) -> tuple[int, ...]:
    """The major and minor numbers of a release that ``RELEASE`` accepts."""
    return tuple(map(int, release.split(".")[:2]))


def _is_release(value: Any) -> bool:
    # Not a float, in which 2.10 would be 2.1.
    return isinstance(value, str) and re.fullmatch(r"[0-9]+(\.[0-9]+){1,2}", value) is not None


NUMBER = _number("a number", lambda v: True)
NON_NEGATIVE = _number("a number of 0 or more", lambda v: v >= 0)
POSITIVE = _number("a number above 0", lambda v: v > 0)
SIZE = ValueKind(_size, text_forms.read_text, "SIZE")
RELEASE = ValueKind(_expect("a release as text, such as '2.14'", _is_release), text_forms.read_text, "RELEASE")
TRUTH = ValueKind(_expect("True or False", lambda v: isinstance(v, bool)), text_forms.read_truth, "true|false")
FLAG = replace(TRUTH, metavar="", form="flag")
NAME = ValueKind(_expect("a name", lambda v: isinstance(v, str) and bool(v)), text_forms.read_text, "NAME")
PATH = ValueKind(_expect("a path", _is_path), text_forms.read_text, "PATH", is_path=True)
FILE = replace(
    PATH,
    validate=_expect("a path or the file's bytes", lambda v: _is_path(v) or isinstance(v, bytes | bytearray)),
    metavar="FILE",
)
FUNCTION = ValueKind(
    _expect("a function, or its name as 'module:function'", lambda v: callable(v) or is_function_name(v)),
    text_forms.read_text,
    "MODULE:FUNCTION",
)
KEYWORDS = ValueKind(
    _expect("a mapping of keywords", lambda v: isinstance(v, Mapping), lambda v: dict(v) or None),
    text_forms.read_keywords,
    "KEY=VALUE",
    "list",
)
LAYOUT = ValueKind(_layout, text_forms.read_layout, "[NAME=]LAYOUT", "values")
SHAPES = ValueKind(_shapes, text_forms.read_shapes, "NAME:SIZES", "list")
SHAPE_SETS = ValueKind(_shape_sets, text_forms.read_shape_sets, "'NAME:SIZES ...'", "list")
OPERATOR_NAMES = ValueKind(_operator_names, text_forms.read_names, "OP[,OP]", "list")
FEEDBACK = ValueKind(_feedback, text_forms.read_pairs, "OUTPUT=INPUT", "list")
LABELS = replace(
    PATH,
    validate=_expect(
        "a list, 'subfolders' or a CSV file",
        lambda v: _is_path(v) or (isinstance(v, Iterable) and not isinstance(v, str | bytes)),
    ),
    metavar="FILE|subfolders",
    is_word=lambda v: isinstance(v, str) and v == SUBFOLDERS,
)
REFERENCE = replace(
    PATH,
    validate=_expect(
        "a function, a .tflite file or 'stored'", lambda v: callable(v) or _is_path(v) or isinstance(v, bytes)
    ),
    metavar="FILE|stored|MODULE:FUNCTION",
    is_word=lambda v: v == STORED or is_function_name(v),
)
BASELINE = replace(
    NAME, validate=_expect("a name, or False for no baseline", lambda v: v is False or (isinstance(v, str) and v != ""))
)
