"""The settings that can be written as text, and how each is read.

One table serves ``pytest --onnx2tf-NAME``, the ini key ``onnx2tf_NAME`` and ``pytest-onnx2tf check --NAME``, so the
three cannot drift apart. Every pytest run imports this module: it needs only the standard library.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._options.layers import validate
from pytest_onnx2tf._options.options import RUNTIMES

Reader = Callable[[Sequence[str]], Any]
"""Turns the texts of a setting, one for each use of the option or each line of the ini value, into its value."""


@dataclass(frozen=True)
class Setting:
    """One row of the table."""

    name: str
    read: Reader
    metavar: str
    help: str
    form: Literal["value", "list", "flag"] = "value"
    keyword: str = ""
    """The keyword that it sets, where that differs from ``name``."""

    @property
    def flag(self) -> str:
        """The name as an option spells it."""
        return self.name.replace("_", "-")

    def argparse_keywords(self) -> dict[str, Any]:
        """Describe an option that collects its texts, for ``read`` to interpret."""
        if self.form == "flag":
            return {"action": "append_const", "const": "true", "help": self.help}
        return {"action": "append", "metavar": self.metavar, "help": self.help}


def _integer(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise UsageError(f"{text!r} is not an integer.") from None


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise UsageError(f"{text!r} is not a number. Write one such as 0.001 or 1e-3.") from None


def _truth(text: str) -> bool:
    if text.lower() not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise UsageError(f"{text!r} is neither true nor false.")
    return text.lower() in ("true", "yes", "on", "1")


def _layout(text: str) -> str | tuple[int, ...]:
    return tuple(map(int, text.split(","))) if re.fullmatch(r"\d+(,\s*\d+)*", text) else text


def _last(read: Callable[[str], Any]) -> Reader:
    return lambda texts: read(texts[-1])


def _by_name(read: Callable[[str], Any]) -> Reader:
    """Read one ``VALUE`` for all tensors, or any number of ``NAME=VALUE``."""

    def read_each(texts: Sequence[str]) -> Any:
        pairs = [text.rpartition("=") for text in texts]
        if all(name for name, _, _ in pairs):
            return {name.strip(): read(value.strip()) for name, _, value in pairs}
        if any(name for name, _, _ in pairs):
            raise UsageError("Give one value for all tensors, or NAME=VALUE for each, but not both.")
        return read(texts[-1])

    return read_each


read_layout = _by_name(_layout)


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


def _shape_sets(texts: Sequence[str]) -> list[dict[str, tuple[int, ...]]]:
    return [read_shapes(re.split(r"(?<=\d)\s+(?=[^\s,\d])", text)) for text in texts]


def read_names(texts: Sequence[str]) -> tuple[str, ...]:
    """Read names that are given one by one, or separated by commas."""
    return tuple(name for text in texts for name in re.split(r"[\s,]+", text) if name)


def _keywords(texts: Sequence[str]) -> dict[str, Any]:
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


_text, _int, _float, _flag = _last(str), _last(_integer), _last(_number), _last(_truth)

CHECK_SETTINGS = (
    Setting("tflite", _text, "FILE", "check this file instead of converting; {stem} and {folder} are the model's"),
    Setting("converter", _text, "SPEC", "the converter under test (default: the bundled one)"),
    Setting("convert_option", _keywords, "KEY=VALUE", "a keyword for the converter", "list", "convert_options"),
    Setting("io_layout", read_layout, "[NAME=]LAYOUT", "onnx, channels_last or either"),
    Setting("shape", read_shapes, "NAME:SIZES", "fix an input's shape, as in x:1,3,224,224", "list", "input_shapes"),
    Setting("runtime", _text, "NAME", f"one of {', '.join(RUNTIMES)} (default: {RUNTIMES[0]})"),
    Setting("timeout", _float, "SECONDS", "the limit for each stage of a check"),
    Setting("inputs", _text, "PATH", "a .npy, .npz or .pb file, or a folder of them (default: generated inputs)"),
    Setting("seed", _int, "N", "the seed of generated inputs (default: 0)"),
    Setting("samples", _int, "N", "how many samples to generate for each set of shapes"),
    Setting("run_at", _shape_sets, "'NAME:SIZES ...'", "a set of input shapes to run the file at", "list", "shapes"),
    Setting("fuzz_shapes", _int, "N", "run at up to N drawn sets of sizes that the model accepts"),
    Setting("atol", _by_name(_number), "[OUTPUT=]X", "the absolute tolerance"),
    Setting("rtol", _by_name(_number), "[OUTPUT=]X", "the relative tolerance"),
    Setting("min_cosine", _by_name(_number), "[OUTPUT=]X", "the lowest cosine similarity"),
    Setting("min_snr", _by_name(_number), "[OUTPUT=]DB", "the lowest signal-to-noise ratio"),
    Setting("top_k", _by_name(_integer), "[OUTPUT=]K", "the K highest classes must agree"),
    Setting("min_agreement", _by_name(_number), "[OUTPUT=]X", "the share of rows whose top classes must agree"),
    Setting("mask", _by_name(str), "[OUTPUT=]INPUT", "ignore the positions at which this input is zero"),
    Setting("layers", _flag, "", "measure the error of every layer, even on a pass", "flag"),
    Setting("reproducer_dir", _text, "FOLDER", "where to save the minimal model behind a mismatch"),
    Setting("max_transposes", _int, "N", "budget: TRANSPOSE operators"),
    Setting("max_size", _text, "SIZE", "budget: file size, in bytes or as in 4.5MB"),
    Setting("max_rank", _int, "N", "budget: the rank of any tensor"),
    Setting("forbid_ops", read_names, "OP[,OP]", "budget: TFLite operators that must not appear", "list"),
    Setting("builtin_only", _flag, "", "budget: no Flex or custom operators", "flag"),
    Setting("latency_against", _text, "FILE", "budget: time the candidate beside this earlier .tflite"),
    Setting("max_latency_ratio", _float, "X", "budget: how many times as long a run may take (default: 1.25)"),
)
"""These are keywords of a check, so a marker can set them too."""

RUN_SETTINGS = (
    Setting("baseline_dir", _text, "FOLDER", "where baselines live (default: onnx2tf-baselines)"),
    Setting("require_baselines", _flag, "", "fail a check that has no baseline", "flag"),
    Setting("json", _text, "FILE", "write every record as JSON"),
    Setting("markdown", _text, "FILE", "write a Markdown summary"),
    Setting("html", _text, "FILE", "write a self-contained HTML report"),
)
"""These belong to the run as a whole."""

UPDATE_HELP = "write the baselines of the checks that pass"


def read_settings(
    settings: Sequence[Setting], texts: Callable[[Setting], Sequence[str] | None], label: Callable[[Setting], str]
) -> dict[str, Any]:
    """Return the values of the ``settings`` that have ``texts``. An error starts with the setting's ``label``."""
    values = {}
    for setting in settings:
        if not (given := texts(setting)):
            continue
        try:
            # An unset variable in a CI script must not turn "check this file" into "convert afresh".
            if not all(text.strip() for text in given):
                raise UsageError("The value is empty.")
            value = {setting.keyword or setting.name: setting.read([text.strip() for text in given])}
            if setting in CHECK_SETTINGS:
                validate(value)
        except UsageError as error:
            raise UsageError(f"{label(setting)}: {error}") from None
        values.update(value)
    return values
