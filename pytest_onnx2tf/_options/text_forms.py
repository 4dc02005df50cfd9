"""Read values as they are written on a command line or in an ini file."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from pytest_onnx2tf._errors import UsageError

TextReader: TypeAlias = Callable[[Sequence[str]], Any]
"""Turns the texts of a setting, one for each use of the flag or each line of the ini value, into its value.

Where a setting has one value, the last text gives it, so that a flag can override the same flag in ``addopts``.
"""

_TRUE = ("true", "yes", "on", "1")
_FALSE = ("false", "no", "off", "0")


def one_or_list(texts: Sequence[str]) -> str | list[str]:
    distinct = list(dict.fromkeys(texts))
    return distinct[0] if len(distinct) == 1 else distinct


def by_name(read: TextReader) -> TextReader:
    """Read one ``VALUE`` for all tensors, or any number of ``NAME=VALUE``."""

    def read_each(texts: Sequence[str]) -> Any:
        pairs = [text.rpartition("=") for text in texts]
        if all(name for name, _, _ in pairs):
            return {name.strip(): read([value.strip()]) for name, _, value in pairs}
        if any(name for name, _, _ in pairs):
            raise UsageError("Give one value for all tensors, or NAME=VALUE for each, but not both.")
        return read(texts)

    return read_each


def read_text(texts: Sequence[str]) -> str:
    return texts[-1]


def read_integer(texts: Sequence[str]) -> int:
    try:
        return int(texts[-1])
    except ValueError:
        raise UsageError(f"{texts[-1]!r} is not an integer.") from None


def read_number(texts: Sequence[str]) -> float:
    try:
        return float(texts[-1])
    except ValueError:
        raise UsageError(f"{texts[-1]!r} is not a number. Write one such as 0.001 or 1e-3.") from None


def read_truth(texts: Sequence[str]) -> bool:
    word = texts[-1].lower()
    if word not in (*_TRUE, *_FALSE):
        raise UsageError(f"{texts[-1]!r} is neither true nor false.")
    return word in _TRUE


def _read_tensor_layout(texts: Sequence[str]) -> str | tuple[int, ...]:
    text = texts[-1]
    return tuple(map(int, text.split(","))) if re.fullmatch(r"\d+(,\s*\d+)*", text) else text


read_layout = by_name(_read_tensor_layout)


def read_shapes(texts: Sequence[str]) -> dict[str, tuple[int, ...]]:
    """Read ``NAME:1,3,224,224``. The name may itself hold colons, as TensorFlow's do."""
    shapes: dict[str, tuple[int, ...]] = {}
    for text in texts:
        name, _, sizes = text.rpartition(":")
        if not name or not re.fullmatch(r"\s*(\d+\s*([,x]\s*\d+\s*)*)?", sizes):
            raise UsageError(f"{text!r} is not a shape. Write NAME:SIZES, such as x:1,3,224,224.")
        shape = tuple(map(int, re.findall(r"\d+", sizes)))
        if shapes.setdefault(name, shape) != shape:
            raise UsageError(f"{name!r} is given two different shapes.")
    return shapes


def read_shape_sets(texts: Sequence[str]) -> list[dict[str, tuple[int, ...]]]:
    """Read ``ids:2,16 mask:2,16``, one text for each set."""
    return [read_shapes(re.split(r"(?<=\d)\s+(?=[^\s,\d])", text)) for text in texts]


def read_names(texts: Sequence[str]) -> tuple[str, ...]:
    """Read names that are given one by one, or separated by commas."""
    return tuple(name for text in texts for name in re.split(r"[\s,]+", text) if name)


def read_pairs(texts: Sequence[str]) -> dict[str, str]:
    """Read ``OUTPUT=INPUT``."""
    pairs = {}
    for text in texts:
        output, _, fed = (part.strip() for part in text.partition("="))
        if not output or not fed:
            raise UsageError(f"{text!r} is not OUTPUT=INPUT, such as state_out=state.")
        pairs[output] = fed
    return pairs


def read_keywords(texts: Sequence[str]) -> dict[str, Any]:
    """Read ``KEY=VALUE``, where the value is JSON or a word."""
    keywords = {}
    for text in texts:
        key, equals, value = (part.strip() for part in text.partition("="))
        if not key or not equals:
            raise UsageError(f"{text!r} is not KEY=VALUE, such as quantize=float16.")
        try:
            # "False" as a string would be true.
            keywords[key] = json.loads(value.lower() if value in ("True", "False") else value)
        except json.JSONDecodeError:
            keywords[key] = value
    return keywords
