"""The baseline file: what one check pinned, as JSON that is meant to be reviewed and may be edited."""

from __future__ import annotations

import dataclasses
import json
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_onnx2tf._errors import suggest
from pytest_onnx2tf._record.figures import meaningful_agreement
from pytest_onnx2tf._record.record import Comparison, FileFacts, Port, Record

FORMAT_VERSION = 2
FIGURES = ("coverage", "agreement", "accuracy", "metric")
"""Of each, more is better."""
_ADDED_IN_VERSION_2 = ("samples", *FIGURES)
_FIGURE_DIGITS = 4


class BaselineError(ValueError):
    """The file is not a baseline that this version can read."""


@dataclass(frozen=True)
class PinnedError:
    """The error of one output. A figure is None where it is not finite."""

    max_abs_error: float | None
    relative_error: float | None
    snr_db: float | None

    @classmethod
    def of(cls, comparison: Comparison) -> PinnedError:
        """Keep three digits: the rest is noise."""
        return cls(*map(_rounded, (comparison.max_abs_error, comparison.relative_error, comparison.snr_db)))


@dataclass(frozen=True)
class Baseline:
    """The contract, the cost and the error of one converted model."""

    model: str
    test: str
    """The test that wrote it, or empty for a check of the model alone. With ``model``, this tells when it is stale."""
    precision: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    size: int
    operators: Mapping[str, int]
    errors: Mapping[str, PinnedError]
    runtime: str
    seed: int | None
    versions: Mapping[str, str]
    samples: int | None = None
    """None in a file of version 1."""
    coverage: float | None = None
    agreement: float | None = None
    accuracy: float | None = None
    metric: float | None = None
    """Each figure is None if it was not measured."""

    @classmethod
    def of(cls, record: Record, facts: FileFacts, *, model: str, test: str) -> Baseline:
        """Pin ``record``."""
        return cls(
            model=model,
            test=test,
            precision=facts.precision,
            inputs=facts.inputs,
            outputs=facts.outputs,
            size=facts.size,
            operators=dict(sorted(facts.operators.items())),
            errors={c.name: PinnedError.of(c) for c in record.outputs},
            runtime=record.runtime,
            seed=record.seed,
            versions=dict(sorted(record.versions.items())),
            samples=record.samples,
            coverage=None if record.coverage is None else _rounded(record.coverage.share, _FIGURE_DIGITS),
            agreement=_rounded(meaningful_agreement(record), _FIGURE_DIGITS),
            accuracy=_rounded(record.accuracy, _FIGURE_DIGITS),
            metric=_rounded(record.metric, _FIGURE_DIGITS),
        )

    def dumps(self) -> bytes:
        """Return the file, with one line for each fact so that a diff shows just what changed."""
        data = {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}
        for side in ("inputs", "outputs"):
            data[side] = [{key: value for key, value in port.items() if value is not None} for port in data[side]]
        data = {key: value for key, value in data.items() if value is not None or key not in _ADDED_IN_VERSION_2}
        data["versions"] = data.pop("versions")  # It is long and pins nothing, so it goes last.
        entries = (f"  {_inline(key)}: {_block(value)}" for key, value in data.items())
        return ("{\n" + ",\n".join(entries) + "\n}\n").encode()


def _rounded(value: float | None, digits: int = 3) -> float | None:
    return float(f"{value:.{digits}g}") if value is not None and math.isfinite(value) else None


def _inline(value: Any) -> str:
    return json.dumps(value, allow_nan=False)


def _block(value: Any) -> str:
    if value and isinstance(value, dict):
        return "{\n" + ",\n".join(f"    {_inline(key)}: {_inline(item)}" for key, item in value.items()) + "\n  }"
    if value and isinstance(value, list):
        return "[\n" + ",\n".join(f"    {_inline(item)}" for item in value) + "\n  ]"
    return _inline(value)


def read_baseline(path: Path) -> Baseline:
    """Read a baseline, whatever an editor did to its encoding, line ends or order of keys."""
    try:
        content = path.read_bytes()
        # Given bytes, json detects UTF-16 and a byte-order mark.
        data = json.loads(content, object_pairs_hook=_unique)
    except OSError as error:
        raise BaselineError(error.strerror) from None
    except json.JSONDecodeError as error:
        conflict = re.search(rb"^<{7} ", content, re.MULTILINE)
        reason = "it holds a merge conflict" if conflict else f"it is not JSON ({error.msg})"
        raise BaselineError(f"{reason}, at line {error.lineno}") from None
    except (UnicodeDecodeError, RecursionError):
        raise BaselineError("it is not JSON in UTF-8") from None
    version = data.pop("format_version", None) if isinstance(data, dict) else None
    if version not in range(1, FORMAT_VERSION + 1):
        raise BaselineError(f"its format_version is {version!r}, and this release reads 1 to {FORMAT_VERSION}")
    # Version 2 only adds keys that may be absent, so a file of version 1 is one in which they all are.
    return _baseline(data)


def why_not_replaceable(path: Path) -> str:
    """Of a file that cannot be read as a baseline, say why an update must leave it alone. A damaged one may go."""
    if not os.path.exists(path):
        return ""
    try:
        # Without its zero bytes, UTF-16 reads as ASCII.
        content = path.read_bytes().replace(b"\0", b"")
    except OSError as error:
        return f"It cannot be opened: {error.strerror}."
    version = re.search(rb'"format_version"\s*:\s*(\d+)', content)
    # These open a baseline, so they outlast most damage. A JSON report and a saved record lack the last.
    has_keys = all(re.search(rb'"%b"\s*:' % key, content) for key in (b"model", b"precision", b"test"))
    if content.strip() and not (version and has_keys):
        return "It is no baseline. Move it, or choose another baseline-dir."
    if version and int(version[1]) > FORMAT_VERSION:
        return "A later release wrote it. Upgrade pytest-onnx2tf, or delete the file."
    return ""


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    data: dict[str, Any] = {}
    for key, value in pairs:
        if key in data and data[key] != value:
            raise BaselineError(f"it gives {key!r} two different values")
        data[key] = value
    return data


_KINDS: dict[type, str] = {str: "a string", int: "an integer", float: "a number", list: "a list", dict: "an object"}


def _typed(value: Any, kind: type, where: str, *, optional: bool = False) -> Any:
    if value is None and optional:
        return None
    if type(value) in (int, float) and kind in (int, float):
        # Tools that rewrite JSON do not keep 3 and 3.0 apart. NaN would pass every comparison.
        if abs(value) < 2**63 and (kind is float or value == int(value)):
            return kind(value)
    elif type(value) is kind:
        return value
    raise BaselineError(f"{where} must be {_KINDS[kind]}, not {json.dumps(value):.40}")


def _fields(value: Any, kind: type, where: str, optional: tuple[str, ...] = ()) -> dict[str, Any]:
    data = _typed(value, dict, where)
    names = [field.name for field in dataclasses.fields(kind)]
    for key in data:
        if key not in names:
            raise BaselineError(f"{where} has the unknown key {key!r}. {suggest(key, names).removesuffix('.')}")
    for name in names:
        if name not in data and name not in optional:
            raise BaselineError(f"{where} lacks the key {name!r}")
    return dict.fromkeys(optional) | data


def _mapping(data: Mapping[str, Any], key: str, kind: type) -> dict[str, Any]:
    return {name: _typed(item, kind, f"{key}.{name}") for name, item in _typed(data[key], dict, key).items()}


def _ports(data: Mapping[str, Any], side: str) -> tuple[Port, ...]:
    return tuple(_port(port, f"{side}[{index}]") for index, port in enumerate(_typed(data[side], list, side)))


def _port(value: Any, where: str) -> Port:
    data = _fields(value, Port, where, optional=("scale", "zero_point"))
    sizes = _typed(data["shape"], list, f"{where}.shape")
    return Port(
        name=_typed(data["name"], str, f"{where}.name"),
        shape=tuple(_typed(size, int, f"a size in {where}.shape") for size in sizes),
        dtype=_typed(data["dtype"], str, f"{where}.dtype"),
        layout=_typed(data["layout"], str, f"{where}.layout"),
        scale=_typed(data["scale"], float, f"{where}.scale", optional=True),
        zero_point=_typed(data["zero_point"], int, f"{where}.zero_point", optional=True),
    )


def _error(value: Any, where: str) -> PinnedError:
    data = _fields(value, PinnedError, where, optional=("max_abs_error", "relative_error", "snr_db"))
    return PinnedError(**{key: _typed(item, float, f"{where}.{key}", optional=True) for key, item in data.items()})


def _baseline(value: Any) -> Baseline:
    data = _fields(value, Baseline, "the file", optional=("seed", *_ADDED_IN_VERSION_2))
    return Baseline(
        **{key: _typed(data[key], str, key) for key in ("model", "test", "precision", "runtime")},
        inputs=_ports(data, "inputs"),
        outputs=_ports(data, "outputs"),
        size=_typed(data["size"], int, "size"),
        operators=_mapping(data, "operators", int),
        errors={name: _error(item, f"errors.{name}") for name, item in _mapping(data, "errors", dict).items()},
        seed=_typed(data["seed"], int, "seed", optional=True),
        versions=_mapping(data, "versions", str),
        samples=_typed(data["samples"], int, "samples", optional=True),
        **{key: _typed(data[key], float, key, optional=True) for key in FIGURES},
    )
